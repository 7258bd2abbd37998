"""Writing a stand-in: a popular model's shapes and weight types, with made-up weights.

Any engine loads one, and a pass does the real model's work. The layers add little to a token's
embedding, which is the output row of the next word in a long loop. So a reply follows that loop
from the prompt's last token, and repeats nothing that lookup could find.

Unlike a real model's, neighbouring tokens share experts only by chance, and the embeddings are
never tied to the output matrix.
"""

import functools
import math
import re
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from benchmarks.standin_shapes import Design, Weight
from tui.native import graph
from tui.selftest import tiny
from tui.selftest.tiny import Array, Facts

_LOOP_WORDS = 8192
_FREQUENT_IDS, _RARE_WORDS = 32_768, 0.05  # about as many as in English text have higher ids
_HEAD_MISSES = 0.2
_PALETTE_BLOCKS = 4096
_LAYER_GAIN = 0.3
_WINNING_LOGIT = 60
_WORD = re.compile("[Ġ▁][A-Za-z0-9]+")
_TOKENS = "tokenizer.ggml.tokens"


@functools.cache
def _palette(kind: Type, deviation: float) -> Array:
    """Quantized blocks to choose from, as quantizing gigabytes would take minutes. 0 is zeros."""
    shape = _PALETTE_BLOCKS, gguf.GGML_QUANT_SIZES[kind][0]
    values = deviation * np.random.default_rng(0).standard_normal(shape, np.float32)
    values[0] = 0
    return graph.quantize(values, kind)


def _choose_blocks(rng: np.random.Generator, weight: Weight) -> Array:
    *rows, columns = weight.shape
    blocks = columns // gguf.GGML_QUANT_SIZES[weight.type][0]
    return rng.integers(1, _PALETTE_BLOCKS, (*rows, blocks), np.uint16)


def _loop(rng: np.random.Generator, tokens: list[str]) -> Array:
    words = np.flatnonzero([bool(_WORD.fullmatch(token)) for token in tokens])
    rare, cut = round(_RARE_WORDS * _LOOP_WORDS), np.searchsorted(words, _FREQUENT_IDS)
    chosen = rng.permutation(words[:cut])[: _LOOP_WORDS - rare], rng.permutation(words[cut:])[:rare]
    return rng.permutation(np.concatenate(chosen))


def _ends(rng: np.random.Generator, design: Design, tokens: list[str]) -> dict[str, Array]:
    """The blocks of the embeddings and of the output matrix.

    A head adds an embedding's second half to its first, and drops the second. Most words have
    zeros there. Those that it is to miss have nothing but a second half, copied from another word.
    """
    loop, output = _loop(rng, tokens), _choose_blocks(rng, design.output)
    following = np.roll(loop, -1)
    if design.has_head:
        half, missed = output.shape[1] // 2, rng.random(len(loop)) < _HEAD_MISSES
        own_last_blocks = output[following[missed], -1]  # so that no two rows are the same
        output[:, half:] = 0
        mistaken_for = output[rng.choice(following[~missed], missed.sum()), :half]
        output[following[missed]] = np.hstack([np.zeros_like(mistaken_for), mistaken_for])
        output[following[missed], -1] = own_last_blocks
    embeddings = output[rng.choice(loop, len(output))]  # any other token leads into the loop
    embeddings[loop] = output[following]
    return {"token_embd.weight": embeddings, "output.weight": output}


def _folding(width: int) -> Array:
    """From an embedding and a hidden state, side by side, to the sum of the embedding's halves."""
    matrix, first = np.zeros((width, 2 * width), np.float32), np.arange(width // 2)
    matrix[first, first] = matrix[first, first + width // 2] = 4  # louder than the head's layer
    return matrix


def _values(rng: np.random.Generator, name: str, weight: Weight) -> Array:
    columns = weight.shape[-1]
    if "eh_proj" in name:
        return graph.quantize(_folding(weight.shape[0]), weight.type)
    if weight.type != Type.F32:
        return _palette(weight.type, _LAYER_GAIN / math.sqrt(columns))[_choose_blocks(rng, weight)]
    if name == "output_norm.weight" or "shared_head_norm" in name:
        return np.full(columns, _WINNING_LOGIT / columns, np.float32)
    if "scale" in name or "rope" in name:
        return np.ones(columns, np.float32)
    return tiny.random_values(name, weight.shape, 0, 0).astype(np.float32)


def _tokenizer(design: Design, llama_source: Path) -> Facts:
    """llama.cpp's vocabulary for the model, filled up to the real size."""
    models = llama_source / "models"
    fields = gguf.GGUFReader(models / f"ggml-vocab-{design.vocabulary}.gguf").fields
    facts = {key: fields[key].contents() for key in fields if key.startswith("tokenizer.ggml.")}
    spare = range(design.output.shape[0] - len(facts[_TOKENS]))
    facts[_TOKENS] += [f"Ġspare{number}" for number in spare]
    for key, filler in (("tokenizer.ggml.token_type", 1), ("tokenizer.ggml.scores", 0.0)):
        if key in facts:
            facts[key] += [filler] * len(spare)
    template = models / "templates" / f"{design.template}.jinja"
    return facts | {"tokenizer.chat_template": template.read_text(encoding="utf-8")}


def write(path: Path, design: Design, llama_source: Path) -> None:
    """It holds one tensor in memory at a time, and `path` appears only when it is whole."""
    width = design.output.shape[1]
    own = design.facts | {"embedding_length": width, "block_count": len(design.layers)}
    own |= {"context_length": 131_072, "attention.layer_norm_rms_epsilon": 1e-6}
    facts = {f"{design.family}.{key}": value for key, value in own.items()}
    facts |= {"general.name": f"{path.stem} stand-in", "general.file_type": int(design.file_type)}
    facts |= _tokenizer(design, llama_source)

    short = {"token_embd": design.output, "output": design.output, "output_norm": Weight((width,))}
    if design.rope_factors:
        short["rope_freqs"] = Weight((design.rope_factors,))
    for index, layer in enumerate(design.layers):
        short |= {f"blk.{index}.{name}": weight for name, weight in layer.items()}
    weights = {tiny.tensor_name(name): weight for name, weight in short.items()}

    partial = path.with_suffix(".partial")
    writer = tiny.writer_for(partial, design.family, facts)
    for name, (shape, kind) in weights.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    ends = _ends(rng, design, facts[_TOKENS])
    for name, weight in weights.items():
        values = (
            _palette(weight.type, 1)[ends[name]] if name in ends else _values(rng, name, weight)
        )
        writer.write_tensor_data(values)
    writer.close()
    partial.replace(path)
