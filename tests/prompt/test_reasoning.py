"""Each family's notation, through the real tokenizer. The templates are cut to what names it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import scripted
from tui.config.settings import Prompting, Sampling
from tui.decoding.constraint import Constraint
from tui.message import deltas, parts
from tui.message.parts import Notation, Reasoning, Text, Turn
from tui.prompt.output_parser import OutputParser
from tui.prompt.prompt import Prompt
from tui.prompt.schema import Matchers
from tui.selftest import tiny

CONTROL, USER_DEFINED = 3, 4
HELLO = [Turn.of("user", "hello")]
HARMONY = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>")
TAG = re.compile(r"(<[^<>]+>|\[/?THINK\])")
# How the prompt ends, and a reply that reasons "Hmm." and answers "Yes.".
FAMILIES = {
    "qwen": ("", "<think>Hmm.</think>Yes."),
    "deepseek": ("<think>\n", "Hmm.</think>Yes."),
    "minimax": ("", "<mm:think>Hmm.</mm:think>Yes."),
    "seed": ("", "<seed:think>Hmm.</seed:think>Yes."),
    "mistral": ("", "[THINK]Hmm.[/THINK]Yes."),
    "hunyuan": ("<think:opensource>", "Hmm.</think:opensource>Yes."),
    "horizon": ("<ifm|think_fast>\n", "Hmm.</ifm|think_fast>Yes."),
    "apertus": ("", "<|inner_prefix|>Hmm.<|inner_suffix|>Yes."),
    "cohere": ("", "<|START_THINKING|>Hmm.<|END_THINKING|><|START_TEXT|>Yes.<|END_TEXT|>"),
    "granite": ("", "<think>Hmm.</think><response>Yes.</response>"),
    "apriel 1.5": ("", "Hmm.[BEGIN FINAL RESPONSE]Yes.[END FINAL RESPONSE]"),
    "apriel 1.6": ("Here are my reasoning steps:\n", "Hmm.[BEGIN FINAL RESPONSE]Yes."),
    "gemma": ("", "<|channel>thought\nHmm.<channel|>Yes."),
    "solar": ("", "<|think|>Hmm.<|end|><|begin|>assistant<|content|>Yes."),
    "muse": ("", " to=self<|message|>Hmm.<|eom|><|start|>assistant to=user<|message|>Yes."),
    "inkling": (
        "",
        "<|content_thinking|>Hmm.<|end_message|><|message_model|><|content_text|>Yes."
        "<|end_message|>",
    ),
    "kimi": (
        "<|open|>think<|sep|>",
        "Hmm.<|close|>think<|sep|><|open|>response<|sep|>Yes.<|close|>response<|sep|>"
        "<|close|>message<|sep|>",
    ),
    "gpt-oss": (
        "",
        "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
    ),
}
each_family = pytest.mark.parametrize(("ending", "reply"), FAMILIES.values(), ids=FAMILIES)


def model_of(build, ending, reply, has_tokens=True):
    tags = dict.fromkeys(TAG.findall(ending + reply) if has_tokens else ())
    extra = [*tags, "<|calls|>", "<|flush|>"]  # with these two, <|end|> doesn't end the turn
    template = tiny.CHATML + "{# " + reply.replace("Yes.", "") + " #}{{ " + repr(ending) + " }}"
    types = tiny.tokenizer(tiny.vocabulary())["tokenizer.ggml.token_type"]
    types += [CONTROL if "|" in tag else USER_DEFINED for tag in extra]
    metadata = {"tokenizer.ggml.token_type": types}
    return build(template, tokens=tiny.vocabulary(extra), metadata=metadata)


def written(vocab, reply):
    return [
        token
        for piece in TAG.split(reply)
        for token in ([vocab.specials[piece]] if piece in vocab.specials else vocab.encode(piece))
    ]


def spelt(vocab, text):
    return [token for letter in text for token in vocab.encode(letter)]


def parse(vocab, prompt, tokens, stops=()):
    """The reply's parts, and the parser. Streaming must agree with the parts."""
    parser, streamed = OutputParser(vocab, prompt, stops), []
    for token in tokens:
        streamed += parser.push(token)
        if parser.stopped:
            break
    streamed += parser.finish()
    reply = deltas.apply(prompt.partial_reply, streamed)
    assert parts.content(reply) == parts.content(prompt.partial_reply) + deltas.content(streamed)
    assert prompt.continues or deltas.answer(streamed) == parts.answer(reply)
    return reply, parser


