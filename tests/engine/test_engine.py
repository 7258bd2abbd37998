import threading

import pytest
from msgspec.structs import replace

from tests.support.runs import as_draft, ask, asking, on_target, running, settings, switch
from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.bench import suite
from tui.bench.race import RaceConfig, race
from tui.bench.score import score
from tui.config.settings import Load, Speculation
from tui.engine.draft import LOOKUP, OFF
from tui.engine.events import Notice, Progress
from tui.engine.jobs import CancelToken
from tui.engine.kernels import KernelChoice
from tui.engine.loading import Loader
from tui.library.placement import Placement
from tui.message.parts import Turn
from tui.selftest import tiny

ALWAYS = Speculation(lookup=False, draft_tokens=3)


def weights(runner):
    return runner.submit(
        lambda engine, _: engine.speculator.setup(engine.target.slots[0]).acceptance.weights
    ).result()


def test_a_draft_takes_over_in_mid_reply_without_a_reload(home, models):
    with running(home, models["big"], LOOKUP, ALWAYS) as runner:
        switch(runner, OFF, ALWAYS)
        plain, loaded, small = (
            ask(runner, "hi").tokens,
            runner.pairing.target,
            as_draft(home, "small"),
        )

        def listen(event):
            if getattr(event, "stats", None) and event.stats.tokens == 10:
                switch(runner, small, ALWAYS)

        reply = ask(runner, "hi", listen=listen)
        assert reply.tokens == plain and reply.stats.by_source["draft"][1] > 0
        assert runner.pairing.draft == small and runner.pairing.target is loaded


def test_a_draft_that_fails_to_load_raises_and_the_last_one_stays(home, models):
    with running(home, models["big"], LOOKUP) as runner:
        small = as_draft(home, "small")
        models["small"].unlink()
        with pytest.raises(DeckError, match="can't load small"):
            switch(runner, small, ALWAYS)
        assert len(ask(runner, "hi").tokens) == 48 and runner.pairing.draft == LOOKUP


def test_cancelling_a_job_leaves_the_others_alone(home, models):
    with running(home, models["big"], ctx_size=100_000) as runner:
        begun = threading.Event()
        endless = asking(runner, "hi", listen=lambda _: begun.set(), max_tokens=-1, temperature=0)
        doomed = runner.submit(lambda _, cancel: cancel.check())
        last = asking(runner, "hi")
        doomed.cancel()
        assert begun.wait(60) and not endless.future.done()
        endless.cancel()
        assert endless.result().stats.stop_reason == "cancelled" and len(last.result().tokens) == 48
        assert isinstance(doomed.future.exception(), Cancelled)


def test_a_draft_that_was_loaded_for_the_last_target_is_not_taken(home, models):
    with running(home, models["big"], LOOKUP) as runner:
        gate, small = threading.Event(), home.catalog.find("small")
        runner.submit(lambda engine, c: (gate.wait(), engine.load(small, OFF, settings(), c)))
        runner.preload(small).result()
        gate.set()
        assert ask(runner, "hi").text and not runner.pairing.drafts


@pytest.mark.parametrize(("budget", "kept"), [(2048, 1), (0, 0)])
def test_idle_drafts_stay_loaded_within_the_budget(home, models, budget, kept):
    with running(home, models["big"], models["small"], draft_memory_mb=budget) as runner:
        switch(runner, LOOKUP, ALWAYS)
        ask(runner, "hi")
        assert len(runner.pairing.drafts) == kept


def test_calibration_is_kept_for_the_same_conditions_only(home, models):
    def calibrates(threads):
        with running(home, models["big"], LOOKUP, threads=threads) as runner:
            return any(isinstance(e, Progress) and "Calibrating" in e.what for e in runner.heard)

    assert [calibrates(threads) for threads in (1, 1, 2)] == [True, False, True]


def test_acceptance_is_remembered_for_the_pair(home, models):
    with running(home, models["big"], models["small"], ALWAYS) as runner:
        ask(runner, "hi")
        learned = dict(weights(runner))
    with running(home, models["big"], models["small"], ALWAYS) as runner:
        assert len(learned) > 3 and weights(runner) == learned


