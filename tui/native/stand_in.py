"""A stand-in for a target, in the dry run of a head that borrows the target's tensors."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tui.native.context import Context
from tui.native.weights import Options, Weights

_INNER = 32  # the size of the one attention head, and of the feed-forward layer


def _write(path: Path, width: int, n_vocab: int) -> None:
    """A one-layer Llama with tied embeddings. The weights are a hole in a sparse file."""
    from gguf import GGUFWriter

    writer = GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(n_vocab)
    writer.add_context_length(_INNER)
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(1)
    writer.add_key_length(_INNER)
    writer.add_value_length(_INNER)
    writer.add_layer_norm_rms_eps(1e-5)
    layer: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"), (_INNER, width)),
        **dict.fromkeys(("attn_output", "ffn_down"), (width, _INNER)),
    }
    shapes = {"token_embd": (n_vocab, width), "output_norm": (width,)}
    total = 0
    for name, shape in (shapes | {f"blk.0.{name}": s for name, s in layer.items()}).items():
        dtype = np.dtype(np.float16 if len(shape) > 1 else np.float32)
        size = int(np.prod(shape)) * dtype.itemsize
        writer.add_tensor_info(f"{name}.weight", shape, dtype, size)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + writer.data_alignment + total)


@contextlib.contextmanager
def stand_in(width: int, n_vocab: int) -> Iterator[Context]:
    """The context of a model with this hidden size and vocabulary size. Nothing is allocated."""
    options = Options(_INNER, 1, mmap=False, dry=True)
    # The file is deleted before the head's dry run, which may abort the process.
    with tempfile.TemporaryDirectory() as folder:
        _write(path := Path(folder) / "stand-in.gguf", width, n_vocab)
        weights = Weights(path, options, lambda _: True)
    with contextlib.closing(weights), contextlib.closing(Context(weights, options)) as context:
        yield context
