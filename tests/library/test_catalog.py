import json
import os
import shutil
import struct
from pathlib import Path

import pytest

from tests.support import checkpoint
from tui.base.errors import DeckError
from tui.library import catalog
from tui.library.describe import describe
from tui.selftest import tiny


def test_every_store_is_found_in_place_with_one_entry_a_model(home, tmp_path, monkeypatch):
    user = Path.home()
    repo = user / ".cache/huggingface/hub/models--org--repo"
    blob = tiny.write(repo / "blobs/abc123")
    for commit in ("1", "2"):
        (repo / "snapshots" / commit).mkdir(parents=True)
        (repo / "snapshots" / commit / "hub-Q8_0.gguf").symlink_to("../../blobs/abc123")
    tiny.write(user / ".cache/llama.cpp/org_flat.gguf")
    tiny.write(user / ".lmstudio/models/pub/name/studio.gguf")
    tiny.write(user / ".cache/lm-studio/models/pub/name/older.gguf")
    tiny.write(tmp_path / "moved/models/pub/name/pointed.gguf")
    (user / ".lmstudio-home-pointer").write_text(f"{tmp_path / 'moved'}\n")
    monkeypatch.delenv("OLLAMA_MODELS")
    tiny.write(user / ".ollama/models/blobs/sha256-aa")
    manifests = user / ".ollama/models/manifests/registry.ollama.ai/library/llama3"
    manifests.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:aa"}
    (manifests / "8b").write_text(json.dumps({"layers": [layer]}))
    (manifests / "broken").write_text("{")
    own = user / "mes modèles"
    tiny.write(own / "été 1.GGUF")
    tiny.write(own / "split.gguf", tensors_a_file=8)
    (own / "again.gguf").symlink_to(blob)
    (own / "gone.gguf").symlink_to("nowhere")
    (own / "loop").symlink_to(own)
    (own / "private").mkdir(mode=0)
    home.paths.config.write_text('model_dirs = ["~/mes modèles", "/no/such"]', encoding="utf-8")

    found = [m for m in home.catalog.models() if not m.path.startswith("/usr")]
    assert [(model.name, model.source, model.usable) for model in found] == [
        ("gone", "folder", False),
        ("hub-Q8_0", "huggingface", True),
        ("llama3:8b", "ollama", True),
        ("older", "lmstudio", True),
        ("org_flat", "llama.cpp", True),
        ("pointed", "lmstudio", True),
        ("split", "folder", True),
        ("studio", "lmstudio", True),
        ("été 1", "folder", True),
    ]
    assert home.catalog.find("org/repo:Q8_0").name == "hub-Q8_0"
    (own / "private").chmod(0o700)


@pytest.mark.parametrize(
    ("options", "kind", "why"),
    [
        ({}, "chat", None),
        ({"template": None}, "base", None),
        ({"family": "bert"}, "embedding", "embedding model"),
        ({"metadata": {"llama.pooling_type": 1}}, "embedding", "embedding model"),
        ({"family": "clip"}, "projector", "vision projector"),
        ({"metadata": {"general.type": "adapter"}}, "adapter", "adapter"),
        ({"weights": False}, "vocabulary", "vocabulary only"),
        ({"family": "eagle3"}, "draft-head", "draft head"),
        ({"family": "dflash"}, "draft-head", "draft head"),
        ({"family": "novel"}, "chat", "unknown architecture"),
    ],
)
def test_a_files_kind_comes_from_its_metadata(tmp_path, options, kind, why):
    model = describe(tiny.write(tmp_path / "chat-instruct.gguf", **options))
    assert model.kind == kind
    assert why in model.problem if why else model.usable


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:900], "incomplete: it is cut short in the header"),
        (lambda data: data[:-900], "incomplete: it is cut short in the weights"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"\n<!DOCTYPE html><html>", "HTML page"),
        (lambda data: b"tjgg" + data[4:], "old GGML format"),
        (lambda data: checkpoint.safetensors(checkpoint.weights()), "safetensors"),
        (lambda data: data[:8] + struct.pack("<Q", 1 << 60) + data[16:], "the limit is 65,536"),
    ],
)
def test_a_bad_file_is_a_row_that_names_its_cause(home, models, cli, damage, words):
    models["small"].write_bytes(damage(models["small"].read_bytes()))
    rows = {row["name"]: row["problem"] for row in cli("models", "--json").json}
    assert words in rows["small"] and rows["big"] is None
    refused = cli("ask", "-m", models["small"], "hi")
    assert refused.status == 1 and words in refused.err


def test_a_missing_shard_is_named(tmp_path):
    first = tiny.write(tmp_path / "m.gguf", tensors_a_file=8)
    (tmp_path / "m-00002-of-00003.gguf").unlink()
    assert describe(first).problem == "is missing a shard: m-00002-of-00003.gguf"


def test_experts_count_their_active_parameters(tmp_path):
    model = describe(tiny.write(tmp_path / "m.gguf", "experts"))
    assert (
        model.parameters - model.active_parameters == tiny.LAYERS * 2 * 3 * tiny.WIDE * tiny.WIDTH
    )


