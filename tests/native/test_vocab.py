"""Text that would crash llama.cpp's tokenizer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.vocabs import opened, write_sentencepiece
from tui.base.errors import UsageError
from tui.native.vocab import _safe_pieces
from tui.selftest import tiny

PROSE = "".join(random.Random(0).choices(["the ", "inner, ", "x=1\n", "  ", "é.\n\n"], k=9000))


@pytest.mark.parametrize("pre", ["default", "gpt-4o", "tekken", "exaone-moe", "deepseek-v3"])
def test_no_run_overflows_the_stack(tmp_path, pre):
    path = tiny.write(tmp_path / "v.gguf", metadata={"tokenizer.ggml.pre": pre}, weights=False)
    with opened(path) as vocab:
        for unit in ("=", "a", " ", "\n", "\n/", "=\x1c", "a "):
            text = "=" + unit * 40_000
            assert b"".join(map(vocab.pieces.__getitem__, vocab.encode(text))) == text.encode()


def test_ordinary_text_is_not_cut_and_words_stay_whole():
    for text in (PROSE, '{"a":1}\n' * 2000, "合計。\n" * 2000):
        assert list(_safe_pieces(text)) == [text]
    first, *others = _safe_pieces("word " * 2000)
    assert others and first.endswith("word") and all(p.startswith(" word") for p in others)


@pytest.mark.parametrize("pre", ["default", "smollm", "qwen2", "gpt-4o", "superbpe"])
def test_threads_that_share_a_long_text_change_no_token(tmp_path, monkeypatch, pre):
    monkeypatch.setattr("tui.native.vocab._THREADS", 8)
    path = tiny.write(tmp_path / "v.gguf", metadata={"tokenizer.ggml.pre": pre}, weights=False)
    with opened(path) as vocab:
        assert len(list(vocab._shares(PROSE))) > 4
        assert vocab.encode(PROSE) == vocab._encode(PROSE)


def test_a_text_is_not_shared_where_a_token_spans_two_words(tmp_path, monkeypatch):
    monkeypatch.setattr("tui.native.vocab._THREADS", 8)
    facts = {
        "tokenizer.ggml.pre": "superbpe",
        "tokenizer.ggml.tokens": tiny.vocabulary(["aĠ"]),
        "tokenizer.ggml.token_type": [1] * len(tiny.vocabulary(["aĠ"])),
        "tokenizer.ggml.merges": ["a Ġ"],
    }
    text = "a a a a a a. " * 2000
    with opened(tiny.write(tmp_path / "v.gguf", metadata=facts, weights=False)) as vocab:
        assert len(vocab.encode("a a")) == 2
        assert vocab.encode(text) == vocab._encode(text)


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("eos", [False, True])
def test_a_whole_text_is_enclosed_as_by_llama_cpp(tmp_path, bos, eos):
    facts = {"tokenizer.ggml.add_bos_token": bos, "tokenizer.ggml.add_eos_token": eos}
    with opened(tiny.write(tmp_path / "v.gguf", metadata=facts, weights=False)) as vocab:
        tokens = vocab.encode_enclosed("the end")
        assert tokens == vocab._encode("the end", add_special=True)
        assert len(tokens) == len(vocab.encode("the end")) + bos + eos


def test_a_character_with_no_token_is_refused(tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "<0x0A>"]
    facts = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": [0.0] * 6,
        "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 6],
    }
    with opened(tiny.write(tmp_path / "v.gguf", tokens=tokens, metadata=facts, weights=False)) as v:
        assert v.encode("a a\n") == [3, 4, 3, 4, 5]
        with pytest.raises(UsageError, match="00E9"):
            v.encode("aé")
    with opened(write_sentencepiece(tmp_path / "bytes.gguf", ["▁"])) as vocab:
        assert len(vocab.encode("é")) == 3


def test_threads_may_share_a_vocabulary(tmp_path):
    texts = [PROSE[start : start + 2000] for start in range(0, 20_000, 500)]
    with opened(tiny.write(tmp_path / "v.gguf", weights=False)) as vocab:

        def there_and_back(text):
            return b"".join(map(vocab.piece, vocab.encode(text))).decode()

        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(there_and_back, texts)) == texts
