"""Every kind of MTP head, through the real library."""

import numpy as np
import pytest

from tests.support.runs import as_draft, ask, on_target, running, settings, switch
from tui.base.errors import DeckError
from tui.config.settings import Speculation
from tui.decoding.events import Round
from tui.decoding.hidden_states import HiddenStates
from tui.engine.draft import HEAD, LOOKUP, OFF
from tui.engine.request import Request
from tui.message.parts import Turn
from tui.native.head import NativeHead
from tui.native.model import NativeModel
from tui.selftest import tiny, wired_mtp

ALWAYS = Speculation(lookup=False, draft_tokens=3, exact=False)
every_kind = pytest.mark.parametrize("kind", wired_mtp.KINDS)


def pair(home, folder, kind, aim="full", **options):
    target, head = wired_mtp.write(folder / aim, kind, aim, **options)
    return target, as_draft(home, head or HEAD)


def share(reply):
    return reply.stats.accepted / reply.stats.drafted


def chat(runner, **sampling):
    """A first message, a follow-up, an edit of the first, and that once more."""
    first = ask(runner, "Tell me about a harbour.", **sampling)
    follow_up = ask(runner, "Tell me about a harbour.", first.text, "Go on.", **sampling)
    return [first, follow_up, *(ask(runner, "Tell me about a wood.", **sampling) for _ in "12")]


@every_kind
@pytest.mark.parametrize(
    ("aim", "low", "high"), [("full", 1, 1), ("partial", 0.2, 0.8), ("zero", 0, 0)]
)
def test_the_text_is_plain_decodings_at_any_acceptance(home, tmp_path, kind, aim, low, high):
    target, head = pair(home, tmp_path, kind, aim)
    with running(home, target) as runner:
        plain = [reply.tokens for reply in chat(runner)]
    with running(home, target, head, ALWAYS) as runner:
        replies = chat(runner)
    assert len(set(plain[0])) > 30 and [reply.tokens for reply in replies] == plain
    for reply in replies:
        assert low <= share(reply) <= high and reply.stats.drafted > 30


@every_kind
@pytest.mark.parametrize("kernels", ["own", "stock"])
def test_the_text_is_the_same_where_every_layer_counts(home, tmp_path, kind, kernels):
    target, head = pair(home, tmp_path, kind, stir=0.3)
    with running(home, target, kernels=kernels) as runner:
        plain = [reply.tokens for reply in chat(runner, temperature=3)]
    with running(
        home, target, head, Speculation(draft_tokens=4, exact=False), kernels=kernels
    ) as runner:
        replies = chat(runner, temperature=3)
    assert [reply.tokens for reply in replies] == plain
    assert 0 < sum(map(share, replies)) < len(replies)


@every_kind
def test_a_state_that_is_off_by_one_place_makes_every_guess_wrong(
    home, tmp_path, kind, monkeypatch
):
    rows = HiddenStates.rows

    def early(self, start, end):
        return rows(self, start - 1, end - 1) if start > self.first else rows(self, start, end)

    monkeypatch.setattr(HiddenStates, "rows", early)
    with running(home, *pair(home, tmp_path, kind), ALWAYS) as runner:
        assert ask(runner, "hello").stats.accepted <= 3  # the first round has no earlier state


@every_kind
def test_a_head_joins_in_mid_reply_and_leaves_and_joins_again(home, tmp_path, kind):
    target, head = pair(home, tmp_path, kind)
    with running(home, target, LOOKUP, ALWAYS) as runner:
        switch(runner, OFF, ALWAYS).result()
        plain, changes = ask(runner, "hello", max_tokens=90), {10: head, 15: OFF, 35: head}
        rounds = []

        def listen(event):
            if isinstance(event, Round):
                rounds.append(event)
                if draft := changes.get(len(rounds)):
                    switch(runner, draft, ALWAYS)

        reply = ask(runner, "hello", listen=listen, max_tokens=90)
    assert reply.tokens == plain.tokens and share(reply) == 1
    assert [len(event.tokens) for event in rounds[9:17]] == [1, 4, 4, 4, 4, 4, 1, 1]
    assert len(rounds[35].tokens) == 4


@every_kind
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_loading_a_head_leaves_the_targets_cache_as_it_was(home, tmp_path, kind, cache_type):
    target, head = pair(home, tmp_path, kind, stir=0.3)
    with running(home, target, cache_type=cache_type) as runner:
        plain = [reply.tokens for reply in chat(runner, temperature=3)]
    with running(home, target, LOOKUP, cache_type=cache_type) as runner:
        events = []

        def listen(event):
            events.append(event)
            if len(events) == 13:
                switch(runner, head, ALWAYS)

        replies = chat(runner, temperature=3, listen=listen)
    assert [reply.tokens for reply in replies] == plain and "draft" in replies[0].stats.by_source


