import contextlib
import threading
import time

import pytest
from msgspec.structs import replace

from tests.conftest import ON_GPU
from tests.support.runs import (
    as_draft,
    ask,
    asking,
    on_core,
    on_target,
    running,
    settings,
    setup_of,
    switch,
)
from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.bench import suite
from tui.bench.race import RaceConfig, race
from tui.bench.score import score
from tui.config.settings import LoadSettings, Speculation
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.probe import Exactness
from tui.engine.draft import LOOKUP, OFF
from tui.engine.events import DraftFailed, Notice, Progress
from tui.engine.foreign_model import ForeignModel
from tui.engine.jobs import CancelToken
from tui.engine.kernels import KernelChoice
from tui.engine.loader import Loader
from tui.engine.prompter import Prompter
from tui.engine.registry import Registry
from tui.engine.request import Request
from tui.library.placement import Placement
from tui.message.parts import Turn
from tui.prompt.template import Sandbox
from tui.selftest import tiny

ALWAYS = Speculation(lookup=False, draft_tokens=3)


def weights(runner):
    return on_core(runner, lambda core: setup_of(core).acceptance.weights)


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
            runner.switch_draft(small, ALWAYS).result()
        assert len(ask(runner, "hi").tokens) == 48 and runner.pairing.draft == LOOKUP


def test_cancelling_a_job_leaves_the_others_alone(home, models):
    with running(home, models["big"], ctx_size=100_000) as runner:
        begun = threading.Event()
        endless = asking(runner, "hi", listen=lambda _: begun.set(), max_tokens=-1, temperature=0)
        assert begun.wait(60)
        doomed = runner.submit(lambda _, cancel: cancel.check())
        last = asking(runner, "hi")
        doomed.cancel()
        assert not endless.future.done()
        endless.cancel()
        assert endless.result().stats.stop_reason == "cancelled" and len(last.result().tokens) == 48
        assert isinstance(doomed.future.exception(), Cancelled)


def test_a_draft_that_fails_in_the_last_round_is_replaced(home, models, monkeypatch):
    def fail(*_):
        raise DeckError("it broke")

    with running(home, models["big"], models["small"], ALWAYS) as runner:
        monkeypatch.setattr(ModelDrafter, "propose", fail)
        first, second, _ = ask(runner, "hi", max_tokens=3).text.encode()
        assert runner.pairing.draft == LOOKUP
        switch(runner, as_draft(home, "small"), ALWAYS).result()
        assert ask(runner, "hi", stop=(chr(second),)).stats.stop_reason == "stop_string"
        assert runner.pairing.draft == LOOKUP and first != second
    assert [str(e.error) for e in runner.heard if isinstance(e, DraftFailed)] == ["it broke"] * 2


@pytest.mark.parametrize("slow", ["load", "template", "draft's template", "earlier replies"])
def test_a_reply_goes_on_while_other_work_hangs(home, models, monkeypatch, slow):
    begun, hangs, may_go_on, rounds = threading.Event(), threading.Event(), threading.Event(), []

    def hanging(real):
        return lambda *arguments: (hangs.set(), may_go_on.wait(60), real(*arguments))[-1]

    def listen(event):
        begun.set()
        rounds.extend([event] if hangs.is_set() else [])
        if len(rounds) == 20:
            may_go_on.set()

    monkeypatch.setattr("tui.decoding.planning.planner._PREPARING_SECONDS", 0.01)
    with running(home, models["big"], models["foreign"], ctx_size=100_000) as runner:
        ask(runner, "hi", max_tokens=9)
        endless = asking(runner, "hi", listen=listen, max_tokens=-1, temperature=0)
        assert begun.wait(60)
        owner, name = {
            "load": (Loader, "target"),
            "template": (Sandbox, "render"),
            "draft's template": (ForeignModel, "_own_prompt"),
        }.get(slow, (None, None))
        if owner:
            monkeypatch.setattr(owner, name, hanging(getattr(owner, name)))
        if slow == "load":
            other = runner.registry.engine("other")
            job = other.load(home.catalog.find("small"), LOOKUP, settings())
        else:
            earlier = tuple if owner else hanging(tuple)
            asked = Request([Turn.of("user", "you")], settings(), earlier_replies=earlier)
            job = runner.generate(asked, lambda event: None)
        assert may_go_on.wait(30)
        job.result()
        endless.cancel()


def test_a_model_that_loads_beside_a_reply_is_calibrated_afterwards(home, models):
    with running(home, models["big"], ctx_size=100_000) as runner:
        begun, other = threading.Event(), runner.registry.engine("other")
        endless = asking(runner, "hi", listen=lambda _: begun.set(), max_tokens=-1, temperature=0)
        assert begun.wait(60)
        other.load(home.catalog.find("small"), LOOKUP, settings()).result()
        plain = ask(other, "hi")
        assert not other.pairing.calibrated and not plain.stats.drafted
        endless.cancel()
        while not other.pairing.calibrated:
            time.sleep(0.01)
        assert other.pairing.draft == LOOKUP and ask(other, "hi").tokens == plain.tokens


def test_choices_share_one_prompt_and_get_the_next_seeds(home, models, monkeypatch):
    built, build = [], Prompter.prompt
    with running(home, models["big"]) as runner:
        alone = [ask(runner, "hi", seed=seed).tokens for seed in range(1, 7)]
        monkeypatch.setattr(Prompter, "prompt", lambda *given: built.append(1) or build(*given))
        asked = Request([Turn.of("user", "hi")], settings())
        jobs = runner.start(lambda _: asked, [lambda event: None] * 6)
        assert [job.result().seed for job in jobs] == [1, 2, 3, 4, 5, 6] and len(built) == 1
        assert ON_GPU or [job.result().tokens for job in jobs] == alone


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_model_never_has_the_key_of_the_file_that_it_replaced(home, models, monkeypatch, when):
    def swap():
        tiny.write(models["big"], quantized=True, context=4096, noise=0.5)

    listed, load = home.catalog.find("big"), Loader._load
    with contextlib.closing(Registry(home.paths, print, current=home.catalog.current)) as registry:
        if when == "meanwhile":
            with monkeypatch.context() as patch, pytest.raises(DeckError, match="changed while"):
                patch.setattr(Loader, "_load", lambda *given: swap() or load(*given))
                registry.main.load(listed, OFF, settings()).result()
        else:
            swap()
        registry.main.load(listed, OFF, settings()).result()
        assert registry.main.pairing.target.key == home.catalog.find("big").key != listed.key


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
        losslessness = target.losslessness
        losslessness.probed = Exactness(measured)
        target.use(Speculation(exact=exact, draft_tokens=40))
        assert (max(losslessness.widths), losslessness.is_promised) == (widest, shown)
        assert bool(losslessness.why_plain) == (widest == 1)

    with running(home, models["big"], LOOKUP) as runner:
        on_target(runner, check)


def test_a_race_learns_nothing_from_a_prompt_that_it_repeats(home, models):
    with running(home, models["big"], LOOKUP, ALWAYS) as runner:
        drafts = [OFF, LOOKUP, as_draft(home, "small")]
        chosen = replace(settings(), speculation=ALWAYS)
        config = RaceConfig([suite.Case("w", (Turn.of("user", "hi"),))], drafts, chosen, 3)
        timings = runner.race(lambda trials: list(race(trials, config))).result()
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
            runner.load(model, OFF, settings()).result()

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
    handle = loader._load(home.catalog.find("big"), Card, place, LoadSettings(), CancelToken())
    said = [event.text for event in heard if isinstance(event, Notice)]
    assert handle.placed.where == "18 layers on CUDA0, 15 layers on CPU"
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
