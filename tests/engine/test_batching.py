"""Several requests at once, through the real library."""

import random
import threading

import pytest

from tests.support.runs import as_draft, on_target, running, settings, switch
from tui.config.settings import Speculation
from tui.decoding.caches.kv_cache import KVCache, SavedCache
from tui.decoding.events import PrefillProgress, Round
from tui.engine.draft import HEAD, LOOKUP, OFF
from tui.engine.request import Priority, PromptBuilt, Request
from tui.engine.scheduler import Scheduler
from tui.message.parts import Text, Turn
from tui.selftest import pictures, tiny, wired_features, wired_mtp

pytestmark = pytest.mark.usefixtures("usable_kernels")
bit_for_bit = pytest.mark.cpu  # only our kernels promise that
ALWAYS = Speculation(draft_tokens=3, exact=False)
WORDS = ["the", "harbour", "was", "still", "when", "a", "boat", "came", "in", "from", "far", "away"]


def request(text, chat_key=None, **sampling):
    """Its reply has each token's logprob, which shows a change in the last bit of the logits."""
    message = Turn("user", text if isinstance(text, tuple) else (Text(text),))
    priority = Priority.INTERACTIVE if chat_key else Priority.NORMAL
    return Request([message], settings(**sampling), priority, chat_key=chat_key, top_logprobs=2)


class Client:
    def __init__(self, runner, asked, each_event=lambda event: None):
        self.asked, self.bits, self._each_event = asked, [], each_event
        self.job = runner.generate(asked, self._listen)
        runner.run(lambda _: None).result()  # so that it arrives before the next step

    def _listen(self, event):
        if isinstance(event, Round):
            self.bits += ((t.id, t.logprobs) for t in event.tokens if t.id is not None)
        if not isinstance(event, PromptBuilt):  # that one comes on the prompt thread
            self._each_event(event)


def together(runner, requests, each_event=lambda index, event: None):
    gate = threading.Event()
    runner.submit(lambda *_: gate.wait())
    clients = [
        Client(runner, asked, lambda event, index=index: each_event(index, event))
        for index, asked in enumerate(requests)
    ]
    gate.set()
    for client in clients:
        client.job.future.exception()
    return clients


def alone(home, target, requests, **load):
    """With one slot, no draft, and nothing cached."""
    found = []
    with running(home, target, **{"kernels": "own", **load, "parallel": 1}) as runner:
        for asked in requests:
            on_target(runner, lambda loaded: loaded.cache.clear())
            found.append(together(runner, [asked])[0].bits)
    return found


@pytest.fixture
def batches(monkeypatch):
    """For each batched pass, its model's file and each sequence's width."""
    seen, forward = [], KVCache.forward_batch

    def spy(passes):
        if len(passes) > 1:
            seen.append((passes[0].cache.model.name, [len(part.tokens) for part in passes]))
        return forward(passes)

    monkeypatch.setattr(KVCache, "forward_batch", staticmethod(spy))
    return seen


