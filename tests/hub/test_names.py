"""Resolving a hub reference to the right file."""

from pathlib import Path

import pytest

from tests.support import checkpoint
from tui.hub.pull import offers
from tui.hub.transfer import Transfer
from tui.library.refs import HubRef, parse_ref
from tui.selftest import tiny, wired_mtp

OLD = "0123abcd" * 5


@pytest.fixture
def data(tmp_path):
    return tiny.write(tmp_path / "source.gguf", quantized=True).read_bytes()


@pytest.fixture
def pulled(cli):
    def pull(name):
        done = cli("pull", name)
        assert done.status == 0, done.err
        return Path(done.out.strip())

    return pull


def distinct(data, *names):
    return {name: data + bytes(32 * index) for index, name in enumerate(names)}


@pytest.mark.parametrize(
    ("name", "ref"),
    [
        ("a/b:q4_k_m", HubRef("a/b", "Q4_K_M")),
        ("hf.co/a/b:latest", HubRef("a/b")),
        ("a/b:Quality", HubRef("a/b", "Quality")),
        ("a/b:MTP/x y.GGUF", HubRef("a/b", file="MTP/x y.GGUF")),
        ("https://huggingface.co/a/b/tree/main", HubRef("a/b")),
        (
            "https://huggingface.co/a/b/tree/v1.2/x/q4_0",
            HubRef("a/b", None, None, "v1.2", "x/q4_0"),
        ),
        ("hf.co/a/b/resolve/main/x%20y%23.gguf?download=true", HubRef("a/b", file="x y#.gguf")),
        ("hf.co/a/b/blob/refs%2Fpr%2F3/x.gguf", HubRef("a/b", None, "x.gguf", "refs/pr/3")),
        ("hf.co/a/b/blob/refs/pr/3/d/x.gguf", HubRef("a/b", None, "d/x.gguf", "refs/pr/3")),
        (f"hf.co/a/b/tree/{OLD}?show_file_info=x.gguf", HubRef("a/b", None, "x.gguf", OLD)),
        ("hf.co/a/b/blob/..%2F..%2Fx/x.gguf", None),
        ("models/b.gguf", None),
        ("../b", None),
    ],
)
def test_references(name, ref):
    assert parse_ref(name) == ref
    assert ref is None or parse_ref(str(ref)) == ref


FILES = (
    *("mix-I-Quality.gguf", "mix-Quality.gguf", "mix-Compact.gguf", "mix-UD-Q4_K_M.gguf"),
    *("mix-Q4_K_M.gguf", "mix-UD-Q5_K_XL.gguf", "Q4_0/m.gguf", "Q8_0/m.gguf", "m.gguf"),
)
MEANT = {
    "I-Quality": "mix-I-Quality.gguf",
    "quality": "mix-Quality.gguf",
    "mix-Quality.gguf": "mix-Quality.gguf",
    "UD-Q4_K_M": "mix-UD-Q4_K_M.gguf",
    "Q4_K_M": "mix-Q4_K_M.gguf",
    "Q5_K_XL": "mix-UD-Q5_K_XL.gguf",
    "Q8_0/m.gguf": "Q8_0/m.gguf",
    "m.gguf": "m.gguf",
    "latest": "Q8_0/m.gguf",
}


@pytest.mark.parametrize("order", [1, -1])
def test_a_tag_gives_its_file_whatever_is_on_disk_already(hub, data, pulled, order):
    files = hub.repos["org/mix"] = distinct(data, *FILES)
    pulled("org/mix:Q8_0")
    for tag in list(MEANT)[::order]:
        assert pulled(f"org/mix:{tag}").read_bytes() == files[MEANT[tag]], tag
    assert len(hub.downloads) == len(set(MEANT.values()))
    hub.repos.clear()
    for tag, name in MEANT.items():
        assert pulled(f"org/mix:{tag}").read_bytes() == files[name], tag


@pytest.mark.parametrize("tag", ["Q4", "Q4_K", "ality", "UD-Q4_0", "x.gguf"])
def test_a_tag_that_only_resembles_a_name_is_refused(tag):
    assert parse_ref(f"a/b:{tag}").choose(FILES) is None


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("a/b:Q4_K_M", ["big-Q4_K_M.gguf", "big-Q4_K_M-abliterated.gguf", "big-MTP-Q4_K_M.gguf"]),
        ("hf.co/a/b/tree/main/v2/Q8_0", ["v2/Q8_0/m.gguf", "v1/Q8_0/m.gguf", "m-Q8_0.gguf"]),
    ],
)
def test_the_first_of_these_is_meant(name, paths):
    assert parse_ref(name).choose(sorted(paths)) == paths[0]


