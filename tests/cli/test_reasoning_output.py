"""What `ask` prints of a reasoning model's reply."""

import json

import pytest

from tests.support import odd_models
from tests.support.terminal import DRAFTDECK, Terminal

SCHEMA = ("--json-schema", '{"const": 7}')
WHOLE = "<think>Hmm.</think>\n\nYes."


@pytest.fixture
def ask(tmp_path):
    model = odd_models.write_reciter(
        tmp_path / "m.gguf", ["<think>", "Hmm.", "</think>", "\n\n", "Yes."]
    )
    return ("ask", "-m", model, "-t", 1, "--quiet", "hi")


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ((), WHOLE),
        (("--hide-reasoning",), "Yes."),
        (("--hide-reasoning", "--continue"), "Yes."),
        (("--stop", "mm", "--stop", "\n"), WHOLE),
        (SCHEMA, "7"),
        ((*SCHEMA, "--show-reasoning"), "<think>Hmm.</think>\n\n7"),
    ],
)
def test_stdout(cli, ask, flags, printed):
    done = cli(*ask, *flags)
    assert (done.out, done.err) == (f"{printed}\n", "")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), (WHOLE, "Yes.", "Hmm.")),
        (("--hide-reasoning",), ("Yes.", "Yes.", None)),
        (SCHEMA, ("7", "7", "Hmm.")),
    ],
)
def test_json(cli, ask, flags, expected):
    report = cli(*ask, "--json", *flags).json
    assert (report["text"], report["answer"], report["reasoning"]) == expected


def test_hidden_reasoning_is_still_stored(cli, ask):
    cli(*ask, "--hide-reasoning", "--continue")
    assert json.loads(cli("chats", "export", 1, "--json").out)["messages"][1]["content"] == WHOLE


def test_a_reply_that_is_all_hidden_says_why_nothing_is_printed(cli, ask):
    done = cli(*ask, "--hide-reasoning", "-n", 2)
    assert done.out == "\n" and "before its answer began" in done.err


def test_a_terminal_shows_the_reasoning_under_a_schema(ask):
    with Terminal(*DRAFTDECK, *ask, *SCHEMA) as terminal:
        assert terminal.wait_for(r"<think>Hmm.</think>\s+7")