@pytest.fixture
def preempted(monkeypatch):
    count, preempt = [], Scheduler._preempt
    monkeypatch.setattr(
        Scheduler,
        "_preempt",
        lambda *given: count.extend([1] * given[1].request.has_reply) or preempt(*given),
    )
    return count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "cache_type"),
    [
        ("dense", "f16"),
        ("sliding", "f16"),
        ("ring", "f16"),
        ("recurrent", "f16"),
        ("delta", "f16"),
        ("hybrid", "f16"),
        ("experts", "q8_0"),
    ],
)
@bit_for_bit
def test_any_traffic_in_a_tight_context_gives_each_the_bits_of_its_lone_run(
    home, tmp_path, batches, preempted, kind, cache_type, seed
):
    rng, load = random.Random(seed), {"ctx_size": 512, "cache_type": cache_type}
    if kind == "ring":
        kind, load["swa_full"] = "sliding", False
    target = tiny.write(tmp_path / "target.gguf", kind, quantized=True)
    near = tiny.write(tmp_path / "near.gguf", kind, noise=0.1)
    foreign = tiny.write(tmp_path / "foreign.gguf", tokens=tiny.foreign_vocabulary())
    drafts = [OFF, LOOKUP, as_draft(home, near), as_draft(home, near), as_draft(home, foreign)]
    openings = ["", *(" ".join(rng.choices(WORDS, k=words)) for words in (8, 35))]

    def numbered(index):
        return request(
            rng.choice(openings) + " ".join(rng.choices(WORDS, k=rng.choice((1, 5, 20, 50)))),
            chat_key="chat" if index % 4 == 3 else None,
            seed=index,
            max_tokens=rng.choice((1, 20, 90, 200)),
        )

    requests = [numbered(index) for index in range(24)]
    clients, coming, all_sent = [], list(requests), threading.Event()

    def traffic(event):
        is_last = isinstance(event, Round) and event.stats.stop_reason
        if coming and (is_last or rng.random() < 0.05):
            clients.append(Client(runner, coming.pop(0), traffic))
        if rng.random() < 0.01:
            runner.read_ahead(request(rng.choice(openings) + "so far", "chat"), lambda event: None)
        if rng.random() < 0.004:
            rng.choice(clients).job.cancel()
        if rng.random() < 0.01:
            draft, speculation = rng.choice(drafts), rng.choice((ALWAYS, Speculation()))
            switch(runner, draft, speculation)
        if not (coming or preempted) and len(requests) < 200:  # timing decides how soon that is
            requests.append(numbered(len(requests)))
            coming.append(requests[-1])
        if not coming:
            all_sent.set()

    load |= {"kernels": "own", "threads": 1 + seed % 2}
    with running(home, target, near, ALWAYS, **load) as runner:
        runner.registry.set_serving(True).result()
        runner.registry.limits.max_bytes = seed << 20
        runner.submit(lambda *_: clients.append(Client(runner, coming.pop(0), traffic)))
        assert all_sent.wait(60)
        replies = [client.job.result() for client in clients]
        assert [type(e) for e in runner.heard if hasattr(e, "error")] == []
    for client, reply, bits in zip(
        clients, replies, alone(home, target, requests, **load), strict=True
    ):
        is_cut = reply.stats.stop_reason == "cancelled"
        assert client.bits == (bits[: len(client.bits)] if is_cut else bits)
        assert reply.stats.exact
    assert preempted and any(sum(widths) > len(widths) for _, widths in batches)


@bit_for_bit
def test_four_share_each_pass_and_so_do_their_drafts(home, models, batches):
    requests = [request(word, seed=seed) for seed, word in enumerate(WORDS[:6])]
    with running(home, models["big"], models["small"], ALWAYS) as runner:
        clients = together(runner, requests)
    assert [client.bits for client in clients] == alone(home, models["big"], requests)
    for name in ("big.gguf", "small.gguf"):
        assert max(len(widths) for model, widths in batches if model == name) == 4


def test_a_long_prompt_is_read_between_the_rounds_of_others(home, models):
    order = []
    with running(home, models["big"]) as runner:
        requests = [request("hi", max_tokens=200), request("long " * 300, max_tokens=1)]
        together(runner, requests, lambda index, event: order.append((index, type(event))))
    chunks = [at for at, step in enumerate(order) if step == (1, PrefillProgress)][1:]
    assert len(chunks) > 10 and all(order[at - 1][0] == 0 for at in chunks)


@bit_for_bit
def test_a_common_prefix_is_read_once_and_stored_once(home, models, batches):
    requests = [request("same " * 80 + word, max_tokens=16) for word in WORDS[:4]]
    with running(home, models["big"], ctx_size=640) as runner:
        clients = together(runner, requests)
    evaluated = [client.job.result().stats.prompt_evaluated for client in clients]
    assert evaluated[0] > 400 and max(evaluated[1:]) < 25
    assert max(len(widths) for _, widths in batches) == 4
    assert [client.bits for client in clients] == alone(home, models["big"], requests)


