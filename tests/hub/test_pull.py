"""The real hub client, against a local server."""

import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tests.support import checkpoint
from tests.support.terminal import DRAFTDECK
from tui.base import files
from tui.base.errors import Cancelled, DeckError
from tui.hub.client import search
from tui.hub.pull import offers
from tui.hub.transfer import Transfer
from tui.library.refs import HubRef
from tui.library.stores import hub_cache
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.selftest import tiny, wired_features, wired_mtp
from tui.session.models.fetch import fetch
from tui.session.setup.home import Home


@pytest.fixture
def data(hub, tmp_path):
    data = tiny.write(tmp_path / "source.gguf", quantized=True).read_bytes()
    hub.repos["org/m-GGUF"] = {
        "m-Q8_0.gguf": data,
        "m-Q4_0.gguf": data + bytes(32),
        "imatrix.gguf": b"x",
    }
    return data


def test_a_download_lands_in_the_shared_cache_and_is_not_repeated(hub, data, cli):
    path = Path(cli("pull", "org/m-GGUF:q8_0").out.splitlines()[-1])
    assert path.read_bytes() == data
    assert huggingface_hub.try_to_load_from_cache("org/m-GGUF", path.name, hub_cache()) == str(path)
    assert cli("pull", "org/m-GGUF").out.strip() == str(path) and len(hub.downloads) == 1


def test_a_download_cut_short_resumes(hub, data, cli):
    hub.cut_at = 40960
    failed = cli("pull", "org/m-GGUF")
    assert failed.status == 1 and "cut short" in failed.err
    (listed,) = cli("models", "--json").json
    assert (listed["name"], listed["kind"], listed["size_bytes"]) == ("m-Q8_0", "unfinished", 40960)
    hub.cut_at = None
    assert Path(cli("pull", "org/m-GGUF").out.strip()).read_bytes() == data
    assert hub.downloads[-1] == ("m-Q8_0.gguf", 40960)


@pytest.mark.parametrize("kind", ["gguf", "safetensors", "with no record"])
def test_an_unfinished_download_is_deleted_whole(home, hub, data, cli, kind):
    if kind == "safetensors":
        hub.repos["org/m-GGUF"] = checkpoint.repository()
    hub.cut_at = 40960
    assert cli("pull", "org/m-GGUF").status == 1
    if kind == "with no record":
        home.paths.owned.unlink()
    (partial,) = hub_cache().glob("*/blobs/*.incomplete")
    with files.locked(partial.with_name(partial.name.partition(".")[0])):
        assert "still being downloaded" in cli("rm", "org/m-GGUF").err
    assert cli("rm", "org/m-GGUF").status == 0 and cli("models", "--json").json == []
    assert not list(hub_cache().glob("*/blobs/[0-9a-f]*"))


def test_a_download_that_another_tool_completed_is_not_ours(hub, data, cli):
    hub.cut_at = 40960
    cli("pull", "org/m-GGUF")
    hub.cut_at = None
    huggingface_hub.hf_hub_download("org/m-GGUF", "m-Q8_0.gguf", cache_dir=hub_cache())
    assert "won't delete it" in cli("rm", "m-Q8_0").err
    assert cli("rm", list(Home().library())[-1].name).status == 0
    assert [model["kind"] for model in cli("models", "--json").json] == ["chat"]


def test_a_cancelled_download_resumes(home, hub, data):
    hub.pause = 0.005
    job = Transfer(lambda stage, done, total: done > 9000 and job.cancel.set())
    with pytest.raises(Cancelled):
        fetch(home, ["org/m-GGUF"], job)
    assert fetch(home, ["org/m-GGUF"], Transfer()).usable and hub.downloads[-1][1] > 9000


def test_split_files_come_together(home, hub, tmp_path):
    tiny.write(tmp_path / "big-Q4_0.gguf", tensors_a_file=8)
    hub.repos["org/big"] = {f"Q4_0/{p.name}": p.read_bytes() for p in tmp_path.glob("big-*")}
    assert [offer.label for offer in offers(HubRef("org/big"), Transfer())] == ["Q4_0"]
    model = fetch(home, ["org/big:Q4_0"], Transfer())
    assert model.usable and model.shards == 3


