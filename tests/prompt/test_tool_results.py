"""Results that are too long for the context."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import EDIT_ALL, QUESTION, SPECIAL, Vocab, call
from tests.support.tool_templates import JSON_IN_TAGS
from tui.config.settings import Prompting
from tui.message.parts import Image, ToolResult, Turn
from tui.prompt.builder import PromptBuilder, TooLong
from tui.prompt.prompt import ChatOptions, PromptSource
from tui.prompt.template import ChatTemplate
from tui.prompt.tools.toolset import Toolset

OPTIONS = ChatOptions(Toolset((EDIT_ALL,)))
NOTE = "[Cut to fit the context"


@pytest.fixture
def builder(sandbox):
    def with_context(n_ctx=4096):
        vocab = Vocab(SPECIAL.findall(JSON_IN_TAGS))  # a token for each byte
        return PromptBuilder(vocab, ChatTemplate(JSON_IN_TAGS, vocab, sandbox), n_ctx)

    return with_context


def step(*texts):
    calls = tuple(call("edit_all", {}, f"call_{index}") for index in range(len(texts)))
    results = (ToolResult(each.id, text) for each, text in zip(calls, texts, strict=True))
    return [Turn("assistant", calls), *(Turn("tool", (result,)) for result in results)]


def test_a_long_result_is_cut_by_tokens_with_a_note_and_stays_so(builder):
    build, turns = builder().build, [QUESTION, *step("é" * 24_000)]
    prompt = build(None, turns, options=OPTIONS)
    assert f"\n{'é' * 768}\n{NOTE}: 23,232 characters more.]" in prompt.text
    assert "only part" in prompt.warning
    later = build(None, [*turns, Turn.of("assistant", "Done."), QUESTION], options=OPTIONS)
    assert later.text.startswith(prompt.text)
    with pytest.raises(TooLong):
        build(None, turns, may_drop=False, options=OPTIONS)


def test_results_that_fit_stay_whole(builder):
    prompt = builder().build(None, [QUESTION, *step("7" * 1550)], options=OPTIONS)
    assert "7" * 1550 in prompt.text and prompt.warning is None


def test_the_results_of_one_step_share_its_room(builder):
    turns = [QUESTION, *step("@" * 9000, "#" * 136, "%" * 800)]
    text = builder().build(None, turns, options=OPTIONS).text
    assert [text.count(mark) for mark in ("@", "#" * 136, "%", NOTE)] == [700, 1, 700, 2]


def test_a_long_loop_goes_on_and_mostly_extends_its_last_prompt(builder):
    build, turns, prompts, rng = builder(32_768).build, [QUESTION], [], random.Random(1)
    for number in range(40):
        turns += step(f"<{number}>" + "7" * rng.choice((50, 2000, 6000, 50_000)))
        prompts.append(build(None, turns, options=OPTIONS))
        assert f"<{number}>{'7' * 50}" in prompts[-1].text and len(prompts[-1].tokens) <= 31_744
    pairs = itertools.pairwise(prompt.text for prompt in prompts)
    assert sum(not later.startswith(earlier) for earlier, later in pairs) <= 12


def test_a_loop_of_screenshots_keeps_the_newest(sandbox):
    vocab, turns = Vocab(SPECIAL.findall(JSON_IN_TAGS)), [QUESTION]
    made = PromptBuilder(
        vocab, ChatTemplate(JSON_IN_TAGS, vocab, sandbox), 8192, lambda _: [-2] * 900
    )
    for number in range(12):
        called, result = step("shot")
        image = Image("a", b"", f"{number:064}", 1, 1, (b"rgb",))
        turns += [called, Turn("tool", (*result.parts, image))]
        prompt = made.build(None, turns, options=OPTIONS)
        assert image in prompt.images
    assert "[image left out" in prompt.text


def test_a_result_is_cut_to_what_a_long_system_prompt_leaves(builder):
    prompt = builder().build("s" * 3200, [QUESTION, *step("7" * 24_000)], options=OPTIONS)
    assert "7" * 20 in prompt.text and len(prompt.tokens) < 4000
    with pytest.raises(TooLong):
        builder().build("s" * 4200, [QUESTION, *step("7" * 24_000)], options=OPTIONS)


def test_the_count_is_exact_for_a_long_prompt_that_fits(builder):
    made, turns = builder(1 << 20), [QUESTION, *step("7" * 500) * 600]
    length = len(made.build(None, turns, may_drop=False).tokens)
    assert made.count(PromptSource(None, turns, Prompting())) == (length, True)


def test_threads_may_share_a_builder(builder):
    build, chats = builder().build, [[QUESTION, *step(str(n) * 900)] for n in range(40)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda turns: build(None, turns).tokens, chats))
    assert together == [build(None, turns).tokens for turns in chats]
