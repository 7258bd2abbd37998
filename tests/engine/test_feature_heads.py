"""EAGLE-3, DFlash and DSpark heads, through the real library."""

import contextlib

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.runs import as_draft, ask, on_target, running, settings, setup_of, switch
from tui.base.errors import DeckError
from tui.bench.race import RaceConfig, race
from tui.bench.suite import Case
from tui.config.settings import Speculation
from tui.decoding.caches.kv_cache import SavedCache
from tui.decoding.caches.table import cache_for
from tui.decoding.drafters.dflash import DFlashDrafter
from tui.decoding.events import Round
from tui.decoding.hidden_states import HiddenStates
from tui.engine.draft import LOOKUP, OFF
from tui.engine.request import Request
from tui.library import heads
from tui.library.describe import describe
from tui.message.parts import Turn
from tui.native.context import Context
from tui.native.feature_head import NativeEagle3
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.selftest import tiny, wired_features, wired_mtp

ALWAYS = Speculation(lookup=False, draft_tokens=3, exact=False)
every_variant = pytest.mark.parametrize("kind", wired_features.KINDS)
every_kind = pytest.mark.parametrize("kind", ["eagle3", "dflash-own", "dflash2", "dspark"])


def pair(home, folder, kind, aim="full", **options):
    target, head = wired_features.write(folder, kind, aim, **options)
    return target, as_draft(home, head)


def share(reply):
    return reply.stats.accepted / reply.stats.drafted


def chat(runner, **sampling):
    """A first message, a follow-up, an edit of the first, and that once more."""
    first = ask(runner, "Tell me about a harbour.", **sampling)
    follow_up = ask(runner, "Tell me about a harbour.", first.text, "Go on.", **sampling)
    return [first, follow_up, *(ask(runner, "Tell me about a wood.", **sampling) for _ in "12")]


@every_variant
def test_the_text_is_plain_decodings_at_any_acceptance(home, tmp_path, kind):
    target, _ = wired_features.write(tmp_path, kind)
    with running(home, target) as runner:
        plain = [reply.tokens for reply in chat(runner)]
    assert len(set(plain[0])) > 30
    for aim, low, high in (("full", 1, 1), ("partial", 0.2, 0.8), ("zero", 0, 0)):
        head = wired_features.write_head(tmp_path / f"{aim}.gguf", kind, aim)
        with running(home, target, head, ALWAYS) as runner:
            replies = chat(runner)
        assert [reply.tokens for reply in replies] == plain
        for reply in replies:
            assert low <= share(reply) <= high and reply.stats.drafted > 30


@every_kind
@pytest.mark.parametrize("kernels", ["own", "stock"])
def test_the_text_is_the_same_where_every_layer_counts(home, tmp_path, kind, kernels):
    target, head = pair(home, tmp_path, kind, stir=0.15)
    with running(home, target, kernels=kernels) as runner:
        plain = [reply.tokens for reply in chat(runner, temperature=3)]
    with running(home, target, LOOKUP, kernels=kernels) as runner:
        events = []

        def listen(event):
            events.append(event)
            if len(events) == 13:
                switch(runner, head, Speculation(draft_tokens=3, exact=False))

        replies = chat(runner, temperature=3, listen=listen)
    assert [reply.tokens for reply in replies] == plain and "draft" in replies[0].stats.by_source
    assert 0 < sum(map(share, replies)) < len(replies)


@every_kind
def test_features_that_are_off_by_one_place_make_every_guess_wrong(
    home, tmp_path, kind, monkeypatch
):
    rows = HiddenStates.rows

    def early(self, start, end):
        return rows(self, start - 1, end - 1) if start > self.first else rows(self, start, end)

    monkeypatch.setattr(HiddenStates, "rows", early)
    with running(home, *pair(home, tmp_path, kind), ALWAYS) as runner:
        stats = ask(runner, "hello").stats
    assert stats.accepted <= 3 and stats.drafted > 100  # the first round has no earlier features


@every_kind
def test_features_of_other_layers_or_in_another_order_make_guesses_wrong(
    home, tmp_path, kind, monkeypatch
):
    expose, wrong = Context.expose_layers, [(0, 1, 2), (2, 1, 3)]
    monkeypatch.setattr(Context, "expose_layers", lambda c, ids: expose(c, ids and wrong.pop()))
    target, head = pair(home, tmp_path, kind)
    with running(home, target, LOOKUP, parallel=1) as runner:
        while wrong:
            switch(runner, head, ALWAYS).result()
            assert share(ask(runner, "hello")) < 0.1
            switch(runner, OFF, ALWAYS).result()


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
    # The first round after a switch is plain, since the head has no features yet.
    assert [len(event.tokens) for event in rounds[9:17]] == [1, 1, 4, 4, 4, 4, 1, 1]
    assert [len(event.tokens) for event in rounds[35:37]] == [1, 4]


