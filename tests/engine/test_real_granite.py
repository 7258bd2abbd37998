"""Granite 4.0 350M with its real weights, converted by `pull`."""

import pytest

pytestmark = pytest.mark.real

# The ids are those that the `tokenizers` library gives for the model's tokenizer.json.
KNOWN_IDS = {
    "Pay 1234567 now": [21243, 220, 4513, 10961, 22, 1457],
    "\n你好\uff0c世界": [198, 57668, 53901, 3922, 3574, 244, 98220],
    "\n🙂": [198, 9468, 19044],
    "\nif x:\n        return": [198, 333, 865, 512, 286, 471],
}
START_OF_ROLE, END_OF_ROLE, END_OF_TEXT = 100264, 100265, 100257
USER, ASSISTANT, NEWLINE = 882, 78191, 198


@pytest.fixture
def ask(cli, real_granite):
    def reply(prompt, *options):
        settings = ("-m", real_granite, "-c", 512, "-t", 1, "--temp", 0)
        return cli("ask", "--json", *settings, *options, prompt).json

    return reply


def test_it_answers_a_plain_question(ask):
    reply = ask("What is the capital of Peru?", "-md", "off", "-n", 24)
    assert "Lima" in reply["text"] and reply["stop_reason"] == "end"


def test_known_text_gets_known_token_ids(ask):
    reply = ask("".join(KNOWN_IDS), "-md", "off", "-n", 1)
    expected = [
        *(START_OF_ROLE, USER, END_OF_ROLE),
        *(token for ids in KNOWN_IDS.values() for token in ids),
        *(END_OF_TEXT, NEWLINE, START_OF_ROLE, ASSISTANT, END_OF_ROLE),
    ]
    assert reply["prompt_tokens"][0] == START_OF_ROLE  # no BOS is added
    assert reply["prompt_tokens"][-len(expected) :] == expected


def test_prompt_lookup_gives_the_same_text_as_plain_decoding(ask):
    prompt = "Repeat this sentence exactly: The old ferry leaves the north pier at seven every day."
    plain = ask(prompt, "-md", "off", "-n", 16)
    drafted = ask(prompt, "-md", "lookup", "--draft-tokens", 4, "-n", 16)
    assert drafted["text"] == plain["text"]
    assert plain["drafted"] == 0 and drafted["accepted"] > 0
