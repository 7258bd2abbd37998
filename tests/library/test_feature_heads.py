"""Recognising EAGLE-3, DFlash and DSpark heads, and pairing them with targets."""

import numpy as np
import pytest
from msgspec.structs import replace

from tui.config.settings import LoadSettings
from tui.engine.draft import LOOKUP
from tui.library import catalog, feature_heads, pairing, placement
from tui.library.describe import describe
from tui.library.devices import Device
from tui.library.header import Header
from tui.library.info import FeatureHead
from tui.selftest import tiny, wired_features, wired_mtp
from tui.selftest.wired_features import write_head, write_target


@pytest.mark.parametrize(
    ("kind", "label", "guesses"),
    [
        ("eagle3", "an EAGLE-3 head", 0),
        ("dflash", "a DFlash head", 3),
        ("dflash2", "a DFlash2 head", 3),
        ("dspark", "a DSpark head", 3),
        ("dspark-bonus", "a DSpark head", 3),
    ],
)
def test_a_head_is_named_and_pairs_with_its_target(tmp_path, kind, label, guesses):
    target, head = map(describe, wired_features.write(tmp_path, kind))
    assert head.is_head and not head.usable and label in head.problem
    assert head.feature_head.block - head.feature_head.first_guess == guesses
    assert pairing.judge(target, head).reason == f"A{label[1:]} that fits this target."


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("dflash", {"tensors": {"selector_hidden.weight": np.ones((4, 4))}}, "selector metadata"),
        ("dflash2", {"metadata": {"dflash.selector_top_k": 9999}}, "more candidates than tokens"),
        ("dflash", {"metadata": {"lilicorr.hidden_size": 8}}, "a LiliCorr head"),
        ("dflash", {"metadata": {"dflash.target_layers": [1, -2, 3]}}, "list of target layers"),
        ("dflash", {"metadata": {"dflash.block_size": 1}}, "no room for a guess"),
        ("dspark", {"metadata": {"tokenizer.ggml.mask_token_id": 9999}}, "no mask token"),
        ("eagle3", {"metadata": {"eagle3.target_layers": [1, 2]}}, "three layers"),
        ("eagle3", {"metadata": {"eagle3.target_hidden_size": 32}}, "of another size"),
        ("eagle3", {"metadata": {"eagle3.feed_forward_length": 96}}, "wrong shape"),
        ("eagle3-own", {"tensors": {"d2t": np.arange(35) + 250}}, "tokens that don't exist"),
    ],
)
def test_a_head_that_cannot_run_is_refused_with_the_reason(tmp_path, kind, change, words):
    head = describe(write_head(tmp_path / "head.gguf", kind, **change))
    assert not head.can_draft and words in head.problem


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"width": 128}, "a hidden size of 128, and the target's is 64"),
        ({"layers": (1, 2, 9)}, "reads layer 9, and the target has only 4"),
        ({"layers": (1, 2, 4)}, "the last layer's output, and exposing that could change"),
    ],
)
def test_a_head_for_another_model_is_refused_with_the_reason(tmp_path, change, words):
    target, head = map(describe, wired_features.write(tmp_path, "dflash"))
    other = replace(head, feature_head=replace(head.feature_head, **change))
    verdict = pairing.judge(target, other)
    assert not verdict.compatible and words in verdict.reason
    assert pairing.head_file_for(target, [other]) is None


@pytest.mark.parametrize("tokens", [tiny.vocabulary(["<pad>"]), tiny.foreign_vocabulary()])
def test_a_head_needs_the_targets_very_vocabulary(tmp_path, tokens):
    target = describe(tiny.write(tmp_path / "target.gguf", tokens=tokens))
    metadata = {"eagle3.target_layers": [0, 1, 1]}
    head = describe(write_head(tmp_path / "head.gguf", "eagle3", metadata=metadata))
    verdict = pairing.judge(target, head)
    assert not verdict.compatible and "token" in verdict.reason


def test_only_dflash_reads_the_last_output_of_a_target_that_always_computes_it(tmp_path):
    target = describe(wired_mtp.write(tmp_path, "chain")[0])
    for kind, fits in (("dflash", True), ("eagle3", False)):
        metadata = {f"{kind}.target_layers": [0, 1, 2]}
        head = describe(write_head(tmp_path / f"{kind}.gguf", kind, metadata=metadata))
        assert pairing.judge(target, head).compatible == fits


def test_gemmas_layers_with_a_shared_kv_cache_are_not_exposed():
    header = Header({"gemma4.block_count": 42, "gemma4.attention.shared_kv_layers": 18})
    assert feature_heads.read_layer_inputs(header, "gemma4").lossless == 24


def test_the_features_that_are_kept_have_a_size_limit():
    usual, wide = FeatureHead("eagle3", (2, 16, 29), 4096), FeatureHead("dflash", (1,) * 8, 8192)
    assert feature_heads.kept_rows(usual) == 2048
    assert feature_heads.kept_rows(wide) * wide.feature_width * 4 == 256 << 20


def test_a_head_beside_its_target_is_the_default_and_no_other_file_is_read(
    home, models, tmp_path, monkeypatch
):
    target = describe(write_target(tmp_path / "apart" / "otter.gguf"))
    write_head(home.paths.models / "eagle3-otter.gguf", "eagle3")
    described = []
    monkeypatch.setattr(catalog, "describe", lambda p: described.append(p.name) or describe(p))
    assert home.default_draft(target) == LOOKUP
    for kind in ("eagle3", "dflash"):  # the better kind comes later
        head = write_head(tmp_path / "apart" / f"Otter-{kind}.gguf", kind)
        assert home.default_draft(target).model.path == str(head)
    assert set(described) == {"eagle3-otter.gguf", "Otter-eagle3.gguf", "Otter-dflash.gguf"}


def test_a_head_is_placed_on_the_gpu_with_a_kv_cache_for_the_whole_context(tmp_path):
    target, head = map(describe, wired_features.write(tmp_path, "dflash"))
    plan = placement.plan(
        target,
        head,
        [Device("CUDA0", "gpu", 8 << 30, 8 << 30)],
        1 << 34,
        LoadSettings(ctx_size=16384),
    )
    assert plan.draft.n_ctx == 16384 and plan.draft.offloaded == plan.draft.total_layers == 4
    kv_cache = 3 * 2 * tiny.HEAD * 2 * 16384
    assert sum(plan.draft.device_bytes.values()) > kv_cache + head.shape.output_bytes > kv_cache