def test_a_lone_request_can_use_the_whole_context_after_others(home, models):
    with running(home, models["big"], LOOKUP, ctx_size=256) as runner:
        together(runner, [request(word, max_tokens=20) for word in WORDS[:4]])
        stats = together(runner, [request("go", max_tokens=-1)])[0].job.result().stats
    assert stats.stop_reason == "context_full" and stats.prompt_tokens + stats.tokens == 256


@bit_for_bit
@pytest.mark.parametrize("slots", [1, 2])
def test_the_chat_takes_the_place_of_a_client_which_then_resumes(home, models, preempted, slots):
    requests, ended, chat = [request(word, max_tokens=150) for word in WORDS[:3]], [], []

    def each_event(index, event):
        if isinstance(event, Round) and event.stats.stop_reason:
            ended.append(index)
        if isinstance(event, Round) and event.stats.tokens == 10 and not chat:
            asked = request("mine", "chat", max_tokens=5)
            chat.append(Client(runner, asked, lambda event: each_event("chat", event)))

    with running(home, models["big"], parallel=slots) as runner:
        clients = together(runner, requests, each_event)
    assert ended == ["chat", 0, 1, 2] and len(preempted) == 1
    assert [client.bits for client in clients] == alone(home, models["big"], requests)


@bit_for_bit
def test_one_requests_failure_leaves_the_others_alone(home, models):
    def each_event(index, event):
        if index == 1 and isinstance(event, Round) and event.stats.tokens > 5:
            raise ValueError("its listener broke")

    requests = [request(word) for word in WORDS[:3]]
    with running(home, models["big"], models["small"], ALWAYS) as runner:
        first, broken, last = together(runner, requests, each_event)
    assert isinstance(broken.job.future.exception(), ValueError)
    assert [first.bits, last.bits] == alone(home, models["big"], requests[::2])


@bit_for_bit
def test_a_draft_whose_context_is_full_stays_in_use(home, tmp_path, models):
    draft = as_draft(home, tiny.write(tmp_path / "short.gguf", noise=0.1, context=256))
    requests = [request(f"{word} " * 30, max_tokens=100) for word in WORDS[:4]]
    with running(home, models["big"], draft, ALWAYS) as runner:
        clients = together(runner, requests)
        later = together(runner, [request("later " * 30)])[0].job.result()
        assert runner.pairing.draft == draft and later.stats.by_source["draft"][1]
    assert [client.bits for client in clients] == alone(home, models["big"], requests)


@bit_for_bit
def test_schemas_are_batched(home, tmp_path, batches):
    target = tiny.write(tmp_path / "any.gguf", spoken=None, quantized=True)
    schemas = ('{"type": "array", "minItems": 9}', '{"required": ["a", "b"], "type": "object"}')
    requests = [request("hi", json_schema=schema) for schema in (*schemas, None)]
    with running(home, target, LOOKUP) as runner:
        clients = together(runner, requests)
    assert batches and [client.bits for client in clients] == alone(home, target, requests)


@pytest.mark.parametrize("kind", pictures.MODELS)
@bit_for_bit
def test_images_are_batched(home, tmp_path, kind):
    target = pictures.write_seeing(tmp_path, kind, "dense" if kind == "idefics3" else None)
    requests = [request((pictures.image(n % 2), Text(word))) for n, word in enumerate(WORDS[:6])]
    with running(home, target, LOOKUP, ALWAYS, kernels="own") as runner:
        clients = together(runner, requests)
    found = [[token for token, _ in bits] for bits in alone(home, target, requests)]
    assert [client.job.result().tokens for client in clients] == found


