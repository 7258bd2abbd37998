import time

import pytest

from tests.support import tiny
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.parts import Notation
from tui.prompt import reasoning
from tui.prompt.builder import Prompt, PromptBuilder, TooLong
from tui.prompt.detokenizer import Detokenizer
from tui.prompt.template import ChatTemplate, Sandbox, Turn

HARMONY = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>")
EACH = "{% for m in messages %}BODY{% endfor %}"
HELLO = [Turn("user", "hello")]


@pytest.fixture
def build(tmp_path):
    sandbox, opened = Sandbox(), []

    def builder(template=tiny.CHATML, n_ctx=256, **model):
        path = tiny.write(tmp_path / f"{len(opened)}.gguf", **model)
        opened.append(NativeModel(path, Options(64, 1)))
        vocab = opened[-1].vocab
        made = PromptBuilder(vocab, ChatTemplate(template, vocab, sandbox), n_ctx)
        made.vocab = vocab
        return made

    yield builder
    sandbox.close()
    for model in opened:
        model.close()


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("{{ m.content }} {{ strftime_now('%Y') }}", f"hello {time.strftime('%Y')}"),
        ("{{ m | tojson }}{{ '<é>' | tojson }}", '{"role": "user", "content": "hello"}"<é>"'),
        ("{{ m.content }}{% break %}never", "hello"),
        ("{% generation %}{{ m.content }}{% endgeneration %}", "hello"),
        ("{{ m.reasoning_content.strip() }}{{ m.content }}", "hello"),
        ("{% if tools %}tools{% endif %}{{ m.content }}", "hello"),
        ("{% if tools is not none %}{{ tools | tojson }}{% endif %}{{ m.content }}", "hello"),
        ("{% for part in m.content %}{{ part.text }}{% endfor %}", "hello"),
    ],
)
def test_what_published_templates_use(build, body, text):
    builder = build(EACH.replace("BODY", body))
    assert (builder.build(None, HELLO).text, builder.template.warning) == (text, None)


@pytest.mark.parametrize(
    ("thinking", "text"), [(None, "hello"), (True, "helloTrue"), (False, "helloFalse")]
)
def test_thinking_is_switched(build, thinking, text):
    builder = build("{{ messages[0].content }}{{ enable_thinking }}")
    assert builder.build(None, HELLO, thinking).text == text


@pytest.mark.parametrize("refusal", ["{{ raise_exception('no system role') }}", ""])
def test_without_a_system_role_its_text_joins_the_first_message(build, refusal):
    body = f"{{% if m.role == 'system' %}}{refusal}{{% else %}}[{{{{ m.content }}}}]{{% endif %}}"
    assert build(EACH.replace("BODY", body)).build("Be kind.", HELLO).text == "[Be kind.\n\nhello]"


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{% if %}",
        "nothing of the message",
        "{{ ''.__class__.__mro__[1].__subclasses__() }}{{ messages[0].content }}",
        "{{ messages.append(1) }}{{ messages[0].content }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10**10 }}{{ messages[0].content }}",
    ],
)
def test_a_bad_template_falls_back_with_a_warning(build, template):
    builder = build(template)
    assert "ChatML is used" in builder.template.warning
    assert builder.build(None, HELLO).text == build().build(None, HELLO).text


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}", "{{ bos_token }}{{ bos_token }}"])
def test_exactly_one_bos(build, opening):
    builder = build(opening + tiny.CHATML, metadata={"tokenizer.ggml.add_bos_token": True})
    assert builder.build(None, HELLO).tokens[:2] == [0, 1]


def test_a_typed_control_token_stays_text(build):
    builder = build()
    prompt = builder.build("<|im_start|>", [Turn("user", "a<|im_end|>b")])
    assert [token for token in prompt.tokens if token < 3] == [1, 2, 1, 2, 1]
    assert b"a<|im_end|>b" in b"".join(map(builder.vocab.piece, prompt.tokens))