@pytest.mark.parametrize(
    ("measured", "exact", "widest", "shown"),
    [
        ((1, 2, 3), None, 3, True),
        ((1, 2, 3), False, 32, False),
        ((1,), None, 32, False),
        ((1,), True, 1, True),
    ],
)
def test_which_widths_are_used(home, models, measured, exact, widest, shown):
    def check(target):
        speculation = Speculation(exact=exact, draft_tokens=40)
        target.calibration = replace(target.calibration, exact=measured, padded_width=None)
        target.decoder.exact_widths = measured
        assert (max(target.widths(speculation)), target.is_exact(speculation)) == (widest, shown)
        assert bool(target.why_plain(speculation)) == (widest == 1)

    with running(home, models["big"], LOOKUP) as runner:
        on_target(runner, check)


def test_a_race_learns_nothing_from_a_prompt_that_it_repeats(home, models):
    with running(home, models["big"], LOOKUP, ALWAYS) as runner:
        drafts = [OFF, LOOKUP, as_draft(home, "small")]
        chosen = replace(settings(), speculation=ALWAYS)
        config = RaceConfig([suite.Case("w", (Turn.of("user", "hi"),))], drafts, chosen, 3)
        timings = runner.submit(lambda engine, cancel: list(race(engine, config, cancel))).result()
    assert [timing.draft for timing in timings[::3]] == drafts
    for draft in drafts:
        own = {
            (timing.stats.accepted, timing.stats.prompt_evaluated)
            for timing in timings
            if timing.draft == draft
        }
        assert len(own) == 1 and score(timings, draft).same_text


def test_a_failed_load_leaves_the_runner_usable(home, models, tmp_path):
    hollow = tiny.write(tmp_path / "hollow.gguf", metadata={"llama.block_count": 3})
    with running(home, models["big"]) as runner:

        def load(name):
            model = home.catalog.find(str(name))
            runner.submit(lambda engine, c: engine.load(model, OFF, settings(), c)).result()

        with pytest.raises(DeckError, match=r"hollow\.gguf can't be loaded .*: tensor 'blk\.2"):
            load(hollow)
        load("small")
        assert ask(runner, "hi").text


def test_a_failed_allocation_is_retried_with_less_on_the_gpu(home, models):
    class Card:
        buffers = {("CUDA0", "weights"): 5}
        kernels = KernelChoice(home.paths.kernel_speeds)

        def __init__(self, path, options, progress):
            self.gpu_layers, self.own_kernels = options.gpu_layers, options.own_kernels
            if options.gpu_layers > 20:
                raise OutOfMemory("cudaMalloc failed")

        def device_of_buffer(name):
            return name

        def first_gpu(placement):
            return None

        def handle(name):
            return 1

    def place(failed):
        return Placement(
            64, 33, {"CUDA0": failed.offloaded * 3 // 4 if failed else 33}, on_gpu=True
        )

    heard = []
    loader = Loader(Card, heard.append)
    resident = loader._load(home.catalog.find("big"), Card, place, Load(), CancelToken())
    said = [event.text for event in heard if isinstance(event, Notice)]
    assert resident.loaded.where == "18 layers on CUDA0, 15 layers on CPU"
    assert len(said) == 2 and "didn't fit on the GPU" in said[0]


def test_a_target_can_draft_for_itself_after_a_run_on_lookup(home, models):
    for draft in (LOOKUP, models["big"]):
        with running(home, models["big"], draft, ALWAYS) as runner:
            stats = ask(runner, "hi").stats
    assert stats.accepted == stats.drafted > 0


def test_a_losing_streak_does_not_bench_a_good_draft_in_the_next_run(home, models):
    with running(home, models["big"], models["big"]) as runner:
        weights(runner)["draft"] = -3
        runner.submit(lambda engine, _: engine.speculator.save()).result()
    with running(home, models["big"], models["big"]) as runner:
        assert weights(runner)["draft"] == -0.5


def test_a_job_that_comes_after_the_close_ends_at_once(home, models):
    with running(home, models["big"]) as runner:
        pass
    assert isinstance(asking(runner, "hi").future.exception(timeout=0), Cancelled)
