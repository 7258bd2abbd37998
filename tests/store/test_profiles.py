import pytest

from tui.base.errors import DeckError
from tui.config import layers

PROFILE = 'target = "m.gguf"\nsystem = "é"\n[sampling]\ntemperature = 1\n'


@pytest.fixture
def write(home):
    def put(content, name="p"):
        home.paths.profiles.mkdir(exist_ok=True)
        path = home.paths.profiles / f"{name}.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_hand_edited_files(home, write, encoding):
    system = "Réponds en français."
    write(PROFILE.replace("é", system).replace("\n", "\r\n").encode(encoding))
    beside = write("", "m").rename(home.paths.profiles / "m.gguf")
    expected = {"target": str(beside), "system": system, "sampling": {"temperature": 1}}
    assert home.profiles.load("p") == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PROFILE + "top_p = 7", "sampling.top_p must be a number from 0 to 1, not 7"),
        (PROFILE + "top_k = true", "sampling.top_k must be"),
        (PROFILE + "temprature = 1", "Did you mean sampling.temperature"),
        ('target = "m"\nseed = 1', "Did you mean sampling.seed"),
        ('target = "m"\nsampling = 1', "must be a table"),
        ("system = 'x'", "target is missing"),
        ("target = ", "not valid TOML"),
        ("target = 'Привет".encode() + b"\x98'", "Save it as UTF-8"),
        ("#" * (1 << 21), "larger than the limit"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_mistake_names_the_file_and_hides_no_other_profile(home, write, content, words):
    path = write(content)
    write(PROFILE, "good")
    good, bad = home.profiles.listing()
    assert words in bad.problem and str(path) in bad.problem and good.problem is None


def test_a_newer_version_is_refused_and_left_untouched(home, write):
    path = write("version = 2\n" + PROFILE)
    with pytest.raises(DeckError, match="newer"):
        home.profiles.save("p", {"target": "x"})
    assert path.read_text() == "version = 2\n" + PROFILE


@pytest.mark.parametrize("name", ["../x", "a/b", "a\\b", "..", "", "a\0", "x" * 300])
def test_a_name_cannot_leave_the_folder(home, name):
    with pytest.raises(DeckError, match="can't be a profile's name"):
        home.profiles.save(name, {"target": "x"})


def test_two_copies_keep_each_others_changes(home):
    seen = {"target": "m", "system": "old"}
    home.profiles.save("p", seen)
    home.profiles.save("p", seen | {"draft": "off"}, seen)
    home.profiles.save("p", {"target": "n"}, seen)
    assert home.profiles.load("p") == {"target": "n", "draft": "off"}


def test_a_full_disk_leaves_the_old_profile_whole(home, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    home.profiles.save("p", {"target": "old"})
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DeckError, match="the disk is full"):
        home.profiles.save("p", {"target": "new"})
    assert home.profiles.load("p") == {"target": "old"}
    assert not list(home.paths.profiles.glob(".*.part"))


@pytest.mark.parametrize(
    "section", ["[sampling]\ntop_k = 7", "sampling.top_k = 7", "sampling = {top_k = 7}"]
)
def test_saving_changes_only_the_lines_that_it_must(home, write, section):
    path = write(f"# mine\ntarget = '~/m.gguf'  # the big one\ndraft = 'small'\n{section}  # few\n")
    seen = home.profiles.load("p")
    changed = {"system": 'a\n\x1b"', "sampling.seed": 1, "load.rpc": ["a:1"], "draft": None}
    home.profiles.save("p", layers.apply(seen, changed), seen)
    assert home.profiles.load("p") == layers.apply(seen, changed)
    assert path.read_text().startswith("# mine\ntarget = '~/m.gguf'  # the big one\n")
    assert "# few" in path.read_text()
