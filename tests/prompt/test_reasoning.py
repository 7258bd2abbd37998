"""Each family's notation, through the real tokenizer. The templates are cut to what names it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import scripted, tiny
from tui.config.settings import Prompting, Sampling
from tui.decoding.constraint import Constraint
from tui.decoding.events import Round
from tui.message import parts
from tui.message.parts import Notation
from tui.prompt.builder import Prompt
from tui.prompt.output_parser import OutputParser
from tui.prompt.schema import Matchers
from tui.prompt.template import Turn

CONTROL, USER_DEFINED = 3, 4
HELLO = [Turn("user", "hello")]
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


def read(builder, tokens, stops=(), turns=HELLO):
    reader, text = OutputParser(builder.vocab, builder.build(None, turns), stops), ""
    for token in tokens:
        text += reader.push(token)
        if reader.stopped:
            break
    return text + reader.finish(), reader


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
    turns = [*HELLO, Turn("assistant", partial)]
    before = builder.build(None, turns).text.removeprefix(builder.build(None, HELLO).text)
    assert read(builder, written(builder.vocab, before + rest))[0] == "<think>Hmm.</think>Yes."
    text, _ = read(builder, written(builder.vocab, rest), turns=turns)
    assert partial + text == "<think>Hmm.</think>Yes."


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
    events = decoder.generate(prompt, Sampling(temperature=0), 0, reasoning_budget=11)
    text = "".join(t.text for event in events if isinstance(event, Round) for t in event.tokens)
    assert text == "<think>aéaéaéaé</think>!"  # the 11th token is half of an é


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
    events = decoder.generate(prompt, Sampling(temperature=0), 0, constraint=constraint)
    return "".join(t.text for event in events if isinstance(event, Round) for t in event.tokens)


@each_family
@pytest.mark.parametrize("ends_early", [False, True], ids=["answers", "ends amid reasoning"])
def test_a_schema_binds_the_answer_alone(build, ending, reply, ends_early):
    builder = model_of(build, ending, reply)
    reply = reply.split("Hmm.")[0] + "Hmm." if ends_early else reply
    if reply.startswith("Hmm.") and not ending:  # its opening, which it may omit, is put in
        reply = f"Here are my reasoning steps:{reply}"
    text = under_a_schema(builder, written(builder.vocab, reply), lookup=True)
    assert text == '<think>Hmm.</think>{"a": "<think>"}'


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
    assert parts.answer(parts.of_reply(under_a_schema(builder, wishes))) == '{"a": "<think>"}'


@pytest.mark.parametrize("family", ["qwen", "deepseek", "minimax", "gpt-oss"])
def test_an_end_that_is_only_spelt_does_not_end_it(build, family):
    ending, reply = FAMILIES[family]
    builder = model_of(build, ending, reply)
    before, after = (written(builder.vocab, half) for half in reply.split("Hmm."))
    text, reader = read(builder, [*before, *spelt(builder.vocab, "a</think>b"), *after])
    message = parts.of_reply(text, reader.notation)
    assert (parts.reasoning(message).text, parts.answer(message)) == ("a</think>b", "Yes.")
    turn = Turn("assistant", text, reader.notation)
    assert "assistant\nYes.<|im_end|>" in builder.build(None, [*HELLO, turn, *HELLO]).text
    cut = Turn("assistant", "<think>a</think>b", reader.notation)
    continued = builder.build(None, [*HELLO, cut])
    assert continued.inside and builder.vocab.specials.get("</think>") not in continued.tokens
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
@given(st.lists(st.sampled_from(["<", "think", ">", "</", "a", " ", "\n", "é", "[", "<|"])))
def test_no_ordinary_text_is_lost(pieces):
    vocab = scripted.Vocab([piece.encode() for piece in pieces])
    reader = OutputParser(vocab, Prompt("", []), ())
    assert "".join(map(reader.push, range(len(pieces)))) + reader.finish() == "".join(pieces)


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("<|im_start|>", "<think>a</think>b\n"),
        ("\n<|im_start|>user", "<think>a</think>b"),
        ("<|im_start|>system", "<think>a</think>b\nuser c"),
        ("<|end|>", "<think>a"),
        ("</think>", "<think>a"),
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
    reply = Turn("assistant", "<think> a </think>b", notation)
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
    reader = OutputParser(builder.vocab, builder.build(None, HELLO, Prompting(thinking=False)), ())
    assert "".join(map(reader.push, written(builder.vocab, "Yes."))) == "Yes."


def test_a_stop_string_does_not_match_a_marker_that_the_model_never_wrote(build):
    builder = model_of(build, *FAMILIES["deepseek"])
    assert read(builder, written(builder.vocab, "Hm think"), ["think"])[0] == "<think>Hm "


def test_a_template_without_a_switch_says_so_only_if_it_reasons(build):
    off = Prompting(thinking=False)
    assert "budget of 0" in model_of(build, *FAMILIES["mistral"]).build(None, HELLO, off).warning
    assert build().build(None, HELLO, off).warning is None


def test_an_effort_turns_on_the_reasoning_that_it_depends_on(build):
    builder = build(tiny.CHATML + "{% if thinking %}effort: {{ reasoning_effort }}{% endif %}")
    prompt = builder.build(None, HELLO, Prompting(reasoning_effort="max"))
    assert prompt.text.endswith("effort: max") and prompt.warning is None