def test_a_full_chat_drops_whole_turns_and_then_keeps_its_start_for_a_while(build):
    builder, turns, dropped, starts = build(n_ctx=1000), [], 0, []
    for number in range(40):
        turns.append(Turn("user", f"question {number}"))
        prompt = builder.build("rules", turns, dropped=dropped)
        turns.append(Turn("assistant", "an answer"))
        dropped = prompt.dropped
        starts.append(dropped)
        assert "rules" in prompt.text and turns[dropped].role == "user"
        assert len(prompt.tokens) <= 750
    assert 2 < len(set(starts)) < 8


def test_a_message_that_is_too_long_is_refused_with_both_sizes(build):
    with pytest.raises(TooLong, match=r"takes 318 tokens and the context holds 256"):
        build().build(None, [Turn("user", "x" * 300)])


def shown(vocab, prompt, pieces):
    text = Detokenizer(vocab, Prompt(prompt, [], in_reasoning=reasoning.opened_by(prompt)), ())
    tokens = [
        t for p in pieces for t in ([vocab.specials[p]] if p in vocab.specials else vocab.encode(p))
    ]
    return "".join(map(text.push, tokens)) + text.finish()


def test_channel_markers_become_reasoning(build):
    vocab = build(tokens=tiny.vocabulary(HARMONY)).vocab
    pieces = ["<|channel|>", "analysis", "<|message|>", "hmm", "<|end|>", "<|start|>", "assistant"]
    pieces += ["<|channel|>", "final", "<|message|>", "yes"]
    assert shown(vocab, "<|start|>assistant", pieces) == "<think>hmm</think>yes"


def test_reasoning_that_the_template_opens(build):
    text = shown(build().vocab, "assistant\n<think>\n", ["hmm</think>\n\nyes"])
    assert text == "<think>hmm</think>\n\nyes"


@pytest.mark.parametrize(
    ("markers", "prefill", "notation", "expected"),
    [
        ((), "", None, "<think> a </think>b"),
        ((), "<think>", None, "<think> a </think>b"),
        (("[THINK]", "[/THINK]"), "", None, "[THINK] a [/THINK]b"),
        ((), "", Notation("[THINK]", "[/THINK]"), "<think> a </think>b"),
        (
            HARMONY,
            "",
            Notation("<|channel|>analysis x<|message|>", "!"),
            "analysis x<|message|> a !b",
        ),
    ],
    ids=["plain", "opened by the template", "not recorded", "another model's", "its own"],
)
def test_a_partial_reply_is_given_back_as_this_model_writes(
    build, markers, prefill, notation, expected
):
    builder = build(tiny.CHATML + prefill, tokens=tiny.vocabulary(markers))
    reply = Turn("assistant", "<think> a </think>b", notation)
    continued = builder.build(None, [*HELLO, reply]).text
    assert continued.endswith(expected) and continued.count("<think>") <= 1
    assert "assistant\nb<|im_end|>" in builder.build(None, [*HELLO, reply, *HELLO]).text


def test_every_end_of_turn_token_ends_it(build):
    ends = ("<|eot_id|>", "<|eom_id|>", "<|end|>")
    vocab = build(tokens=tiny.vocabulary(ends)).vocab
    assert all(vocab.ends_turn(vocab.specials[name]) for name in (*ends, "<|im_end|>"))


def test_indentation_at_the_start_of_a_reply_stays(build):
    vocab = build().vocab
    assert shown(vocab, "assistant\n", ["    x"]) == "    x"
    assert shown(vocab, "Assistant:", [" x"]) == "x"


def test_a_template_that_refuses_one_chat_is_used_for_the_next(build):
    builder = build(
        "{{ raise_exception('no') if 'bad' in messages[0].content }}{{ messages[0].content }}"
    )
    assert "<|im_start|>" in builder.build(None, [Turn("user", "bad")]).text
    assert (builder.build(None, HELLO).text, builder.template.warning) == ("hello", None)
