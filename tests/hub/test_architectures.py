"""Converting SmolLM3 and Granite checkpoints, and refusing the variants that aren't supported."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.support import checkpoint
from tests.support.checkpoint import GRANITE, GRANITE_4, GRANITE_MOE, SMOLLM3
from tui.hub import projector_conversion
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.selftest import pictures, tiny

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
    ("config", "name"),
    [
        (SMOLLM3, "smollm3"),
        (GRANITE, "granite"),
        (GRANITE_4, "granite"),
        (GRANITE_MOE, "granitemoe"),
    ],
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
        ({"architectures": ["MixtralForCausalLM"]}, "is MixtralForCausalLM, not one of"),
        (GRANITE_MOE | {"num_experts_per_tok": 5}, "uses 5 of 4 experts"),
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


def test_smolvlm_becomes_a_model_and_its_projector(hub, cli, tmp_path):
    expected = gguf.GGUFReader(pictures.write_projector(tmp_path / "p.gguf")).tensors
    sources = {name: source for source, name in projector_conversion.tensor_names(1)}
    rng, files = np.random.default_rng(0), checkpoint.repository()
    shapes = {tensor.name: tensor.data.shape for tensor in expected}
    shapes |= dict.fromkeys(("v.patch_embd.bias", "v.post_ln.weight", "v.post_ln.bias"), (32,))
    vision = {n: (rng.integers(-16, 16, s) / 64).astype(np.float32) for n, s in shapes.items()}
    tensors = {n.replace("model.", "model.text_model."): v for n, v in checkpoint.weights().items()}
    encoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    encoder |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 4}
    config = {
        "architectures": ["Idefics3ForConditionalGeneration"],
        "text_config": json.loads(files["config.json"]) | {"model_type": "llama"},
        "vision_config": encoder,
    }
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"longest_edge": 64}}
    hub.repos["org/vlm"] = files | {
        "config.json": json.dumps(config).encode(),
        "preprocessor_config.json": json.dumps(scaling).encode(),
        "model.safetensors": checkpoint.safetensors(
            tensors | {sources[name]: values for name, values in vision.items()}
        ),
    }
    cli("pull", "org/vlm:F16")
    projector = Path(next(filter(None, (m["projector"] for m in cli("models", "--json").json))))
    for tensor in gguf.GGUFReader(projector).tensors:
        assert np.array_equal(tensor.data, vision.pop(tensor.name))
    assert not vision and metadata(projector, "clip.vision.projection_dim") == checkpoint.WIDTH
    assert cli("rm", "vlm").status == 0 and not projector.exists()
