"""Converting SmolLM3 and Granite checkpoints, and refusing the variants that aren't supported."""

from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.support import checkpoint, tiny
from tests.support.checkpoint import GRANITE, GRANITE_4, SMOLLM3
from tui.native.model import NativeModel
from tui.native.weights import Options

LINEAR_ROPE = {"rope_scaling": {"rope_type": "linear", "factor": 4}}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture
def convert(hub, cli):
    def pull(**config):
        hub.repos["org/st"] = checkpoint.repository(**config)
        return Path(cli("pull", "org/st:F16", "--json").json["path"])

    return pull


def metadata(path, key):
    return gguf.GGUFReader(path).fields[key].contents()


def split_tokenizer(behavior, invert, ignore_merges=False):
    split = {"pattern": {"Regex": LLAMA3_PATTERN}, "behavior": behavior, "invert": invert}
    steps = [{"type": "Split", **split}, {"type": "ByteLevel", "use_regex": False}]
    vocab = {token: index for index, token in enumerate(tiny.vocabulary())}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"vocab": vocab, "merges": tiny.MERGES, "ignore_merges": ignore_merges},
    }


@pytest.mark.parametrize("rope", [{}, LINEAR_ROPE], ids=["unscaled", "linear"])
@pytest.mark.parametrize(
    ("config", "name"), [(SMOLLM3, "smollm3"), (GRANITE, "granite"), (GRANITE_4, "granite")]
)
def test_the_converted_model_gives_the_checkpoints_logits(convert, config, name, rope):
    path, tokens = convert(**config, **rope), list(range(90, 110))
    native = NativeModel(path, Options(64, 1))
    logits = native.decode(tokens, 0, len(tokens)).copy()
    native.close()
    assert metadata(path, "general.architecture") == name
    assert np.abs(logits - checkpoint.logits(tokens, **config, **rope)).max() < 0.02


def test_omitted_keys_take_the_architectures_own_defaults(convert):
    path = convert(**SMOLLM3 | {"rope_theta": None, "no_rope_layers": None})
    assert metadata(path, "smollm3.rope.freq_base") == 2e6
    assert metadata(path, "smollm3.context_length") == 32768


@pytest.mark.parametrize(
    ("tokenizer", "name"),
    [
        (split_tokenizer("Isolated", False, ignore_merges=True), "llama-bpe"),  # SmolLM3
        (split_tokenizer("Removed", True), "dbrx"),  # Granite 4
    ],
)
def test_the_pre_tokenizer_is_named_as_in_llama_cpp(convert, tokenizer, name):
    assert metadata(convert(tokenizer=tokenizer), "tokenizer.ggml.pre") == name


def test_an_added_token_in_bars_is_a_control_token_even_if_not_marked_special(convert):
    names = ("<|fim_prefix|>", "<tool_call>", "<|im_end|>")
    added = [{"id": index, "content": name, "special": False} for index, name in enumerate(names)]
    types = metadata(convert(tokenizer={"added_tokens": added}), "tokenizer.ggml.token_type")
    control, user_defined = gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED
    assert types[:3] == [control, user_defined, control]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"architectures": ["GraniteMoeForCausalLM"]}, "is GraniteMoeForCausalLM, not one of"),
        (GRANITE_4 | {"layer_types": ["mamba"], "position_embedding_type": "nope"}, "Mamba layers"),
        (GRANITE_4 | {"layer_types": None}, "Mamba layers"),
        (GRANITE_4 | {"num_local_experts": 64}, "a mixture of 64 experts"),
        (GRANITE_4 | {"position_embedding_type": None}, "position_embedding_type to nope"),
        (GRANITE_4 | {"normalization_function": "layernorm"}, "normalization_function"),
        (GRANITE | {"residual_multiplier": 0}, "residual_multiplier"),
        (GRANITE | {"rope_scaling": {"rope_type": "linear"}}, "RoPE parameter factor"),
        (GRANITE | {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (SMOLLM3 | {"no_rope_layers": [0, 1, 1, 1]}, "NoPE layers"),
        (SMOLLM3 | {"no_rope_layers": None, "no_rope_layer_interval": 2}, "NoPE layers"),
        (SMOLLM3 | {"layer_types": ["sliding_attention"] * 4}, "sliding-window layers"),
        (SMOLLM3 | {"rope_scaling": {"type": "yarn", "factor": 2}}, "RoPE scaling (yarn)"),
        (SMOLLM3 | {"rope_scaling": LLAMA3_ROPE}, "RoPE scaling (llama3)"),
        ({"tokenizer": split_tokenizer("Removed", False)}, "tokenizer splits text"),
    ],
)
def test_an_unsupported_variant_is_refused_with_its_cause_before_the_weights(
    hub, cli, config, cause
):
    hub.repos["org/st"] = checkpoint.repository(**config)
    refused = cli("pull", "org/st")
    assert refused.status == 1 and cause in refused.err
    assert not any(name.endswith(".safetensors") for name, _ in hub.downloads)


def test_a_fused_tensor_of_the_wrong_size_is_refused(hub, cli):
    hub.repos["org/st"] = checkpoint.repository(**GRANITE_4 | {"shared_intermediate_size": 64})
    assert "input_linear.weight is missing or of another shape" in cli("pull", "org/st").err