@every_kind
def test_a_head_works_after_a_kv_cache_is_restored_without_features(home, tmp_path, kind):
    def restore(target):
        cache = target.cache
        saved = SavedCache(list(cache.tokens), cache.checkpoints.taken, cache.model.cache_data())
        assert cache.restore(saved)

    with running(home, *pair(home, tmp_path, kind), ALWAYS) as runner:
        first = ask(runner, "hello")
        expected = ask(runner, "hello", first.text, "Go on.")
        ask(runner, "hello")
        on_target(runner, restore)
        reply = ask(runner, "hello", first.text, "Go on.")
        kept_from = on_target(runner, lambda target: target.cache.features.first)
    assert reply.tokens == expected.tokens and share(reply) == 1 and kept_from > 48


@every_kind
def test_a_head_guesses_on_from_lookups_guesses(home, tmp_path, kind):
    speculation = Speculation(draft_tokens=3, exact=False)
    with running(home, *pair(home, tmp_path, kind), speculation) as runner:
        reply = ask(runner, "hello", max_tokens=120)
    by_source = reply.stats.by_source
    assert by_source["lookup"][1] > 20 and by_source["draft"][1] > 20 and share(reply) > 0.9


@every_kind
def test_a_head_works_past_the_features_that_are_kept_and_to_the_contexts_end(
    home, tmp_path, kind, monkeypatch
):
    monkeypatch.setattr("tui.library.feature_heads._MAX_FEATURE_BYTES", 100 * 3 * tiny.WIDTH * 4)
    with running(home, *pair(home, tmp_path, kind), ALWAYS, ctx_size=512) as runner:
        replies = [ask(runner, "x" * length, max_tokens=-1) for length in range(300, 304)]
        features = on_target(runner, lambda target: target.cache.features)
    assert {(reply.stats.stop_reason, share(reply)) for reply in replies} == {("context_full", 1)}
    assert features.end - features.first == 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["eagle3-own", "dflash-own"])
def test_a_schema_may_allow_only_tokens_that_a_reduced_vocabulary_lacks(home, tmp_path, kind):
    schema = '{"type": "string", "pattern": "^[a-c]{9}[0-9]{9}$"}'
    samplings = [{"temperature": 0}, {"min_p": 0, "repeat_penalty": 1.3}]
    target, head = pair(home, tmp_path, kind)
    with running(home, target, head, ALWAYS) as runner:
        drafted = [ask(runner, "hello", json_schema=schema, **each) for each in samplings]
        switch(runner, OFF, ALWAYS).result()
        plain = [ask(runner, "hello", json_schema=schema, **each) for each in samplings]
    assert [reply.text for reply in drafted] == [reply.text for reply in plain]
    assert all(len(reply.text) == 20 and "draft" in reply.stats.by_source for reply in drafted)


def test_no_features_are_kept_unless_such_a_head_is_in_use(home, tmp_path, monkeypatch):
    target, head = pair(home, tmp_path, "eagle3")
    calls, features = [], Context.features
    monkeypatch.setattr(Context, "features", lambda c, n: calls.append(n) or features(c, n))
    with running(home, target, LOOKUP, ALWAYS) as runner:
        for draft in (LOOKUP, head, OFF):
            switch(runner, draft, ALWAYS).result()
            calls.clear()
            ask(runner, "hello")
            kept = on_target(runner, lambda target: target.cache.features.end)
            assert bool(calls) == bool(kept) == (draft == head)


def write_qwen3_or_gpt_oss(path, family):
    shapes = {"attn_norm": (tiny.WIDTH,), **tiny.attention(norms=family == "qwen3")}
    shapes |= tiny.layer_shapes("dense" if family == "qwen3" else "experts", 0)
    facts = tiny.facts_of("dense" if family == "qwen3" else "experts", 1024)
    if family == "gpt-oss":
        biased = ("attn_output", *(name for name in shapes if name.endswith(("_exps", "_inp"))))
        shapes |= {f"{name}.bias": shapes[name][:-1] for name in biased}
        shapes |= {"attn_sinks": (tiny.HEADS,), "post_attention_norm": shapes.pop("ffn_norm")}
        facts |= {"expert_feed_forward_length": tiny.WIDE, "attention.sliding_window": 8}
    tensors = {n: v for n, v in tiny.tensors_of("dense", len(wired_mtp.TOKENS)) if "blk" not in n}
    tensors |= wired_mtp.layer(0, shapes, 1) | wired_mtp.layer(1, shapes, 1)
    return wired_features.save(path, family, facts, tensors)