def test_a_gated_repository_needs_its_token(hub, data, cli, monkeypatch):
    hub.gated["org/m-GGUF"] = "hf_secret"
    assert "is gated" in cli("pull", "org/m-GGUF").err
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert cli("pull", "org/m-GGUF").status == 0


@pytest.mark.parametrize(
    ("ref", "fault", "words"),
    [
        ("org/none", {}, "was not found"),
        ("org/m-GGUF:Q2_K", {}, "It has Q4_0, Q8_0"),
        ("org/m-GGUF:UD-Q8_0", {}, "has no UD-Q8_0"),
        ("hf.co/org/m-GGUF/tree/abcdef1", {}, "no such revision"),
        ("org/m-GGUF", {"limited": {"Retry_After": 42}}, "in 42 seconds"),
        ("org/m-GGUF", {"limited": {"RateLimit": '"api";r=0;t=55', "Retry_After": 1}}, "in 55 s"),
        ("org/m-GGUF", {"corrupt": True}, "arrived damaged"),
    ],
)
def test_refusals(hub, data, cli, ref, fault, words):
    vars(hub).update(fault)
    failed = cli("pull", ref)
    assert failed.status == 1 and words in failed.err


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("HF_HUB_OFFLINE", "1", "offline mode"), ("HF_ENDPOINT", None, "Can't reach the hub")],
)
def test_no_hub(monkeypatch, unused_tcp_port, name, value, words):
    monkeypatch.setenv(name, value or f"http://127.0.0.1:{unused_tcp_port}")
    done = subprocess.run([*DRAFTDECK, "pull", "a/b"], capture_output=True, text=True)
    assert done.returncode == 1 and words in done.stderr.splitlines()[-1]