def test_a_file_that_only_nearly_fits_is_not_used_without_a_word(hub, data, pulled, cli):
    hub.repos["org/m"] = distinct(data, "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf")
    pulled("org/m:UD-Q4_K_M")
    hub.limited = {"Retry_After": 1}
    assert "m-UD-Q4_K_M is used" in cli("pull", "org/m:Q4_K_M").err


@pytest.mark.parametrize("revision", [OLD, OLD[:7]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_link_gives_its_revision_and_a_name_gives_main(hub, data, pulled, revision, order):
    hub.repos["org/m"] = {"m-Q8_0.gguf": data}
    hub.revisions["org/m"] = {OLD: {"m-Q8_0.gguf": data + bytes(32)}}
    link = f"https://huggingface.co/org/m/blob/{revision}/m-Q8_0.gguf"
    for _ in ("online", "offline"):
        for name, size in [(link, len(data) + 32), ("org/m:Q8_0", len(data))][::order]:
            assert pulled(name).stat().st_size == size
        hub.repos.clear()
    assert len(hub.downloads) == 2


def test_a_conversion_of_another_revision_is_kept_apart(hub, pulled):
    hub.repos["org/st"] = checkpoint.repository()
    hub.revisions["org/st"] = {OLD: checkpoint.repository()}
    old = pulled(f"hf.co/org/st/tree/{OLD}")
    made = old.stat().st_mtime_ns
    assert pulled("org/st") != old == pulled(f"hf.co/org/st/tree/{OLD}")
    assert old.stat().st_mtime_ns == made


@pytest.mark.parametrize(
    "name", ["otter-imatrix", "mtp-otter", "MTP/otter", "otter-no-mmproj", "eagle3-otter"]
)
def test_a_model_is_not_hidden_for_a_word_in_its_name(hub, data, pulled, name):
    hub.repos["org/m"] = distinct(data, f"{name}-Q4_0.gguf", "plain-Q8_0.gguf")
    assert pulled("org/m:Q4_0").read_bytes() == data


@pytest.mark.parametrize(
    "options",
    [
        {"family": "clip"},
        {"family": "eagle3"},
        {"family": "bert"},
        {"metadata": {"general.type": "adapter"}},
        {"metadata": {"general.type": "imatrix", "tokenizer.ggml.tokens": ""}},
    ],
)
def test_a_side_file_is_known_by_its_header(hub, data, pulled, tmp_path, options):
    side = tiny.write(tmp_path / "side.gguf", **options).read_bytes()
    hub.repos["org/m"] = {"a-Q8_0.gguf": side, "otter.gguf": side, "otter-Q4_0.gguf": data}
    assert pulled("org/m").read_bytes() == data
    assert [offer.label for offer in offers(HubRef("org/m"), Transfer())] == ["Q4_0"]


def test_a_head_is_known_by_its_header(hub, cli, tmp_path):
    model, head = (path.read_bytes() for path in wired_mtp.write(tmp_path, "assistant"))
    hub.repos["org/m"] = {"otter-Q8_0.gguf": model, "assistant-Q8_0.gguf": head}
    report = cli("ask", "-m", "org/m", "-n", 2, "--json", "hi").json
    assert [Path(report[key]).name for key in ("model", "draft")] == list(hub.repos["org/m"])


def test_names_decide_where_headers_cannot_be_read(hub):
    names = ("m-imatrix-Q4_0", "mmproj-F16", "imatrix", "MTP/mtp-m-Q8_0", "dflash-m-BF16")
    hub.repos["org/m"] = {f"{name}.gguf": b"?" for name in names}
    assert [(o.label, o.size) for o in offers(HubRef("org/m"), Transfer())] == [("Q4_0", 3)]


def test_the_quantizations_of_a_model_take_one_look(hub, data):
    hub.repos["org/m"] = distinct(data, *(f"m-Q{n}_K.gguf" for n in range(2, 7)), "mmproj.gguf")
    offers(HubRef("org/m"), Transfer())
    assert len(hub.header_reads) == 2
