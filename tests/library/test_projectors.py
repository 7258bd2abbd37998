import pytest

from tui.config.settings import LoadSettings
from tui.library.placement import plan
from tui.selftest import tiny
from tui.selftest.pictures import picture, write_projector, write_seeing


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["otter-Q8_0", "otter-Q4_K_M", "mmproj-F16"], "mmproj-F16"),
        (["otter-Q8_0", "mmproj-model-f16"], "mmproj-model-f16"),
        (["otter-Q8_0", "stoat-Q8_0", "mmproj-F16"], None),
        (["otter-Q8_0", "stoat-Q8_0", "mmproj-stoat-F16"], None),
        (["otter-Q8_0", "stoat-Q8_0", "mmproj-stoat", "otter.mmproj-Q8_0"], "otter.mmproj-Q8_0"),
        (["otter-Q8_0", "mmproj-otter-wide"], None),
    ],
)
def test_a_model_gets_the_projector_that_is_its_own(home, files, expected):
    for name in files:
        path = home.paths.models / f"{name.removesuffix('-wide')}.gguf"
        if "mmproj" in name:
            write_projector(path, width=96 if "wide" in name else tiny.WIDTH)
        else:
            tiny.write(path)
    by_path = home.catalog.find(str(home.paths.models / "otter-Q8_0.gguf"))
    for model in (by_path, home.catalog.find("otter-Q8_0")):
        assert (model.projector and model.projector.name) == expected


def test_the_estimate_counts_it_and_a_bidirectional_one_widens_the_batch(home, tmp_path):
    for kind, batch in (("idefics3", 128), ("gemma3", 512)):
        model = home.catalog.find(str(write_seeing(tmp_path / kind, kind)))
        seeing, blind = (
            plan(model, None, (), 1 << 40, LoadSettings(mmproj=m)) for m in (None, "off")
        )
        assert seeing.ram_needed - blind.ram_needed >= model.projector.size_bytes
        assert (seeing.target.batch, blind.target.batch) == (batch, 128)


def test_ask_takes_an_image_and_the_flag_names_a_projector(cli, home, tmp_path):
    (shot := tmp_path / "shot.png").write_bytes(picture())
    write_seeing(home.paths.models)
    moved = (home.paths.models / "mmproj-seer-F32.gguf").rename(tmp_path / "eyes.gguf")
    ask = ("ask", "-m", "seer", "-n", 4, "-f", shot, "what?")
    assert "can't see images" in (refused := cli(*ask)).err and refused.status == 1
    reply = cli(*ask, "--mmproj", moved, "--json").json
    assert "[image]what?" in reply["prompt"] and min(reply["prompt_tokens"]) == -1
    wide = write_projector(tmp_path / "wide.gguf", width=96)
    for name, words in ((wide, "another model"), (shot, "not a GGUF"), ("none", "no projector at")):
        assert words in cli(*ask, "--mmproj", name).err
    assert cli("profiles", "save", "p", "-m", "seer", "--mmproj", moved).status == 0
    assert cli("ask", "--profile", "p", "-n", 4, "-f", shot, "what?").status == 0
    assert "turned off" in cli("ask", "--profile", "p", "--no-mmproj", "-f", shot, "what?").err


def test_pull_brings_the_projector_also_for_a_model_that_is_here(cli, hub, tmp_path):
    model = tiny.write(tmp_path / "m.gguf").read_bytes()
    projector = write_projector(tmp_path / "p.gguf").read_bytes()
    projectors = {"mmproj-F32.gguf": projector + bytes(64), "mmproj-F16.gguf": projector}
    hub.repos["org/new"] = {"new-Q8_0.gguf": model, **projectors}
    hub.repos["org/old"] = {"old-Q8_0.gguf": model + bytes(32)}
    cli("pull", "org/new"), cli("pull", "org/old")
    hub.repos["org/old"] |= projectors
    cli("pull", "org/old")
    found = {model["name"]: model["projector"] for model in cli("models", "--json").json}
    assert all(found[name].endswith("mmproj-F16.gguf") for name in ("new-Q8_0", "old-Q8_0"))
    assert "mmproj-F32" not in found