def test_a_warm_scan_reads_only_what_changed(home, models, monkeypatch):
    home.catalog.models()
    tiny.write(models["small"], context=77)
    read = []
    monkeypatch.setattr(catalog, "describe", lambda path: read.append(path) or describe(path))
    assert type(home)().catalog.models()[-1].context == 77
    assert read == [models["small"]]


def test_a_file_named_by_its_path_is_read_once_until_it_changes(home, tmp_path, monkeypatch):
    path, read = tiny.write(tmp_path / "apart.gguf", context=66), []
    monkeypatch.setattr(catalog, "describe", lambda path: read.append(path) or describe(path))
    assert [home.catalog.find(str(path)).context for _ in range(3)] == [66] * 3
    tiny.write(path, context=77)
    assert home.catalog.find(str(path)).context == 77 and read == [path, path]


def test_names(home, models):
    assert home.catalog.find("SMA").name == home.catalog.find("small.gguf").name == "small"
    with pytest.raises(DeckError, match="Did you mean small"):
        home.catalog.find("smoll")
    with pytest.raises(DeckError, match="matches 2 models"):
        home.catalog.find("g")


def test_a_moved_file_is_found_again(home, models):
    home.catalog.models()
    (home.paths.models / "sub").mkdir()
    moved = shutil.move(models["big"], home.paths.models / "sub")
    assert type(home)().catalog.find_moved(str(models["big"])).path == moved


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_namesake_does_not_stand_in_for_a_file_that_is_gone(home, tmp_path, was_seen):
    meant = tiny.write(tmp_path / "apart/model.gguf", noise=0.1)
    other = tiny.write(home.paths.models / "a/model.gguf", noise=0.2)
    if was_seen:
        home.catalog.find(str(meant))
    weights = meant.read_bytes()
    meant.unlink()
    with pytest.raises(DeckError, match=f"{other} has that name, but may be another model"):
        home.catalog.find_moved(str(meant))
    if was_seen:
        (copy := home.paths.models / "model.gguf").write_bytes(weights)
        assert home.catalog.find_moved(str(meant)).path == str(copy)


def test_a_name_is_ambiguous_between_other_weights_but_not_between_copies(home):
    first = tiny.write(home.paths.models / "a/model.gguf", noise=0.1)
    second = tiny.write(home.paths.models / "b/model.gguf", noise=0.2)
    with pytest.raises(DeckError, match="matches 2 models"):
        home.catalog.find("model")
    shutil.copyfile(first, second)
    assert home.catalog.find("model").name == "model"


def test_fine_tunes_of_one_size_and_time_differ_and_a_moved_file_does_not(home, tmp_path):
    paths = [tiny.write(tmp_path / f"{noise}/m.gguf", noise=noise) for noise in (0.1, 0.2)]
    for path in paths:
        os.utime(path, ns=(1, 1))
    first, second = (home.catalog.find(str(path)) for path in paths)
    assert first.size_bytes == second.size_bytes and first.key != second.key
    assert home.catalog.find(str(paths[0].rename(tmp_path / "moved.gguf"))).key == first.key


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lm_studios_downloads_folder_is_searched(home, tmp_path, encoding):
    tiny.write(tmp_path / "dépôt/pub/name/Q4_0/studio.gguf")
    (Path.home() / ".lmstudio").mkdir()
    settings = json.dumps({"downloadsFolder": str(tmp_path / "dépôt")}, ensure_ascii=False)
    (Path.home() / ".lmstudio/settings.json").write_text(settings, encoding=encoding)
    assert home.catalog.find("pub/name:Q4_0").source == "lmstudio"


def test_a_file_that_cannot_chat_does_not_compete_for_a_name(home):
    folder = home.paths.models
    model = tiny.write(folder / "otter-Q8_0.gguf")
    tiny.write(folder / "mmproj-otter-F16.gguf", family="clip")
    tiny.write(folder / "otter-lora.gguf", metadata={"general.type": "adapter"})
    tiny.write(folder / "otter-next.gguf", family="novel")
    (folder / "old").mkdir()
    (folder / "old/otter-Q8_0.gguf").write_bytes(model.read_bytes()[:-900])
    for name in ("otter", "otter-Q8_0"):
        assert home.catalog.find(name).path == home.catalog.find(name, True).path == str(model)
    assert "vision projector" in home.catalog.find("mmproj").problem


def test_shards_joined_with_cat_are_recognised(tmp_path):
    tiny.write(tmp_path / "m.gguf", tensors_a_file=8)
    shards = [path.read_bytes() for path in sorted(tmp_path.glob("m-*.gguf"))]
    (tmp_path / "joined.gguf").write_bytes(b"".join(shards))
    (tmp_path / "first.gguf").write_bytes(shards[0])
    assert "3 shards joined into one file" in describe(tmp_path / "joined.gguf").problem
    assert "missing a shard" in describe(tmp_path / "first.gguf").problem


def test_a_file_named_by_its_path_is_described_only_in_the_first_run(tmp_path, monkeypatch):
    path, arguments = tiny.write(tmp_path / "apart.gguf"), (tmp_path / "none", list, tmp_path)
    first = catalog.Catalog(*arguments).find(str(path))
    monkeypatch.setattr(catalog, "describe", lambda path: pytest.fail("described again"))
    assert catalog.Catalog(*arguments).find(str(path)) == first
