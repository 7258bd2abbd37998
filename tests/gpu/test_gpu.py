"""What only a GPU backend can show. `make test-gpu` runs these beside the engine's own tests."""

import pytest

from tests.support.runs import ask, on_target, running, switch
from tui.config.settings import Speculation
from tui.engine import losslessness
from tui.engine.draft import LOOKUP, OFF
from tui.native import offload_timing
from tui.selftest import tiny

pytestmark = pytest.mark.gpu
EXACT = Speculation(draft_tokens=7, exact=True)


def test_a_model_that_fits_is_offloaded_whole(home, models):
    with running(home, models["big"], models["small"]) as runner:
        loaded = runner.pairing.in_memory
        assert all(model.devices and model.where.startswith("all on") for model in loaded)
        assert "CPU" not in loaded[0].where and ask(runner, "hi").stats.tokens == 48


def test_with_exact_a_draft_is_used_and_twenty_seeded_replies_equal_plain_decodings(home, models):
    def replies():
        on_target(runner, lambda target: target.cache.clear())
        # Their lengths lie around 256 tokens, where attention gets more cells.
        return [ask(runner, "word " * (40 + seed // 3), seed=seed) for seed in range(20)]

    with running(home, models["big"], models["small"], EXACT) as runner:
        assert runner.pairing.exact and not runner.pairing.why_plain
        drafted = replies()
        switch(runner, OFF, EXACT).result()
        plain = replies()
    assert [reply.tokens for reply in drafted] == [reply.tokens for reply in plain]
    assert all(reply.stats.accepted and reply.stats.exact for reply in drafted)


@pytest.mark.parametrize(("upload", "kernels"), [(1e6, "own"), (0, "stock")])
def test_with_experts_in_ram_the_faster_kernels_are_measured_once_and_reported(
    home, cli, monkeypatch, upload, kernels
):
    costs = [offload_timing.Costs(1, 1, 1, upload, 0)]
    monkeypatch.setattr(offload_timing, "measure", lambda *_: costs[0])
    tiny.write(home.paths.models / "mixture.gguf", "experts", quantized=True)
    assert cli("doctor", "--json").json["kernels_beside_gpu"] == kernels
    for _ in range(2):
        reply = cli("ask", "-m", "mixture", "--cpu-moe", "-n", 4, "--json", "hi").json
        assert reply["kernels"] == kernels
        costs.clear()


def test_both_ways_can_be_timed():
    from tui.native import devices

    gpu = next(device for device in devices.local() if device.kind != "cpu")
    assert min(offload_timing.measure(gpu, 8, threads=1)) > 0


@pytest.mark.parametrize("kind", ["dense", "sliding", "delta", "experts"])
def test_with_no_limit_on_the_cost_default_flags_give_one_text_for_every_draft(
    home, monkeypatch, kind
):
    monkeypatch.setattr(losslessness, "LOSSLESS_COST", 1)
    options = {"quantized": kind in ("dense", "experts")}
    target = tiny.write(home.paths.models / "target.gguf", kind, **options)
    near = tiny.write(home.paths.models / "near.gguf", kind, noise=0.05, **options)
    found = []
    for draft in (OFF, LOOKUP, near):
        with running(home, target, draft) as runner:
            replies = [ask(runner, "ab " * 5 * seed, seed=seed) for seed in (1, 2)]
            found.append([reply.tokens for reply in replies])
            assert all(reply.stats.exact for reply in replies)
    assert found[0] == found[1] == found[2]
