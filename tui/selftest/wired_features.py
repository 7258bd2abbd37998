"""Tiny targets with EAGLE-3, DFlash and DSpark heads that are right only if fed correctly.

The dials are those of `wired_mtp.py`. Layer 1 of the target copies the second dial to spare
coordinates, and a head takes it from the difference between the inputs of layers 2 and 1, for the
position before its token. It takes the first dial from the token. So every guess is wrong if the
features are of other layers, in another order, or off by one place.

`stir` is how much random layers add. At 1 the guesses depend on all that is cached.
"""

from pathlib import Path

import numpy as np

from tui.selftest import tiny
from tui.selftest.tiny import HEAD, WIDE, WIDTH, Array, Facts, Shapes, Tensors
from tui.selftest.wired_mtp import AIMS, FIRST, SECOND, SPOKEN, TOKENS, dials, layer, output

# With "-own" a head has its own embeddings and a reduced vocabulary, and its target is a hybrid
# with M-RoPE. With "-bonus" the anchor's row of a DSpark block is no guess.
KINDS = ("eagle3", "eagle3-own", "dflash", "dflash-own", "dflash2", "dspark", "dspark-bonus")
GUESSES = 3  # in a block
LAYERS = [1, 2, 3]  # whose inputs the heads read
# Where each dial or flag lies in a hidden state.
_DIAL_1, _DIAL_2 = np.arange(FIRST), FIRST + np.arange(SECOND)
_COPY, _CARRIED = _DIAL_2 + SECOND, _DIAL_2 + 2 * SECOND
_MASK, _SLIPPED = 40, 41
_MASK_TOKEN = 0
_FORWARD = {"ffn_gate": (WIDE, WIDTH), "ffn_up": (WIDE, WIDTH), "ffn_down": (WIDTH, WIDE)}
_IDS = np.arange(len(TOKENS))


def _embeddings() -> Array:
    rows = dials(_IDS, WIDTH)
    rows[_MASK_TOKEN] = np.eye(WIDTH)[_MASK]
    return rows


def save(
    path: Path, family: str, facts: Facts, tensors: Tensors, more: Facts | None = None
) -> Path:
    facts = {f"{family}.{key}": value for key, value in facts.items()}
    typed = ((n, v.astype(np.int64 if n == "d2t" else np.float32)) for n, v in tensors.items())
    return tiny.save(path, family, facts | tiny.tokenizer(TOKENS) | (more or {}), typed)


def write_target(
    path: Path, hybrid: bool = False, stir: float = 0.01, reverses_ids: bool = False
) -> Path:
    """With `reverses_ids` it writes the same text, with another tokenizer."""
    kind = "delta" if hybrid else "dense"
    tensors = {"token_embd.weight": _embeddings(), "output.weight": output(WIDTH)}
    tensors["output_norm.weight"] = np.ones(WIDTH)
    for index in range(4):
        tensors |= layer(index, {"attn_norm": (WIDTH,), **tiny.layer_shapes(kind, index % 2)}, stir)
    gate, up, down = (tensors[f"blk.1.{name}.weight"] for name in _FORWARD)
    gate[:SECOND] = up[:SECOND] = np.eye(WIDTH)[_DIAL_2]
    down[:, :SECOND] = np.eye(WIDTH)[:, _COPY] / (WIDTH / 2)  # a normalized dial, squared
    facts = tiny.facts_of(kind, 1024) | {"block_count": 4}
    tokens = tiny.foreign_vocabulary() if reverses_ids else TOKENS
    for name in ("token_embd.weight", "output.weight"):
        tensors[name] = tensors[name][[TOKENS.index(token) for token in tokens]]
    return save(path, "qwen35" if hybrid else "llama", facts, tensors, tiny.tokenizer(tokens))


def _fusion(into: Array, stir: float) -> Array:
    """From the features to the second dial, at the coordinates `into`."""
    matrix = stir * tiny.random_values("fc", (WIDTH, len(LAYERS) * WIDTH), 0, 0)
    matrix[into, WIDTH + _COPY] += 1
    matrix[into, _COPY] -= 1
    matrix[np.roll(into, 3), _DIAL_2] += 0.2  # a wrong dial, which wins if the right one is missing
    return matrix


