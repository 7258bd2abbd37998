"""Exact widths are probed only where they aren't certain, and never at a message's expense."""

import threading

import pytest

from tests.support.runs import ask, asking, on_target, running
from tui.base.errors import OutOfMemory
from tui.config.settings import Speculation
from tui.decoding import probe
from tui.engine.draft import LOOKUP
from tui.engine.events import Failed
from tui.engine.measurements import Measurements
from tui.native import kernel_library
from tui.native.model import NativeModel

ALWAYS = Speculation(lookup=False, draft_tokens=3)


@pytest.fixture
def slow_probe(monkeypatch):
    monkeypatch.setattr(probe, "expected_seconds", lambda _: 60)


@pytest.mark.cpu
def test_our_kernels_need_a_few_passes_and_no_probe(home, models, monkeypatch, usable_kernels):
    decode, widths = NativeModel.decode_batch, []

    def counted(model, passes):
        widths.append(len(passes[0][1]))
        return decode(model, passes)

    monkeypatch.setattr(NativeModel, "decode_batch", counted)
    with running(home, models["big"], LOOKUP) as runner:
        assert on_target(runner, lambda target: target.losslessness.exactness.widths) == tuple(
            range(1, 33)
        )
        assert len(widths) <= 13 and sum(widths) < 100


@pytest.mark.cpu
def test_a_first_reply_speculates_and_says_that_it_may_round_differently(cli, models, slow_probe):
    flags = ("ask", "-m", "big", "-md", "small", "--kernels", "stock", "--draft-tokens", 3)
    first, second = (cli(*flags, "-n", 20, "-s", 1, "--json", "hi").json for _ in range(2))
    assert first["accepted"] and not first["exact"] and not first["warnings"]
    assert second["accepted"] and second["exact"]


def test_only_exact_waits_for_the_probe(cli, models, slow_probe):
    flags = ("ask", "-m", "big", "-md", "small", "--kernels", "stock", "--draft-tokens", 3)
    first = cli(*flags, "--exact", "-n", 20, "--json", "hi").json
    assert first["accepted"] and first["exact"] and not first["warnings"]


def test_a_chat_that_began_before_the_probe_is_lossless_once_its_widths_are(
    home, models, slow_probe
):
    with running(home, models["big"], models["small"], ALWAYS, kernels="stock") as runner:
        first = ask(runner, "hi")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(probe.Probe, "run", lambda *_: probe.Exactness((1, 2, 3, 4)))
            runner.probe().result()
        assert not first.stats.exact and ask(runner, "hi", first.text, "more").stats.exact


def test_any_width_may_be_used_unprobed_if_the_user_says_so(home, models, slow_probe):
    anyhow = Speculation(draft_tokens=3, exact=False)
    with running(home, models["big"], models["small"], anyhow, kernels="stock") as runner:
        stats = ask(runner, "hi").stats
        assert stats.drafted and not stats.exact
        assert on_target(runner, lambda target: target.losslessness.needs_probe)


def test_an_idle_probe_gives_way_to_a_message_and_spares_the_chats_cache(
    home, models, monkeypatch, slow_probe
):
    decode, passes = NativeModel.decode_batch, []
    midway, asked, done = (threading.Event() for _ in range(3))

    def watched(model, *arguments):
        passes.append("probe" if model.n_ctx == probe.N_CTX else "other")
        if passes.count("probe") == 20 and not midway.is_set():
            midway.set()
            assert asked.wait(60)
        return decode(model, *arguments)

    finish = Measurements.close
    monkeypatch.setattr(NativeModel, "decode_batch", watched)
    monkeypatch.setattr(Measurements, "close", lambda target: (finish(target), done.set()))
    with running(
        home, models["big"], models["small"], ALWAYS, probe_when_idle=True, kernels="stock"
    ) as runner:
        assert midway.wait(60)
        runner.submit(lambda *_: passes.append("job"))
        job = asking(runner, "hi")
        asked.set()
        first = job.result()
        assert passes[: passes.index("job")].count("probe") == 20 and first.stats.drafted
        assert done.wait(60)
        again = ask(runner, "hi")
        assert again.tokens == first.tokens and again.stats.accepted
        assert again.stats.prompt_evaluated == 0 and not runner.pairing.why_plain


@pytest.mark.cpu
def test_with_no_room_for_a_second_cache_the_probe_uses_the_first(
    home, models, monkeypatch, slow_probe
):
    def twin(*_):
        raise OutOfMemory("no room")

    monkeypatch.setattr(NativeModel, "with_new_context", twin)
    with running(home, models["big"], models["small"], ALWAYS, kernels="stock") as runner:
        plain = ask(runner, "hi")
        runner.probe().result()
        drafted = ask(runner, "hi")
    assert drafted.tokens == plain.tokens and drafted.stats.accepted and drafted.stats.exact


def test_a_job_that_arrives_does_not_cancel_a_probe_that_was_asked_for(home, models, slow_probe):
    with running(home, models["big"], LOOKUP, kernels="stock") as runner:

        def probe_among_jobs(core, cancel):
            core.measurements.probe(cancel, lambda _: runner.submit(lambda *_: None), None)
            return core.target.losslessness.probed

        assert runner.submit(probe_among_jobs).result()


def test_an_idle_probe_that_fails_is_reported_once(home, models, monkeypatch, slow_probe):
    tried = threading.Event()
    monkeypatch.setattr(probe.Probe, "run", lambda *_: tried.set() or 1 / 0)
    with running(home, models["big"], LOOKUP, probe_when_idle=True, kernels="stock") as runner:
        assert tried.wait(60) and ask(runner, "hi").text and ask(runner, "again").text
    (failed,) = (event for event in runner.heard if isinstance(event, Failed))
    assert isinstance(failed.error, ZeroDivisionError)


def test_bench_probes_first_and_gives_no_warning(cli, models, slow_probe):
    flags = ("-m", "big", "--kernels", "stock", "--workload", "json", "-n", 4, "--json")
    assert not cli("bench", *flags).json["warnings"]


@pytest.mark.cpu
def test_an_operation_that_is_not_invariant_ends_the_claim_to_be_lossless(
    home, models, monkeypatch, usable_kernels
):
    def listen(event):
        if getattr(event, "stats", None) and event.stats.tokens > 5:
            monkeypatch.setattr(kernel_library, "uncovered", lambda: "SSM_SCAN")

    with running(home, models["big"], models["small"], ALWAYS) as runner:
        assert ask(runner, "hi").stats.exact
        stats = ask(runner, "hi", listen=listen).stats
        assert not stats.exact and not runner.pairing.exact
        runner.probe().result()
        assert ask(runner, "hello").stats.drafted and runner.pairing.exact
