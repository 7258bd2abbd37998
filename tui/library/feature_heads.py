"""EAGLE-3, DFlash and DSpark heads: which files hold one, and which targets each fits.

These heads draft from the target's features: the inputs of several of its layers, side by side.
"""

from pathlib import Path

from tui.config.settings import HIDDEN_ROWS, MAX_WIDTH
from tui.library.header import BadFile, Header
from tui.library.info import HEAD_NAMES, FeatureHead, LayerInputs, ModelInfo

ARCHITECTURES = ("eagle3", "dflash")  # DSpark, DFlash2 and LiliCorr are variants of the second

# The architectures whose graph in the pinned llama.cpp sets `t_layer_inp` (it exports no such
# list). Asking any other for a layer's input aborts the process.
_EXPOSING = (
    *("llama", "qwen3", "qwen3moe", "qwen3next", "qwen3vl", "qwen35", "qwen35moe", "qwen4exp"),
    *("gpt-oss", "gemma4", "granite", "granitemoe", "granitehybrid", "granite_swa"),
    *("graniteswitch", "minicpm", "lfm2", "lfm2moe", "lfm3", "nemotron_h", "nemotron_h_moe"),
    *("deepseek4", "deepseek41", "mimo2", "bailingmoe3", "hunyuan-dense", "hunyuan_vl"),
    *("minimax-01", "minimax-m2", "minimax-m3", "mistral-large4", "muse-glimmer", "muse-spark"),
    *("clover_moe", "flint", "k2-horizon", "maion-coder", "nanbeige", "ricursive", "zaya1"),
    "sensenova_u1",
)
# These can also expose the last layer's output, and compute it for every token in any case, for
# their MTP heads. The others skip it for a prompt's tokens, so it would change their rounding.
_EXPOSING_LAST_OUTPUT = ("deepseek4", "mimo2", "nemotron_h_moe")
_EAGLE3_LAYERS, _MAX_LAYERS = 3, 64
_DEFAULT_BLOCK = 16
_MAX_FEATURE_BYTES = 256 << 20
_PEEK_BYTES = 4096


def read_layer_inputs(header: Header, family: str) -> LayerInputs | None:
    """None if llama.cpp can't expose the layer inputs of this architecture."""
    if family not in _EXPOSING:
        return None
    layers = header.number(f"{family}.block_count")
    layers -= header.number(f"{family}.nextn_predict_layers")
    # Gemma 4 skips its layers with a shared KV cache for a prompt's tokens, unless one is exposed.
    skipped = header.number(f"{family}.attention.shared_kv_layers")
    return LayerInputs(
        width=header.number(f"{family}.embedding_length"),
        layers=layers,
        lossless=layers - skipped + (family in _EXPOSING_LAST_OUTPUT),
    )


def read_feature_head(header: Header, family: str) -> FeatureHead:
    """For a file of one of `ARCHITECTURES`. Raises `BadFile` if the head can't run."""
    tensors = {tensor.name for tensor in header.tensors}
    kind = "dspark" if family == "dflash" and "markov_w1.weight" in tensors else family
    if kind == "dflash" and "selector_hidden.weight" in tensors:
        kind = "dflash2"
    if kind == "dflash" and "lilicorr.hidden_size" in header.metadata:
        raise BadFile("is a LiliCorr head, which draftdeck can't run")

    def require(condition: object, flaw: str) -> None:
        if not condition:
            raise BadFile(f"is a damaged draft head ({HEAD_NAMES[kind]}): {flaw}")

    listed = header.metadata.get(f"{family}.target_layers")
    layers = tuple(listed) if isinstance(listed, list) else ()
    require(
        0 < len(layers) <= _MAX_LAYERS and all(type(n) is int and n >= 0 for n in layers),
        "it has no valid list of target layers",
    )
    own_width = header.number(f"{family}.embedding_length")
    if kind == "eagle3":
        width = header.number("eagle3.target_hidden_size")
        require(width and len(layers) == _EAGLE3_LAYERS, "it must read three layers of a target")
        # A head without these two tensors uses the target's.
        require(
            width == own_width or {"token_embd.weight", "output.weight"} <= tensors,
            "it lacks embeddings or an output layer, and the target's are of another size",
        )
        return FeatureHead(kind, layers, width)
    block = header.number("dflash.block_size", _DEFAULT_BLOCK)
    from_anchor = kind == "dspark" and header.metadata.get("dflash.sample_from_anchor", True)
    require(own_width and block > (0 if from_anchor else 1), "its block has no room for a guess")
    mask = header.number("tokenizer.ggml.mask_token_id", header.vocabulary_size)
    require(mask < header.vocabulary_size, "it has no mask token")
    top_k = header.number("dflash.selector_top_k")
    require(top_k <= header.vocabulary_size, "its selector has more candidates than tokens")
    return FeatureHead(
        kind,
        layers,
        own_width,
        block=min(block, MAX_WIDTH),
        first_guess=0 if from_anchor else 1,
        causal=header.metadata.get("dflash.attention.causal") is True,
        has_confidence=kind == "dspark" and "conf_proj.weight" in tensors,
    )


def check_token_map(path: Path, header: Header) -> None:
    """Raises `BadFile` if a reduced vocabulary (`d2t`) maps to a token that doesn't exist.

    A dry run reads no weights, so llama.cpp would abort in the head's first pass.
    """
    for tensor in header.tensors:
        if tensor.name == "d2t" and tensor.type == "I64":
            try:
                with path.open("rb") as handle:
                    handle.seek(header.weights_start + tensor.offset)
                    ids = memoryview(handle.read(tensor.size)).cast("Q")
            except (OSError, TypeError):
                raise BadFile("is unreadable: its token map can't be read") from None
            if max(ids, default=0) >= header.vocabulary_size:
                raise BadFile("is a damaged draft head: it guesses tokens that don't exist")


def mismatch(target: ModelInfo, head: ModelInfo) -> str | None:
    """Why the head doesn't fit the target, as a clause. None if it fits."""
    offered, wanted = target.layer_inputs, head.feature_head
    assert wanted
    if offered is None:
        return f"llama.cpp doesn't expose the layers of {target.family} models, which it reads"
    if offered.width != wanted.width:
        return f"it is for a hidden size of {wanted.width:,}, and the target's is {offered.width:,}"
    if head.vocabulary.size != target.vocabulary.size:
        return (
            f"it is for {head.vocabulary.size:,} tokens, "
            f"and the target has {target.vocabulary.size:,}"
        )
    deepest = max(wanted.layers)
    if deepest > offered.layers:
        return f"it reads layer {deepest}, and the target has only {offered.layers}"
    # EAGLE-3 takes the last layer's output from another tensor than DFlash does.
    if deepest >= offered.lossless or (wanted.kind == "eagle3" and deepest == offered.layers):
        what = "the last layer's output" if deepest == offered.layers else f"layer {deepest}"
        return f"it reads {what}, and exposing that could change the target's text"
    return None


def kept_rows(head: FeatureHead) -> int:
    """How many recent tokens' features are kept for the head."""
    affordable = _MAX_FEATURE_BYTES // (4 * head.feature_width)
    return min(max(affordable, 2 * MAX_WIDTH), HIDDEN_ROWS)


def may_be_one(path: Path) -> bool:
    """A test that is much cheaper than reading the header, whose first key is the architecture."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as handle:
            start = handle.read(_PEEK_BYTES)
    except OSError:
        return False
    return any(len(name).to_bytes(8, "little") + name.encode() in start for name in ARCHITECTURES)