@pytest.mark.parametrize("kind", [*wired_mtp.KINDS, "eagle3", "dflash-own", "dflash2", "dspark"])
def test_each_sequence_has_its_own_states_for_a_head(home, tmp_path, kind):
    target, head = (wired_mtp if kind in wired_mtp.KINDS else wired_features).write(
        tmp_path, kind, "full"
    )
    requests = [request(f"{word} " * n, seed=n) for n, word in enumerate(WORDS[:4], 1)]
    with running(
        home,
        target,
        as_draft(home, head or HEAD),
        Speculation(lookup=False, draft_tokens=3, exact=False),
    ) as runner:
        replies = [client.job.result() for client in together(runner, requests)]
        switch(runner, OFF, ALWAYS).result()
        plain = [together(runner, [asked])[0].job.result().tokens for asked in requests]
    assert [reply.tokens for reply in replies] == plain
    for reply in replies:
        assert reply.stats.accepted == reply.stats.drafted > 20


@pytest.mark.parametrize("kind", ["recurrent", "hybrid", "delta"])
@bit_for_bit
def test_a_recurrent_targets_sequences_share_passes_of_one_width(home, tmp_path, batches, kind):
    target = tiny.write(tmp_path / "target.gguf", kind)
    near = tiny.write(tmp_path / "near.gguf", noise=0.1)
    requests = [request(word * seed, seed=seed) for seed, word in enumerate(WORDS[:3], 1)]
    with running(home, target, near, ALWAYS, kernels="own") as runner:
        clients = together(runner, requests)
    shared = [widths for model, widths in batches if model == "target.gguf"]
    assert max(map(len, shared)) == 3 and all(len({*widths}) == 1 for widths in shared)
    assert [client.bits for client in clients] == alone(home, target, requests)


@pytest.mark.parametrize("exact", [None, True])
def test_on_llama_cpps_kernels_a_batch_is_not_called_exact(home, models, batches, exact):
    requests = [request(word) for word in WORDS[:3]]
    with running(home, models["big"], OFF, Speculation(exact=exact), kernels="stock") as runner:
        replies = [client.job.result() for client in together(runner, requests)]
        (later,) = together(runner, [request("alone again")])
    assert bool(batches) != bool(exact)
    assert [reply.stats.exact for reply in replies] == [bool(exact)] * 3
    assert later.job.result().stats.exact
    assert later.bits == alone(home, models["big"], [later.asked], kernels="stock")[0]


def test_a_cached_prompt_whose_reply_is_one_token_gets_no_further_round(home, models):
    with running(home, models["big"], LOOKUP) as runner:
        replies = [together(runner, [request("hi", max_tokens=1)])[0].job.result() for _ in "12"]
    assert [len(reply.tokens) for reply in replies] == [1, 1]
    assert replies[1].stats.prompt_evaluated == 0


def test_a_cache_restored_beside_another_is_not_called_exact_on_llama_cpps_kernels(home, models):
    def restore(target):
        first, second = target.slots[:2]
        first.cache.forward([5] * 8, 0)
        assert second.cache.restore(SavedCache([5] * 8, [], first.cache.model.cache_data()))
        target.losslessness.note_copy(second.cache, None)
        return target.losslessness.inexact_from(second.cache)

    with running(home, models["big"], kernels="stock") as runner:
        assert on_target(runner, restore) == 0


def test_a_prefill_that_is_cancelled_near_its_end_leaves_no_tail_to_catch_up_on(home, tmp_path):
    def cancel(event):
        if isinstance(event, PrefillProgress) and event.done:
            clients[0].job.cancel()

    clients = []
    with running(home, tiny.write(tmp_path / "m.gguf", "delta")) as runner:
        batch = on_target(runner, lambda target: target.model.batch)
        runner.submit(
            lambda *_: clients.append(Client(runner, request("x" * batch), cancel))
        ).result()
        assert clients[0].job.result().stats.stop_reason == "cancelled"
        assert on_target(runner, lambda target: target.cache._tail) == []