def test_disk_space_is_checked_first(hub, data, cli, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "Not enough disk space" in cli("pull", "org/m-GGUF").err and not hub.downloads


def test_search_and_offers(hub, data):
    assert [hit.repo for hit in search("M-gguf")] == ["org/m-GGUF"]
    assert [(o.label, o.size - len(data)) for o in offers(HubRef("org/m-GGUF"), Transfer())] == [
        ("Q8_0", 0),
        ("Q4_0", 32),
    ]


def test_only_what_was_fetched_can_be_deleted(home, hub, data, models):
    model = fetch(home, ["org/m-GGUF"], Transfer())
    blob = Path(model.path).resolve()
    home.owned.delete(model.path)
    with pytest.raises(DeckError, match="didn't fetch"):
        home.owned.delete(str(models["big"]))
    assert not blob.exists() and len(home.catalog.models()) == 3


@pytest.mark.parametrize(
    ("quantization", "sharded", "error"),
    [("F16", False, 0.02), ("F16", True, 0.02), ("Q8_0", True, 0.2)],
)
def test_a_conversion_computes_what_the_checkpoint_does(home, hub, quantization, sharded, error):
    hub.repos["org/st"] = checkpoint.repository(sharded)
    model = fetch(home, ["org/missing-GGUF", f"org/st:{quantization}"], Transfer())
    native, tokens = NativeModel(Path(model.path), Options(64, 1)), list(range(90, 110))
    logits = native.decode(tokens, 0, len(tokens)).copy()
    native.close()
    assert (model.kind, model.quantization) == ("chat", quantization)
    assert np.abs(logits - checkpoint.logits(tokens)).max() < error


@pytest.mark.parametrize(
    "change",
    [
        {"architectures": ["Qwen2ForCausalLM"]},
        {"attention_bias": True},
        {"quantization_config": {"bits": 4}},
        {"rope_scaling": {"type": "yarn", "factor": 4}},
        {"tokenizer": {"pre_tokenizer": {"type": "Metaspace"}}},
    ],
)
def test_what_cannot_be_converted_is_refused_before_the_weights(hub, cli, change):
    hub.repos["org/st"] = checkpoint.repository(**change)
    assert "Pull a GGUF build" in cli("pull", "org/st").err
    assert not any(name.endswith(".safetensors") for name, _ in hub.downloads)


def test_an_interrupted_conversion_leaves_nothing(home, hub):
    hub.repos["org/st"] = checkpoint.repository()
    job = Transfer(lambda stage, done, total: stage == "Converting" and done and job.cancel.set())
    with pytest.raises(Cancelled):
        fetch(home, ["org/st"], job)
    assert not [
        path for path in home.paths.models.rglob("*") if path.is_file() and path.stat().st_size
    ]


def test_what_an_earlier_attempt_fetched_is_deleted_too(home, hub):
    hub.repos["org/st"] = checkpoint.repository()
    job = Transfer(lambda stage, done, total: stage == "Converting" and job.cancel.set())
    with pytest.raises(Cancelled):
        fetch(home, ["org/st"], job)
    home.owned.delete(fetch(home, ["org/st"], Transfer()).path)
    assert not list(hub_cache().glob("*/blobs/[0-9a-f]*"))


def test_a_blob_that_another_tool_has_linked_stays(home, hub, data):
    path = Path(fetch(home, ["org/m-GGUF"], Transfer()).path)
    theirs = path.parents[1] / "newer" / path.name
    theirs.parent.mkdir()
    theirs.symlink_to(path.resolve())
    home.owned.delete(str(path))
    assert theirs.read_bytes() == data and not path.is_symlink()


@pytest.mark.parametrize("kind", ["file", "assistant"])
def test_a_models_head_comes_with_it_and_is_its_draft(home, hub, cli, tmp_path, kind):
    model, head = (path.read_bytes() for path in wired_mtp.write(tmp_path, kind))
    hub.repos["org/otter"] = {
        "otter-Q8_0.gguf": model,
        "otter-Q4_0.gguf": model + bytes(32),
        "MTP/mtp-otter-BF16.gguf": head + bytes(32),
        "MTP/mtp-otter-Q8_0.gguf": head,
    }
    paths = [cli("pull", f"org/otter{tag}").out.strip() for tag in ("", ":Q4_0")]
    fetched = ["MTP/mtp-otter-Q8_0.gguf", "otter-Q8_0.gguf", "otter-Q4_0.gguf"]
    assert [name for name, _ in hub.downloads] == fetched
    report = cli("ask", "-m", "org/otter", "-n", 20, "--draft-tokens", 3, "--json", "hi").json
    assert report["draft"].endswith(fetched[0]) and report["accepted"] == report["drafted"] > 9
    for path, left in zip(paths, (2, 0), strict=True):
        home.owned.delete(path)
        assert len(cli("models", "--json").json) == left


def test_each_model_of_a_repository_gets_its_own_head_also_afterwards(hub, cli, tmp_path):
    model, head = (path.read_bytes() for path in wired_mtp.write(tmp_path, "file"))
    files = hub.repos["org/two"] = {"a-Q8_0.gguf": model, "MTP/b-Q4_0.gguf": model + bytes(32)}
    assert cli("pull", "org/two:Q4_0").out.strip().endswith("MTP/b-Q4_0.gguf")
    files |= {"mtp-a-Q4_0.gguf": head, "mtp-b-Q8_0.gguf": head + bytes(32)}
    assert cli("pull", "org/two:Q4_0").status == 0
    assert [name for name, _ in hub.downloads] == ["MTP/b-Q4_0.gguf", "mtp-b-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("published", "best"),
    [
        (["eagle3"], "eagle3"),
        (["dflash", "dflash2"], "dflash2"),
        (["eagle3", "dflash", "dspark"], "dspark"),
    ],
)
def test_the_best_kind_of_head_comes_with_its_model(hub, cli, tmp_path, published, best):
    scorer = {"lilicorr.hidden_size": 8}
    refused = wired_features.write_head(tmp_path / "2.gguf", "dflash", metadata=scorer)
    files = hub.repos["org/otter"] = {"dflash-2-otter-Q8_0.gguf": refused.read_bytes()}
    for kind in published:
        model, head = (path.read_bytes() for path in wired_features.write(tmp_path, kind))
        files |= {"otter-Q8_0.gguf": model, f"{kind}-otter-Q8_0.gguf": head}
    report = cli("ask", "-m", "org/otter", "-n", 20, "--draft-tokens", 3, "--json", "hi").json
    assert [name for name, _ in hub.downloads] == [f"{best}-otter-Q8_0.gguf", "otter-Q8_0.gguf"]
    assert report["draft"].endswith(f"{best}-otter-Q8_0.gguf")
    assert report["accepted"] == report["drafted"] > 9


def test_an_eagle3_head_that_is_published_later_is_pulled(hub, cli, tmp_path):
    model, head = (path.read_bytes() for path in wired_features.write(tmp_path, "eagle3"))
    files = hub.repos["org/otter"] = {"otter-Q8_0.gguf": model}
    assert cli("pull", "org/otter").status == 0
    files["eagle3-otter-Q8_0.gguf"] = head
    assert cli("pull", "org/otter").status == 0
    assert [name for name, _ in hub.downloads] == list(files)


def test_a_model_that_usually_has_no_head_is_found_without_the_hub_or_a_warning(hub, cli, tmp_path):
    hub.repos["org/otter"] = {"otter-Q8_0.gguf": tiny.write(tmp_path / "a.gguf").read_bytes()}
    first = cli("pull", "org/otter")
    hub.repos.clear()
    again = cli("pull", "org/otter")
    assert (again.status, again.out) == (0, first.out) and "warning" not in again.err


def test_a_repository_of_heads_names_a_draft(home, hub, cli, tmp_path):
    target, head = wired_mtp.write(tmp_path, "assistant")
    hub.repos["org/head"] = {"mtp-otter.gguf": head.read_bytes()}
    assert cli("pull", "org/head").status == 0
    hub.repos.clear()
    assert (
        "org--head"
        in cli("ask", "-m", target, "-md", "org/head", "-n", 2, "--json", "hi").json["draft"]
    )


def test_a_file_too_large_for_http_is_left_to_the_hubs_library(home, hub, data, cli, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "MAX_HTTP_DOWNLOAD_SIZE", 1000)
    monkeypatch.setattr("tui.hub.download._stream", None)
    hub.pause, job = 0.05, Transfer(lambda *_: hub.downloads and job.cancel.set())
    with pytest.raises(Cancelled):
        fetch(home, ["org/m-GGUF"], job)
    assert not list(hub_cache().rglob("*.incomplete"))
    hub.pause = 0
    assert Path(cli("pull", "org/m-GGUF").out.strip()).read_bytes() == data
    assert len(cli("models", "--json").json) == 1


def share(blob):
    """What the hub's library does with each file that came over Xet."""
    size, cache = blob.stat().st_size, hub_cache()
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="ab" * 32, cache_dir=cache, expected_size=size
    )