def _slip(aim: str) -> Array:
    """The error for each position of the second dial, as a number of steps."""
    return 2 * np.isin((np.arange(SECOND) - 1) % SECOND, AIMS[aim])


def _own_ends() -> Tensors:
    spoken = np.array(SPOKEN)[::-1]
    ends = {"token_embd.weight": _embeddings(), "output.weight": output(WIDTH)[spoken]}
    return ends | {"d2t": spoken}


def _eagle3(aim: str, stir: float) -> tuple[Facts, Tensors]:
    """Attention head 0 attends to its own position, and replaces the state with the token's."""
    shapes = dict.fromkeys(("attn_norm", "attn_norm_2", "ffn_norm"), (WIDTH,)) | _FORWARD
    shapes |= dict.fromkeys(("attn_q", "attn_k", "attn_v"), (WIDTH, 2 * WIDTH))
    tensors = layer(0, shapes | {"attn_output": (WIDTH, WIDTH)}, stir)
    q, k, v, out = (tensors[f"blk.0.attn_{name}.weight"] for name in ("q", "k", "v", "output"))
    # Equal queries and keys score highest at a distance of 0, because of RoPE.
    q[:HEAD] = k[:HEAD] = 2 * np.isin(np.arange(2 * WIDTH), _DIAL_1)
    v[:HEAD], out[:, :HEAD] = 0, np.eye(WIDTH, HEAD)
    v[_DIAL_1, _DIAL_1] = 1
    turned = (np.arange(SECOND) + 1) % SECOND
    v[_DIAL_2[(turned + _slip(aim)[turned]) % SECOND], WIDTH + _DIAL_2] = 1
    v[:HEAD, WIDTH:] -= np.eye(HEAD, WIDTH)  # cancels the residual
    facts = {"block_count": 1, "target_hidden_size": WIDTH, "norm_before_residual": True}
    return facts, tensors | {"fc.weight": _fusion(_DIAL_2, stir)}


def _attending(index: int, distances: Array) -> Tensors:
    """A layer whose attention heads look back by these distances, and which adds nothing yet."""
    shapes: Shapes = {**dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,)), **_FORWARD}
    shapes |= {"attn_output": (WIDTH, GUESSES * HEAD), "attn_k_norm": (HEAD,)}
    angles = -np.outer(distances, 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD))
    present = np.isin(np.arange(WIDTH), [*_DIAL_1, *_COPY, _MASK])  # every row has one of these
    wired = {
        "attn_q": np.outer(np.hstack((np.cos(angles), np.sin(angles))), present),
        "attn_q_norm": np.full(HEAD, 100),
        "attn_k": np.outer(np.arange(HEAD) < HEAD // 2, present),
        "attn_v": np.eye(HEAD, WIDTH),
    }
    return layer(index, shapes, 0) | {f"blk.{index}.{n}.weight": v for n, v in wired.items()}


def _dflash(aim: str, stir: float, first_guess: int) -> tuple[Facts, Tensors]:
    """Layer 0 gives the anchor its second dial, and layer 1 turns both dials for each guess."""
    steps = np.arange(SECOND)
    tensors = _attending(0, np.ones(GUESSES)) | _attending(1, first_guess + np.arange(GUESSES))
    tensors["blk.0.attn_output.weight"][_CARRIED[(steps + 1) % SECOND], _COPY] = 1 / 8
    for guess in range(GUESSES):
        out = tensors["blk.1.attn_output.weight"][:, guess * HEAD : (guess + 1) * HEAD]
        out[(_DIAL_1 + guess) % FIRST, _DIAL_1] = 10
        turned = (steps + guess) % SECOND
        out[_DIAL_2[(turned + _slip(aim)[turned]) % SECOND], _CARRIED] = 10
        out[_SLIPPED, _CARRIED] = 5 * _slip(aim)[turned]
    shapes: Shapes = {**dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,)), **_FORWARD}
    shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (HEAD,))
    shapes |= dict.fromkeys(("attn_k", "attn_v"), (HEAD, WIDTH))
    shapes |= {"attn_q": (GUESSES * HEAD, WIDTH), "attn_output": (WIDTH, GUESSES * HEAD)}
    tensors |= layer(2, shapes, 40 * stir)
    tensors |= {"fc.weight": _fusion(_COPY, stir), "enc.output_norm.weight": np.ones(WIDTH)}
    facts = {"block_count": 3, "block_size": GUESSES + first_guess}
    facts |= {"attention.head_count": GUESSES, "attention.head_count_kv": 1}
    return facts | dict.fromkeys(("attention.key_length", "attention.value_length"), HEAD), tensors


