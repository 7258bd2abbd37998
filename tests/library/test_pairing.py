import pytest
from msgspec.structs import replace

from tui.hub.starters import best_fit, suggest_draft
from tui.library import pairing
from tui.library.describe import describe
from tui.selftest import tiny, wired_mtp

GB = 1 << 30


@pytest.fixture
def model(tmp_path):
    def make(name, billions=0.1, **options):
        made = describe(tiny.write(tmp_path / f"{name}.gguf", **options))
        return replace(made, active_parameters=int(billions * 1e9), size_bytes=int(billions * GB))

    return make


@pytest.mark.parametrize(
    ("options", "compatible", "words"),
    [
        ({}, True, "Same tokenizer. A good size"),
        ({"tokens": tiny.vocabulary([f"<|pad{n}|>" for n in range(128)])}, True, "128 added"),
        ({"tokens": ["<|other|>", *tiny.vocabulary()[1:]]}, True, "1 added"),
        ({"tokens": tiny.foreign_vocabulary()}, True, "Another tokenizer"),
        ({"tokens": [*tiny.vocabulary()[:-1], "zz"]}, True, "Another tokenizer"),
        ({"tokens": tiny.vocabulary([f"w{n}" for n in range(999)])}, True, "Another tokenizer"),
        ({"metadata": {"tokenizer.ggml.model": "llama"}}, True, "Another tokenizer"),
        ({"metadata": {"tokenizer.ggml.model": "t5"}}, False, "doesn't give text back"),
        ({"family": "bert"}, False, "embedding model"),
    ],
)
def test_verdicts_follow_the_tokenizer_and_not_the_name(model, options, compatible, words):
    verdict = pairing.judge(model("Qwen-7B", 7), model("Qwen-0.1B", **options))
    assert verdict.compatible == compatible and words in verdict.reason
    assert verdict.other_tokenizer == (words == "Another tokenizer")


@pytest.mark.parametrize(("target", "good", "large"), [(7, 1, 2), (14, 3, 7), (32, 7, 14)])
def test_advice_on_size(model, target, good, large):
    briefs = [pairing.judge(model("t", target), model("d", size)).brief for size in (good, large)]
    assert briefs == ["", "unlikely to pay"]


def test_best_first_and_a_measurement_overrides_the_advice(model):
    foreign = model("foreign", 0.01, tokens=tiny.foreign_vocabulary())
    target, small, large = model("target", 7), model("small"), model("large", 4)

    def order(speedups):
        return [
            v.model for v in pairing.candidates(target, [foreign, large, target, small], speedups)
        ]

    assert order({}) == [small, foreign, large]
    assert order({large.key: 1.4}) == [large, small, foreign]
    assert order({small.key: 1.2, foreign.key: 1.5}) == [foreign, small, large]


@pytest.mark.parametrize(
    ("ram", "vram", "threads", "name"),
    [
        (24, 0, 2, "SmolLM2"),
        (7, 0, 8, "Qwen 3.5 9B"),
        (4, 8, 8, "Qwen 3.5 9B"),
        (12, 8, 8, "Gemma 4 26B"),
        (32, 8, 8, "Qwen 3.6 35B"),  # its experts stay in RAM
        (32, 24, 8, "Qwen 3.8 27B"),
    ],
)
def test_the_starter_that_suits_a_machine(ram, vram, threads, name):
    assert best_fit(ram * GB, vram * GB, threads).name.startswith(name)


def test_a_relative_is_suggested_by_vocabulary_and_else_the_general_draft(model):
    target = model("anything", 7)
    assert "SmolLM2-135M" in suggest_draft(target).sources[0]
    assert suggest_draft(model("tiny", 0.2)) is None
    qwen = replace(target, family="qwen2", vocabulary=replace(target.vocabulary, size=152064))
    assert "Qwen2.5-0.5B" in suggest_draft(qwen).sources[0]


def test_a_measured_draft_ranks_above_one_larger_than_the_target(tmp_path):
    target, small = (describe(tiny.write(tmp_path / f"{n}.gguf", quantized=True)) for n in "ab")
    large = describe(tiny.write(tmp_path / "large.gguf"))
    verdicts = pairing.candidates(target, [large, small], {small.key: 0.9})
    assert [verdict.model for verdict in verdicts] == [small, large]


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("file", {"family": "qwen35moe"}, "it is for qwen35moe models"),
        ("file", {"width": 128}, "hidden size is 128"),
        ("file", {"layout": (24,)}, "a model of 24 layers"),
        ("assistant", {"layout": (2, 1, 32, 32)}, "a KV cache of a different shape"),
    ],
)
def test_an_mtp_head_pairs_only_with_its_own_model(tmp_path, kind, change, words):
    target, head = map(describe, wired_mtp.write(tmp_path, kind))
    assert pairing.head_file_for(target, [head]) == head and not head.usable
    other = replace(head, mtp_signature=replace(head.mtp_signature, **change))
    assert words in pairing.judge(target, other).reason
    assert pairing.head_file_for(target, [other]) is None


@pytest.mark.parametrize(
    ("family", "words"),
    [("medusa", "can't run"), ("eagle3", "damaged draft head"), ("dflash", "damaged draft head")],
)
def test_other_kinds_of_head_are_recognised_and_refused(tmp_path, family, words):
    target = describe(tiny.write(tmp_path / "target.gguf"))
    verdict = pairing.judge(target, describe(tiny.write(tmp_path / "head.gguf", family=family)))
    assert not verdict.compatible and words in verdict.reason


@pytest.mark.parametrize(("billions", "tried"), [(0.4, True), (1, True), (4, False)])
def test_races_leave_out_a_large_model_with_another_tokenizer(model, billions, tried):
    target, foreign = model("t", 7), model("f", billions, tokens=tiny.foreign_vocabulary())
    assert pairing.judge(target, foreign).worth_trying == tried
    assert pairing.judge(target, model("same", billions)).worth_trying


def test_an_mtp_head_needs_its_targets_tokenizer(tmp_path, model):
    target, head = map(describe, wired_mtp.write(tmp_path, "file"))
    other = model("other", metadata={"tokenizer.ggml.model": "llama"})
    verdict = pairing.judge(target, replace(head, vocabulary=other.vocabulary))
    assert not verdict.compatible and "another tokenizer" in verdict.reason