def test_a_cache_that_was_emptied_behind_our_back_is_read_again(home, models):
    with running(home, models["big"]) as runner:
        first = ask(runner, "hello")
        on_target(runner, lambda target: target.model.context.truncate(0, 0))
        assert ask(runner, "hello").tokens == first.tokens


def test_more_layers_than_llama_cpp_can_run_are_no_head(home, tmp_path):
    facts = {"qwen35.block_count": 4, "qwen35.nextn_predict_layers": 2}
    tensors = [(f"blk.{n}.nextn.enorm.weight", np.ones(64, "f4")) for n in range(4)]
    path = tiny.save(
        tmp_path / "two.gguf", "qwen35", facts | tiny.tokenizer(tiny.vocabulary()), tensors
    )
    assert home.catalog.find(str(path)).head is None


@every_kind
def test_a_head_guesses_on_from_lookups_guesses(home, tmp_path, kind):
    with running(
        home, *pair(home, tmp_path, kind), Speculation(draft_tokens=3, exact=False)
    ) as runner:
        stats = ask(runner, "hello", max_tokens=120).stats
    assert stats.by_source["lookup"][1] > 20 and stats.by_source["draft"][1] > 20


@every_kind
def test_a_head_works_past_the_states_that_are_kept_and_to_the_contexts_end(home, tmp_path, kind):
    with running(home, *pair(home, tmp_path, kind), ALWAYS, ctx_size=3072) as runner:
        reply = ask(runner, "xy" * 1400, max_tokens=-1)
    assert reply.stats.stop_reason == "context_full" and share(reply) == 1


@pytest.mark.parametrize("kind", ["delta", "hybrid"])
def test_a_hybrid_target_rolls_back_without_copying_its_state(home, tmp_path, kind, monkeypatch):
    target = tiny.write(tmp_path / "target.gguf", kind)
    draft = tiny.write(tmp_path / "draft.gguf")
    with running(home, target) as runner:
        plain = ask(runner, "hello").tokens
    with running(home, target, draft, ALWAYS) as runner:
        copies, snapshot = [], NativeModel.snapshot
        monkeypatch.setattr(NativeModel, "snapshot", lambda m: copies.append(m) or snapshot(m))
        reply = ask(runner, "hello")
        assert on_target(runner, lambda target: target.model.rollback_depth) >= 3
    assert reply.tokens == plain and reply.stats.drafted - reply.stats.accepted > 60
    assert len(copies) == 1  # the prompt's checkpoint


def test_a_head_that_does_not_fit_is_refused_with_the_reason(home, tmp_path):
    qwen, _ = wired_mtp.write(tmp_path / "qwen", "file")
    _, assistant = wired_mtp.write(tmp_path / "gemma", "assistant")
    with running(home, qwen, LOOKUP) as runner:
        for draft, words in ((assistant, "it is for gemma4 models"), (HEAD, "no MTP head")):
            with pytest.raises(DeckError, match=words):
                switch(runner, as_draft(home, draft), ALWAYS).result()
        assert runner.pairing.draft == LOOKUP


def test_hidden_states_are_kept_in_a_ring_that_can_be_cut():
    states, rows = HiddenStates(4), np.arange(20, dtype=np.float32)[:, None]
    states.add(6, rows[:6])
    assert (states.first, states.rows(2, 6).ravel().tolist()) == (2, [2, 3, 4, 5])
    states.truncate(4)
    states.add(5, rows[10:11])
    assert states.rows(2, 5).ravel().tolist() == [2, 3, 10]
    states.add(9, rows[8:9])  # only a pass's last token had its state kept
    assert (states.first, states.end) == (8, 9)


def test_an_assistant_guesses_from_a_ring_cache(home, tmp_path):
    target, head = pair(home, tmp_path, "assistant")
    with running(home, target) as runner:
        plain = [reply.tokens for reply in chat(runner, max_tokens=300)]
    with running(home, target, head, ALWAYS, swa_full=False) as runner:
        replies = chat(runner, max_tokens=300)
        assert "ring" in runner.pairing.target.where
    assert [reply.tokens for reply in replies] == plain and min(map(share, replies)) == 1


@pytest.mark.parametrize("kind", ["inside", "assistant"])
def test_a_heads_passes_are_batched(home, tmp_path, monkeypatch, kind):
    sizes, decode = [], NativeHead.decode_batch
    monkeypatch.setattr(
        NativeHead, "decode_batch", lambda h, p, *more: sizes.append(len(p)) or decode(h, p, *more)
    )
    target, head = wired_mtp.write(tmp_path, kind, "full")
    with running(home, target, as_draft(home, head or HEAD), ALWAYS) as runner:
        asked = Request([Turn.of("user", "hello")], settings())
        replies = [job.result() for job in runner.start(lambda _: asked, [lambda event: None] * 3)]
    assert sizes.count(3) > 20
    assert all(reply.stats.accepted == reply.stats.drafted > 20 for reply in replies)