def read(builder, tokens, stops=(), turns=HELLO):
    reply, parser = parse(builder.vocab, builder.build(None, turns), tokens, stops)
    return parts.content(reply), parser


@each_family
@pytest.mark.parametrize("has_tokens", [True, False], ids=["in tokens", "in letters"])
def test_reasoning_is_told_from_the_answer(build, ending, reply, has_tokens):
    builder = model_of(build, ending, reply, has_tokens or "<|" in reply)
    assert read(builder, written(builder.vocab, reply))[0] == "<think>Hmm.</think>Yes."


@each_family
@pytest.mark.parametrize("partial", ["<think>Hm", "<think>Hmm.</think>Ye"])
def test_a_partial_reply_is_carried_on_in_the_models_notation(build, ending, reply, partial):
    builder = model_of(build, ending, reply)
    rest = reply.split(partial[-2:], 1)[1]
    turns = [*HELLO, Turn.of("assistant", partial)]
    before = builder.build(None, turns).text.removeprefix(builder.build(None, HELLO).text)
    assert read(builder, written(builder.vocab, before + rest))[0] == "<think>Hmm.</think>Yes."
    text, _ = read(builder, written(builder.vocab, rest), turns=turns)
    assert text == "<think>Hmm.</think>Yes."


def rambler(builder, reply, rambling):
    """A model that reasons for ever, and answers only once its reasoning has been closed."""
    vocab, prompt = builder.vocab, builder.build(None, HELLO)
    start = written(vocab, reply.split("Hmm.")[0])
    loop = spelt(vocab, rambling)

    def script(tokens):
        own = tokens[len(prompt.tokens) :]
        if own[: len(start)] != start:
            return 50.0 * (np.arange(vocab.size) == start[len(own)])
        text, _ = read(builder, own)
        token = loop[(len(own) - len(start)) % len(loop)]
        if "</think>" in text:
            token = vocab.eos if text.endswith("!") else vocab.encode("!")[0]
        return 50.0 * (np.arange(vocab.size) == token)

    return prompt, script


@each_family
@pytest.mark.parametrize("lookup", [False, True], ids=["plain", "guessing"])
def test_a_budget_closes_the_reasoning(build, ending, reply, lookup):
    builder = model_of(build, ending, reply)
    prompt, script = rambler(builder, reply, "aé")
    decoder = scripted.decoder(scripted.Model(script), lookup=lookup, vocab=builder.vocab)
    *_, last = decoder.generate(prompt, Sampling(temperature=0), reasoning_budget=11)
    newline = "\n" * ending.endswith("\n")  # as the template has after the opening marker
    # The 11th token is half of an é.
    assert parts.content(last.parts) == f"<think>aéaéaéaé{newline}</think>!"


EMPTY_BLOCK = "{% if enable_thinking is false %}<think>\n\n</think>\n{% endif %}"
IN_HISTORY = (
    "{% for m in messages %}{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n"
    "</think>\n\n{% endif %}{{ m.content }}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "reasoning", "forced"),
    [
        (tiny.CHATML + EMPTY_BLOCK, "\nHm", "\n</think>\n"),
        (tiny.CHATML + EMPTY_BLOCK, "\nHm\n", "</think>\n"),
        (tiny.CHATML + EMPTY_BLOCK, "\n", "\n</think>\n"),
        (IN_HISTORY, "\nHm", "\n</think>\n\n"),
        (tiny.CHATML + "{# <think> #}", "\nHm", "\n</think>"),
        (tiny.CHATML + "{# <think> #}", "Hm", "</think>"),
    ],
)
def test_a_forced_end_of_reasoning_has_the_templates_white_space(
    build, template, reasoning, forced
):
    builder = build(template)
    vocab = builder.vocab
    parser = OutputParser(vocab, builder.build(None, HELLO), ())
    for token in vocab.encode(f"<think>{reasoning}"):
        parser.push(token)
    assert b"".join(map(vocab.piece, parser.closing_tokens(0))).decode() == forced