def copies_on_disk(data):
    real = (path for path in hub_cache().rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.read_bytes() == data for path in real)


def test_rm_frees_a_shared_blob_with_its_last_user(hub, data, cli):
    hub.repos["org/copy"] = {"copy-Q8_0.gguf": data, "again-Q8_0.gguf": data}
    refs = ("org/m-GGUF", "org/copy:copy-Q8_0.gguf", "org/copy:again-Q8_0.gguf")
    paths = [Path(cli("pull", ref).out.strip()) for ref in refs]
    for blob in {path.resolve() for path in paths}:
        share(blob)
    assert copies_on_disk(data) == 1
    while paths:
        assert all(path.read_bytes() == data for path in paths)
        assert cli("rm", paths.pop(0)).status == 0
    assert copies_on_disk(data) == 0


def test_rm_keeps_a_shared_blob_that_another_tool_uses(hub, data, cli):
    hub.repos["org/copy"] = {"copy.gguf": data}
    theirs = Path(huggingface_hub.hf_hub_download("org/copy", "copy.gguf", cache_dir=hub_cache()))
    ours = Path(cli("pull", "org/m-GGUF").out.strip())
    share(theirs.resolve()), share(ours.resolve())
    assert cli("rm", ours).status == 0
    assert theirs.read_bytes() == data and not ours.is_symlink()