@pytest.mark.parametrize("own_kernels", [True, False])
@pytest.mark.parametrize(
    "kind", ["dense", "experts", "hybrid", "delta", "qwen3", "gpt-oss", "assistant", "chain"]
)
def test_exposing_layers_changes_no_logit(tmp_path, kind, own_kernels):
    if kind in tiny.KINDS:
        path = tiny.write(tmp_path / "target.gguf", kind, quantized=kind == "dense")
    elif kind in wired_mtp.KINDS:
        path, _ = wired_mtp.write(tmp_path, kind, stir=1)
    else:
        path = write_qwen3_or_gpt_oss(tmp_path / "target.gguf", kind)
    info, tokens = describe(path), list(range(70, 130))
    options = Options(256, 1, own_kernels=own_kernels, hidden=heads.hidden_states(info))
    layers = tuple(range(info.layer_inputs.lossless))

    def run(*exposed):
        with contextlib.closing(NativeModel(path, options)) as model:
            cache, logits = cache_for(model), []
            for (width, outputs), ids in zip(
                ((40, 1), (1, 1), (4, 4), (1, 1)), exposed, strict=True
            ):
                cache.keep_features(ids, 64)
                logits.append(cache.forward(tokens[len(cache) :][:width], outputs).tobytes())
            return logits, model.batch_invariant, cache.features

    plain, switched, always = run(*[()] * 4), run((), layers, layers, ()), run(*[layers] * 4)
    assert plain[:2] == switched[:2] == always[:2]
    assert always[2].rows(0, 46).shape == (46, len(layers) * tiny.WIDTH)


def test_dspark_is_unsure_of_just_the_guesses_that_are_wrong(home, tmp_path, monkeypatch):
    proposals, propose = [], DFlashDrafter.propose

    def recording(self, tokens, lookahead):
        made = propose(self, tokens, lookahead)
        proposals.extend((len(tokens), proposal) for proposal in made)
        return made

    monkeypatch.setattr(DFlashDrafter, "propose", recording)
    with running(home, *pair(home, tmp_path, "dspark", "partial"), ALWAYS) as runner:
        reply = ask(runner, "hello", temperature=0)
    text = reply.prompt.tokens + reply.tokens
    outcomes = {(proposal.prior > 0, proposal.token == text[at]) for at, proposal in proposals}
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize("causal", [False, True])
def test_a_block_attends_to_its_later_tokens_unless_it_is_causal(home, tmp_path, causal):
    target = wired_features.write_target(tmp_path / "target.gguf")
    metadata = {"dflash.attention.causal": causal}
    head = wired_features.write_head(tmp_path / "h.gguf", "dflash", stir=1, metadata=metadata)

    def first_guesses(core, _cancel):
        native = setup_of(core).drafters[-1]._head
        return [native.draft(70, 0, length)[0][0].copy() for length in (2, 4)]

    with running(home, target, head, ALWAYS) as runner:
        short, long = runner.submit(first_guesses).result()
    assert np.allclose(short, long, atol=0.05) == causal


def test_in_a_race_a_head_gets_the_whole_prompt(home, tmp_path):
    target, head = pair(home, tmp_path, "dflash")
    chosen = replace(settings(), speculation=ALWAYS)
    config = RaceConfig(
        [Case("chat", (Turn.of("user", "hello"),))], [OFF, head], chosen, cold=False
    )
    with running(home, target, LOOKUP) as runner:
        plain, drafted = runner.race(lambda trials: [*race(trials, config)]).result()
        assert on_target(runner, lambda target: target.cache.features.end) == 0
    assert drafted.tokens == plain.tokens and drafted.stats.accepted == drafted.stats.drafted > 30
    assert drafted.stats.prompt_evaluated == plain.stats.prompt_evaluated > 0


def test_a_target_that_hides_its_layers_is_refused_before_llama_cpp_can_abort(home, tmp_path):
    _, head = pair(home, tmp_path, "eagle3")
    with running(home, tiny.write(tmp_path / "gemma.gguf", "sliding"), head) as runner:
        with pytest.raises(DeckError, match="doesn't expose the layers of gemma3 models"):
            switch(runner, head, ALWAYS).result()
        assert runner.pairing.draft == LOOKUP and len(ask(runner, "hello").tokens) == 48


def test_an_eagle3_heads_passes_are_batched(home, tmp_path, monkeypatch):
    sizes, decode = [], NativeEagle3.decode_batch

    def counted(head, passes, *more):
        sizes.append(len(passes))
        return decode(head, passes, *more)

    monkeypatch.setattr(NativeEagle3, "decode_batch", counted)
    with running(home, *pair(home, tmp_path, "eagle3"), ALWAYS) as runner:
        asked = Request([Turn.of("user", "hello")], settings(temperature=3))
        replies = [job.result() for job in runner.start(lambda _: asked, [lambda event: None] * 3)]
    assert sizes.count(3) > 20
    assert all(reply.stats.accepted == reply.stats.drafted > 20 for reply in replies)