def test_reasoning_that_the_template_opens_is_closed_with_its_white_space(build):
    builder = model_of(build, *FAMILIES["deepseek"])
    off, answered = Prompting(thinking=False), [*HELLO, Turn.of("assistant", "Ye")]
    assert builder.build(None, HELLO, off).text.endswith("<think>\n\n</think>")
    assert builder.build(None, answered).text.endswith("<think>\n\n</think>Ye")


def under_a_schema(builder, wishes, lookup=False):
    """The reply of a model that writes its `wishes` wherever it may, and then ends its turn."""
    vocab, prompt = builder.vocab, builder.build(None, HELLO)
    script = scripted.reciter([*prompt.tokens, *wishes, *[vocab.eos] * 50], vocab.size)
    second_choice = np.isin(np.arange(vocab.size), spelt(vocab, '>":}'))
    second_choice = second_choice + (np.arange(vocab.size) == vocab.encode(">")[0]) * 1.0
    model = scripted.Model(lambda tokens: script(tokens) + second_choice)
    decoder = scripted.decoder(model, lookup=lookup, vocab=vocab)
    matchers = Matchers(vocab)
    constraint = Constraint(matchers.matcher('{"const": {"a": "<think>"}}'), matchers.tokenizer)
    *_, last = decoder.generate(prompt, Sampling(temperature=0), constraint=constraint)
    return parts.content(last.parts)


@each_family
@pytest.mark.parametrize("ends_early", [False, True], ids=["answers", "ends amid reasoning"])
def test_a_schema_binds_the_answer_alone(build, ending, reply, ends_early):
    builder = model_of(build, ending, reply)
    reply = reply.split("Hmm.")[0] + "Hmm." if ends_early else reply
    if reply.startswith("Hmm.") and not ending:  # its opening, which it may omit, is put in
        reply = f"Here are my reasoning steps:{reply}"
    text = under_a_schema(builder, written(builder.vocab, reply), lookup=True)
    newline = "\n" * (ends_early and ending.endswith("\n"))
    assert text == f"<think>Hmm.{newline}</think>" + '{"a": "<think>"}'


def test_under_a_schema_reasoning_is_the_models_choice(build):
    builder = model_of(build, *FAMILIES["qwen"])
    assert under_a_schema(builder, spelt(builder.vocab, "Yes.")) == '{"a": "<think>"}'
    pausing = written(builder.vocab, "<think>Hmm.</think>\n\nYes.")
    assert under_a_schema(builder, pausing) == '<think>Hmm.</think>\n{"a": "<think>"}'


def test_a_schema_lets_the_model_lay_its_json_out(build):
    builder, laid_out = build(), '{\n  "a": "<think>"\n}'
    assert under_a_schema(builder, builder.vocab.encode(laid_out)) == laid_out


def test_a_token_cannot_close_the_reasoning_and_slip_past_the_schema(build):
    builder = build(tiny.CHATML + "<think>", tokens=tiny.vocabulary([">Yes"]))
    wishes = [*spelt(builder.vocab, "Hmm.</think"), builder.vocab.size - 1]
    assert (
        parts.answer(parts.parse_think_tags(under_a_schema(builder, wishes))) == '{"a": "<think>"}'
    )


@pytest.mark.parametrize("family", ["qwen", "deepseek", "minimax", "gpt-oss"])
def test_an_end_that_is_only_spelt_does_not_end_it(build, family):
    ending, reply = FAMILIES[family]
    builder = model_of(build, ending, reply)
    before, after = (written(builder.vocab, half) for half in reply.split("Hmm."))
    tokens = [*before, *spelt(builder.vocab, "a</think>b"), *after]
    message, _ = parse(builder.vocab, builder.build(None, HELLO), tokens)
    assert (parts.reasoning(message).text, parts.answer(message)) == ("a</think>b", "Yes.")
    turn = Turn("assistant", message)
    assert "assistant\nYes.<|im_end|>" in builder.build(None, [*HELLO, turn, *HELLO]).text
    cut = Turn("assistant", (Reasoning("a</think>b", closed=False),))
    continued = builder.build(None, [*HELLO, cut])
    assert continued.open_format and builder.vocab.specials.get("</think>") not in continued.tokens
    assert continued.text.endswith("a</think>b")


