"""Every kind of model, as target and as draft, through the real library."""

import pytest

from tests.conftest import ON_GPU
from tests.support.runs import as_draft, ask, on_target, running, switch
from tui.config.settings import Speculation
from tui.engine.draft import LOOKUP, OFF
from tui.selftest import tiny

ALWAYS = Speculation(lookup=False, draft_tokens=3, exact=False)


def share(reply):
    return reply.stats.accepted / reply.stats.drafted


def chat(runner):
    """A first message, a follow-up, and then an edit of the first."""
    first = ask(runner, "Tell me a story about a harbour.")
    follow_up = ask(runner, "Tell me a story about a harbour.", first.text, "Go on.")
    return [first, follow_up, ask(runner, "Tell me a story about a forest.")]


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_zero_partial_and_full_acceptance_match_plain_decoding(home, tmp_path, kind):
    target = tiny.write(tmp_path / "target.gguf", kind)
    drafts = {
        (0.97, 1.0): tiny.write(tmp_path / "same.gguf", kind),
        (0.1, 0.95): tiny.write(tmp_path / "near.gguf", kind, noise=0.15),
        (0.0, 0.0): tiny.write(tmp_path / "deaf.gguf", kind, spoken=b"0123456789"),
    }
    with running(home, target) as runner:
        plain = [reply.tokens for reply in chat(runner)]
    assert len(set(plain[0])) > 5
    for (low, high), draft in drafts.items():
        with running(home, target, draft, ALWAYS) as runner:
            replies = chat(runner)
        assert [reply.tokens for reply in replies] == plain
        assert low <= share(replies[0]) <= high
        assert replies[1].stats.prompt_evaluated < 40


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.cpu
def test_any_kind_drafts_for_any_other(home, tmp_path, kind):
    paths = {other: tiny.write(tmp_path / f"{other}.gguf", other) for other in tiny.KINDS}
    with running(home, paths.pop(kind), LOOKUP, ALWAYS) as runner:
        switch(runner, OFF, ALWAYS)
        plain = ask(runner, "hello").tokens
        for path in paths.values():
            switch(runner, as_draft(home, path), ALWAYS).result()
            reply = ask(runner, "hello")
            assert reply.tokens == plain and reply.stats.drafted


def test_a_split_model_opens_from_any_shard(home, tmp_path):
    tiny.write(tmp_path / "split.gguf", "experts", tensors_a_file=8)
    shards = sorted(tmp_path.glob("split-*"))
    with running(home, tiny.write(tmp_path / "whole.gguf", "experts")) as runner:
        whole = ask(runner, "hello").tokens
    with running(home, shards[-1]) as runner:
        assert len(shards) == 3 and ask(runner, "hello").tokens == whole


@pytest.mark.parametrize("padded", ["target", "draft"])
def test_neither_model_is_fed_an_id_that_it_lacks(home, tmp_path, padded):
    more = {padded: tiny.vocabulary([f"<|extra{n}|>" for n in range(20)])}
    template = tiny.CHATML + "<|extra19|>"
    target, draft = (
        tiny.write(tmp_path / f"{name}.gguf", tokens=more.get(name), template=template, spoken=None)
        for name in ("target", "draft")
    )
    with running(home, target) as runner:
        plain = ask(runner, "hello", temperature=5).tokens
    with running(home, target, draft, ALWAYS) as runner:
        reply = ask(runner, "hello", temperature=5)
        assert reply.tokens == plain and reply.stats.drafted and runner.pairing.draft != LOOKUP


def test_a_draft_with_a_short_context_is_windowed(home, tmp_path):
    target, draft = tiny.write(tmp_path / "a.gguf"), tiny.write(tmp_path / "b.gguf", context=32)
    with running(home, target) as runner:
        plain = ask(runner, "long " * 100).tokens
    with running(home, target, draft, ALWAYS) as runner:
        reply = ask(runner, "long " * 100)
    assert reply.tokens == plain and reply.stats.accepted


def test_a_long_trained_context_is_not_allocated_by_default(home, tmp_path):
    with running(home, tiny.write(tmp_path / "a.gguf", context=131072)) as runner:
        assert runner.pairing.target.n_ctx == 8192


@pytest.mark.parametrize("kernels", ["own", "stock"])
def test_a_ring_cache_is_edited_by_checkpoints_and_is_exact_on_our_kernels(home, tmp_path, kernels):
    is_exact, load = kernels == "own" and not ON_GPU, {"kernels": kernels, "parallel": 1}
    target = tiny.write(tmp_path / "target.gguf", "sliding", context=4096)
    draft = tiny.write(tmp_path / "near.gguf", "sliding", noise=0.15)
    opening, greedy = "Tell me a story about a harbour. " * 12, {"temperature": 0}

    def cache_bytes(runner):
        buffers = on_target(runner, lambda target: target.model.buffers)
        return sum(size for (_, part), size in buffers.items() if part == "cache")

    def edited(runner):
        first = ask(runner, opening, max_tokens=400, **greedy)
        later = [
            ask(runner, opening, first.text, text, **greedy) for text in ("Go on. " * 60, "No.")
        ]
        return [first, *later, ask(runner, opening, **greedy), ask(runner, "Tell me", **greedy)]

    with running(home, target, **load) as runner:
        full, full_size = edited(runner), cache_bytes(runner)
    with running(home, target, draft, ALWAYS, swa_full=False, **load) as runner:
        ring = edited(runner)
        # The window and one batch, padded to 256 cells. llama.cpp reports sizes to 0.01 MiB.
        cells = 768 if ON_GPU else 256
        assert cache_bytes(runner) == pytest.approx(full_size * cells / 4096, abs=0.006 * 2**20)
        assert runner.pairing.exact == is_exact
    assert [reply.tokens for reply in ring] == [reply.tokens for reply in full]
    assert all(reply.stats.accepted and reply.stats.exact == is_exact for reply in ring)
    assert ring[2].stats.prompt_evaluated < len(ring[2].prompt.tokens) / 1.5
    with running(home, target, draft, Speculation(exact=True), swa_full=False, **load) as runner:
        assert ("ring-buffer KV cache" in (runner.pairing.why_plain or "")) != is_exact


def test_suppressed_tokens_are_never_written(home, tmp_path):
    letters = [tiny.vocabulary().index(letter) for letter in "abcdefghijklm"]
    metadata = {"tokenizer.ggml.suppress_tokens": letters}
    for name, facts in (("plain", None), ("suppressing", metadata)):
        with running(home, tiny.write(tmp_path / f"{name}.gguf", metadata=facts)) as runner:
            assert bool(set(ask(runner, "hello").tokens) & set(letters)) == (facts is None)
