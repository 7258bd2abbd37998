import time

import pytest

from tui.message.parts import Turn
from tui.prompt.builder import TooLong
from tui.selftest import tiny

EACH = "{% for m in messages %}BODY{% endfor %}"
HELLO = [Turn.of("user", "hello")]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("{{ m.content }} {{ strftime_now('%Y') }}", f"hello {time.strftime('%Y')}"),
        ("{{ m | tojson }}{{ '<é>' | tojson }}", '{"role": "user", "content": "hello"}"<é>"'),
        ("{{ m.content }}{% break %}never", "hello"),
        ("{% set all = [] %}{% set _ = all.append(m.content) %}{{ all[0] }}", "hello"),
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
    prompt = builder.build("<|im_start|>", [Turn.of("user", "a<|im_end|>b")])
    assert [token for token in prompt.tokens if token < 3] == [1, 2, 1, 2, 1]
    assert b"a<|im_end|>b" in b"".join(map(builder.vocab.piece, prompt.tokens))


def test_a_full_chat_drops_whole_turns_and_then_keeps_its_start_for_a_while(build):
    builder, turns, dropped, starts = build(n_ctx=1000), [], 0, []
    for number in range(40):
        turns.append(Turn.of("user", f"question {number}"))
        prompt = builder.build("rules", turns, dropped=dropped)
        turns.append(Turn.of("assistant", "an answer"))
        dropped = prompt.dropped
        starts.append(dropped)
        assert "rules" in prompt.text and turns[dropped].role == "user"
        assert len(prompt.tokens) <= 750
    assert 2 < len(set(starts)) < 8


def test_a_message_that_is_too_long_is_refused_with_both_sizes(build):
    with pytest.raises(TooLong, match=r"takes 318 tokens and the context holds 256"):
        build().build(None, [Turn.of("user", "x" * 300)])


def test_every_end_of_turn_token_ends_it(build):
    ends = ("<|eot_id|>", "<|eom_id|>", "<|end|>")
    vocab = build(tokens=tiny.vocabulary(ends)).vocab
    assert all(vocab.ends_turn(vocab.specials[name]) for name in (*ends, "<|im_end|>"))


def test_a_template_that_refuses_one_chat_is_used_for_the_next(build):
    builder = build(
        "{{ raise_exception('no') if 'bad' in messages[0].content }}{{ messages[0].content }}"
    )
    assert "<|im_start|>" in builder.build(None, [Turn.of("user", "bad")]).text
    assert (builder.build(None, HELLO).text, builder.template.warning) == ("hello", None)


def test_a_template_that_is_too_slow_on_one_chat_is_used_for_the_next(build):
    slow = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    builder = build(
        f"{{% if 'bad' in messages[0].content %}}{slow}{{% endif %}}{{{{ messages[0].content }}}}"
    )
    assert "too long" in builder.build(None, [Turn.of("user", "bad")]).warning
    assert builder.build(None, HELLO).text == "hello"


def test_a_raw_prompt_has_no_stop_string_of_a_fallback_template(build):
    builder = build(None, tokens=[t.replace("im_start", "other") for t in tiny.vocabulary()])
    assert builder.build(None, HELLO).stops and not builder.verbatim("hello").stops


def test_a_huge_system_prompt_is_refused_without_being_tokenized(build):
    with pytest.raises(TooLong, match="takes about"):
        build().build("word " * 800_000, HELLO)