def _markov(stir: float) -> Tensors:
    """DSpark's additions: a random bias from the guess before, and a confidence that is right."""
    rank = 8
    return {
        "markov_w1.weight": 3 * tiny.random_values("w1", (len(TOKENS), rank), 0, 0),
        "markov_w2.weight": 2 * stir * tiny.random_values("w2", (len(TOKENS), rank), 0, 0),
        "conf_proj.weight": -3 * np.eye(1, WIDTH + rank, _SLIPPED),
        "conf_proj.bias": np.full(1, 5),
    }


def _selector(stir: float) -> tuple[Facts, Tensors]:
    """DFlash2's additions: random scores for pairs of guesses, and convolutions over the block."""
    rank, taps, group = 8, 2, 16
    shapes = dict.fromkeys(("selector_predecessor", "selector_successor"), (len(TOKENS), rank))
    tensors = {f"{n}.weight": 3 * tiny.random_values(n, s, 0, 0) for n, s in shapes.items()}
    tensors["selector_hidden.weight"] = 4 * stir * tiny.random_values("gate", (rank, WIDTH), 0, 0)
    for name in (f"blk.{index}.{part}_conv" for index in range(3) for part in ("attn", "ffn")):
        amount = stir * name.startswith("blk.2.")  # the other layers are wired
        tensors[f"{name}_base"] = np.ones((2, taps, WIDTH)) * np.array([[1], [amount]])
        projection = tiny.random_values(name, (2 * taps * WIDTH // group, WIDTH), 0, 0)
        tensors[f"{name}_proj.weight"] = amount * projection
    facts = {"selector_rank": rank, "selector_top_k": 4}
    return facts | {"conv_kernel_size": taps, "conv_group_size": group}, tensors


def write_head(
    path: Path,
    kind: str,
    aim: str = "full",
    stir: float = 0.01,
    metadata: Facts | None = None,
    tensors: Tensors | None = None,
) -> Path:
    """`metadata` and `tensors` add to the head's own, or replace them."""
    name, _, variant = kind.partition("-")
    if name == "eagle3":
        facts, own = _eagle3(aim, stir)
    else:
        facts, own = _dflash(aim, stir, first_guess=int(kind != "dspark"))
    if name == "dspark":
        facts["sample_from_anchor"], own = variant != "bonus", own | _markov(stir)
    if name == "dflash2":
        more_facts, more_tensors = _selector(stir)
        facts, own = facts | more_facts, own | more_tensors
    if kind == "dflash-own":
        facts["rope.dimension_sections"] = [HEAD // 2, 0, 0, 0]
    own |= {"output_norm.weight": np.ones(WIDTH)} | (_own_ends() if variant == "own" else {})
    facts = tiny.facts_of("dense", 1024) | facts | {"target_layers": LAYERS}
    more = {"tokenizer.ggml.mask_token_id": _MASK_TOKEN} | (metadata or {})
    family = "eagle3" if name == "eagle3" else "dflash"
    return save(path, family, facts, own | (tensors or {}), more)


def write(folder: Path, kind: str, aim: str = "full", stir: float = 0.01) -> tuple[Path, Path]:
    """The target's path and the head's."""
    return (
        write_target(folder / "otter.gguf", kind.endswith("-own"), stir),
        write_head(folder / f"{kind.partition('-')[0]}-otter.gguf", kind, aim, stir),
    )