@pytest.mark.parametrize(
    "answer",
    ["Use <think> and </think> tags.", "    x", "<thinking>a</thinking>", "<thi", " to=me", "[1]"],
)
def test_an_answer_stays_as_it_is(build, answer):
    builder = model_of(build, *FAMILIES["qwen"])
    assert read(builder, written(builder.vocab, answer))[0] == answer


def test_a_wrapper_inside_the_answer_is_text(build):
    builder = model_of(build, *FAMILIES["granite"], has_tokens=False)
    answer = "See <response>1</response> here."
    assert read(builder, spelt(builder.vocab, f"<response>{answer}</response>\n"))[0] == answer


def test_a_transcripts_first_space_is_dropped(build):
    builder = build("{{ messages[0].content }} Assistant:")
    assert read(builder, builder.vocab.encode(" x"))[0] == "x"


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            ["<", "think", ">", "</", "<think>", "</think", "a", " ", "\n", "é", "[", "<|"]
        )
    )
)
def test_no_ordinary_text_is_lost(pieces):
    vocab = scripted.Vocab([piece.encode() for piece in pieces])
    assert parts.content(parse(vocab, Prompt("", []), range(len(pieces)))[0]) == "".join(pieces)


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("<|im_start|>", "<think>a</think>b\n"),
        ("\n<|im_start|>user", "<think>a</think>b"),
        ("<|im_start|>system", "<think>a</think>b\nuser c"),
        ("<|end|>", "<think>a"),
        ("</think>", "<think>a"),
        ("</think>\n", "<think>a</think>b\nuser c"),
        ("final", "<think>a</think>b\nuser c"),
    ],
)
def test_a_stop_string_may_name_a_control_token(build, stop, text):
    builder = build(tokens=tiny.vocabulary(HARMONY))
    reply = FAMILIES["gpt-oss"][1].replace("Hmm.", "a").replace("Yes.", "b\n<|im_start|>user c")
    shown, reader = read(builder, written(builder.vocab, reply), [stop])
    assert (shown, reader.stopped) == (text, not text.endswith("c"))


@pytest.mark.parametrize(
    ("markers", "notation", "expected"),
    [
        ((), Notation("[THINK]", "[/THINK]"), "<think> a </think>b"),
        (HARMONY, Notation("<|channel|>analysis x<|message|>", "!"), "analysis x<|message|> a !b"),
    ],
    ids=["another model's", "its own"],
)
def test_recorded_markers_are_given_back_only_to_their_model(build, markers, notation, expected):
    builder = build(tokens=tiny.vocabulary(markers))
    reply = Turn("assistant", (Reasoning(" a ", True, notation), Text("b")))
    assert builder.build(None, [*HELLO, reply]).text.endswith(expected)


STRICT = "{{ raise_exception('no') if e not in ['no_think', 'low', 'high'] }}{{ e }}"
SWITCHES = {
    "plain": "{{ enable_thinking }}",
    "effort": "{{ reasoning_effort | default('medium') }}",
    "strict": "{% set e = reasoning_effort | default('no_think') %}" + STRICT,
    "mode": "{{ 'off' if thinking_mode == 'disabled' else 'on' if thinking_mode == 'enabled' }}",
    "always": "<think>",
    "budget": "{{ thinking_budget }}",
    "strength": "{{ reasoning_strength }}",
}


