import numpy as np
import pytest
from msgspec.structs import replace

from tests.support import ollama
from tui.base.errors import DeckError
from tui.library.describe import ONLY_OLLAMA
from tui.library.info import ModelInfo
from tui.library.ollama import OllamaTag, with_tag
from tui.selftest import tiny


@pytest.fixture
def blobs(tmp_path):
    chat, base = (tiny.write(tmp_path / f"{seed}.gguf", seed=seed) for seed in (1, 2))
    ollama.create("rook:latest", chat)
    ollama.create("me/rook:latest", base)
    ollama.create("org/Rook-GGUF:Q8_0", chat, host="hf.co")
    ollama.create("pirate:latest", chat, system="Arr.", params={"num_predict": 3, "top_k": 1})
    return {"chat": ollama.create("rook:1b", chat), "base": ollama.create("rook:1b-base", base)}


@pytest.mark.parametrize(
    ("name", "listed", "blob"),
    [
        ("rook:1b", "rook:1b", "chat"),
        ("Rook:1B-base", "rook:1b-base", "base"),
        ("rook", "rook:latest", "chat"),
        ("library/rook:1b", "rook:1b", "chat"),
        ("registry.ollama.ai/library/rook", "rook:latest", "chat"),
        ("me/rook", "me/rook:latest", "base"),
        ("hf.co/org/Rook-GGUF:Q8_0", "hf.co/org/Rook-GGUF:Q8_0", "chat"),
        ("org/Rook-GGUF:Q8_0", "hf.co/org/Rook-GGUF:Q8_0", "chat"),
        ("pir", "pirate:latest", "chat"),
    ],
)
def test_every_name_gives_its_own_model(home, blobs, name, listed, blob):
    model = home.catalog.find(name)
    assert (model.name, model.path) == (listed, str(blobs[blob]))


def test_a_tag_that_is_not_here_is_not_taken_for_a_longer_one(home, blobs):
    with pytest.raises(DeckError, match="No model is named rook:1b-b"):
        home.catalog.find("rook:1b-b")


def test_each_name_is_listed_and_each_file_is_one_draft(cli, blobs):
    assert len(cli("models", "--json").json) == 6
    paths = [row["path"] for row in cli("drafts", "rook", "--json").json if row["path"]]
    assert paths == [str(blobs["base"])]


def test_a_tags_system_prompt_and_parameters_are_its_defaults(cli, blobs):
    def ask(*flags):
        report = cli("ask", *flags, "--json", "hi").json
        return "Arr." in report["prompt"], len(report["tokens"])

    assert ask("-m", "pirate") == (True, 3)
    assert ask("-m", "pirate", "-n", 5, "--system", "") == (False, 5)
    assert ask("-m", "rook", "-n", 4) == ask("-m", blobs["chat"], "-n", 4) == (False, 4)
    cli("profiles", "save", "sea", "-m", "pirate")
    assert ask("--profile", "sea") == (True, 3)


@pytest.mark.parametrize(
    ("params", "defaults"),
    [
        ({"stop": ["<|im_start|>"], "num_ctx": 512}, {"stop": ("<|im_start|>",), "ctx_size": 512}),
        ({"num_predict": -2, "top_k": -1}, {"max_tokens": -1, "top_k": 0}),
        ({"temperature": "hot", "top_p": 7, "stop": [[]], "min_p": 0.1}, {"min_p": 0.1}),
        ("{", {}),
        ([1], {}),
    ],
)
def test_parameters_become_settings_where_they_can(home, tmp_path, params, defaults):
    ollama.create("rook:1b", tiny.write(tmp_path / "m.gguf"), params=params)
    found = home.catalog.find("rook").defaults
    assert {default.key.partition(".")[2]: default.value for default in found} == defaults


def with_tensor(path, name):
    facts = {f"llama.{key}": value for key, value in tiny.facts_of("dense", 64).items()}
    tensors = [*tiny.tensors_of("dense", len(tiny.vocabulary())), (name, np.ones(32, np.float32))]
    return tiny.save(path, "llama", facts | tiny.tokenizer(tiny.vocabulary()), tensors)


@pytest.mark.parametrize(
    "write",
    [
        *(
            lambda path, name=name: with_tensor(path, f"{name}.norm.weight")
            for name in ("v", "mm", "a", "mtp")
        ),
        lambda path: tiny.write(path, family="gptoss"),
        lambda path: tiny.write(path, family="gemma3n"),  # without that family's keys
    ],
)
def test_a_blob_that_only_ollama_can_load_says_so_before_loading(cli, tmp_path, write):
    ollama.create("rook:4b-it", write(tmp_path / "m.gguf"))
    ollama.create("rook:4b-it-q8", tiny.write(tmp_path / "other.gguf"))
    assert cli("models", "--json").json[0]["problem"].startswith(ONLY_OLLAMA)
    refused = cli("ask", "-m", "rook:4b-it", "hi")
    assert refused.status == 1 and '"rook 4b GGUF"' in refused.err and ONLY_OLLAMA in refused.err


def test_other_faults_are_not_blamed_on_ollama(home, tmp_path):
    ollama.create("novel:1b", tiny.write(tmp_path / "a.gguf", family="novel"))
    ollama.create("extra:1b", with_tensor(tmp_path / "b.gguf", "extra.weight"))
    ollama.create("tuned:1b", tiny.write(tmp_path / "c.gguf"), adapter="lora")
    causes = {"novel": "unknown architecture", "extra": "number of tensors", "tuned": "adapter"}
    ollama.create("me/m:Q8_0", tiny.write(tmp_path / "d.gguf", family="gemma3n"), host="hf.co")
    for name, words in (causes | {"hf.co/me/m:Q8_0": "by llama.cpp"}).items():
        problem = home.catalog.find(name).problem
        assert words in problem and ONLY_OLLAMA not in problem


def test_names_with_other_defaults_are_other_models(home, tmp_path):
    for language in ("en", "fr"):
        ollama.create(f"pirate-{language}:latest", tiny.write(tmp_path / "m.gguf"), system=language)
    with pytest.raises(DeckError, match="matches 2 models"):
        home.catalog.find("pirate")


@pytest.mark.parametrize(
    ("name", "billions", "instead"),
    [
        ("gemma3:latest", 4.3, "ggml-org/gemma-3-4b-it-GGUF"),
        ("gpt-oss:120b", 116.8, "ggml-org/gpt-oss-120b-GGUF"),
        ("gemma3:270m", 0.27, "gemma3 270m"),
        ("me/gemma3:latest", 4.3, "gemma3"),
    ],
)
def test_the_gguf_offered_is_of_the_same_model(tmp_path, name, billions, instead):
    model = ModelInfo(name="", path="", kind="chat", problem=ONLY_OLLAMA)
    model = replace(model, parameters=int(billions * 1e9))
    assert with_tag(model, OllamaTag(name, tmp_path, (), False, None)).instead == instead