@pytest.mark.parametrize(
    ("template", "wanted", "text", "warning"),
    [
        ("plain", {}, "", None),
        ("plain", {"thinking": True}, "True", None),
        ("plain", {"thinking": False}, "False", None),
        ("plain", {"reasoning_effort": "none"}, "False", None),
        ("plain", {"reasoning_effort": "high"}, "", "reads no reasoning effort"),
        ("effort", {"reasoning_effort": "high"}, "high", None),
        ("effort", {"thinking": True}, "medium", None),
        ("effort", {"thinking": False}, "low", "can't turn its reasoning off"),
        ("strict", {"thinking": False}, "no_think", None),
        ("strict", {"thinking": True}, "high", None),
        ("strict", {"reasoning_effort": "medium"}, "no_think", 'no reasoning effort "medium"'),
        ("mode", {"thinking": False}, "off", None),
        ("mode", {"thinking": True}, "on", None),
        ("always", {"thinking": False}, "<think></think>", None),
        ("budget", {"thinking": False}, "0", None),
        ("budget", {"reasoning_budget": 512}, "512", None),
        ("strength", {"reasoning_effort": "low"}, "low", None),
    ],
)
def test_reasoning_settings_reach_the_variable_that_the_template_reads(
    build, template, wanted, text, warning
):
    builder = build("{{ messages[0].content }}" + SWITCHES[template])
    prompt = builder.build(None, HELLO, Prompting(**wanted))
    assert prompt.text == "hello" + text
    assert warning in prompt.warning if warning else prompt.warning is None


@pytest.mark.parametrize(
    ("family", "reply", "shown"),
    [
        ("gemma", "<|channel>thought<channel|>Yes.", "Yes."),
        ("gemma", "<|channel><channel|>Yes.\nMore.", "Yes.\nMore."),
        ("gemma", "Yes.<|channel>thought\n<channel|>", "Yes."),
        ("minimax", "</mm:think>Yes.", "Yes."),
    ],
)
def test_empty_reasoning_leaves_no_trace(build, family, reply, shown):
    builder = model_of(build, *FAMILIES[family])
    assert read(builder, written(builder.vocab, reply))[0] == shown


def test_reasoning_that_the_prompt_has_closed_is_not_implied_again(build):
    builder = model_of(build, *FAMILIES["apriel 1.6"])
    prompt = builder.build(None, HELLO, Prompting(thinking=False))
    assert parse(builder.vocab, prompt, written(builder.vocab, "Yes."))[0] == (Text("Yes."),)


@each_family
@pytest.mark.parametrize("stop", ["think", "mm", "\n", "Hmm.Y"])
def test_a_stop_string_is_matched_in_the_answer_alone(build, ending, reply, stop):
    builder = model_of(build, ending, reply)
    tokens = written(builder.vocab, reply.replace("Yes.", f"\n\nYes.{stop}No."))
    text, parser = read(builder, tokens, [stop])
    assert (text, parser.stopped) == ("<think>Hmm.</think>\n\nYes.", True)


@pytest.mark.parametrize(("reasons", "text"), [(True, "\n<think>a</think>b"), (False, "")])
def test_a_leading_newline_stops_only_a_model_that_does_not_reason(build, reasons, text):
    builder = model_of(build, *FAMILIES["qwen"]) if reasons else build()
    assert read(builder, written(builder.vocab, "\n<think>a</think>b"), ["\n"])[0] == text


def test_reasoning_in_mid_answer_is_a_part_of_its_own(build):
    builder = model_of(build, *FAMILIES["gemma"])
    written_out = "Yes.<|channel>thought\nHmm.<channel|> No."
    prompt = builder.build(None, HELLO)
    reply, _ = parse(builder.vocab, prompt, written(builder.vocab, written_out))
    assert [type(part) for part in reply] == [Text, Reasoning, Text]
    assert (parts.answer(reply), parts.reasoning(reply).text) == ("Yes. No.", "Hmm.")
    assert builder.build(None, [*HELLO, Turn("assistant", reply)]).text == prompt.text + written_out


def test_a_template_without_a_switch_says_so_only_if_it_reasons(build):
    off = Prompting(thinking=False)
    assert "budget of 0" in model_of(build, *FAMILIES["mistral"]).build(None, HELLO, off).warning
    assert build().build(None, HELLO, off).warning is None


def test_an_effort_turns_on_the_reasoning_that_it_depends_on(build):
    builder = build(tiny.CHATML + "{% if thinking %}effort: {{ reasoning_effort }}{% endif %}")
    prompt = builder.build(None, HELLO, Prompting(reasoning_effort="max"))
    assert prompt.text.endswith("effort: max") and prompt.warning is None
