import io
import os
import subprocess
import unicodedata

import pytest

from tests.support.terminal import DRAFTDECK

WORDS = "Réponds en français.\n\nSois bref, s’il te plaît."


def system_of(cli, *flags):
    return cli("ask", "-m", "big", "-n", "1", "--json", *flags, "hi").json["prompt"]


def test_a_saved_prompt_is_used_by_name(cli, models):
    assert cli("prompts", "save", "Brief", WORDS).status == 0
    assert WORDS in system_of(cli, "--system-name", "brief")
    assert cli("prompts", "--json").json == [{"name": "Brief", "text": WORDS, "problem": None}]
    assert "Did you mean Brief?" in cli("ask", "--system-name", "Breif", "hi").err
    assert cli("ask", "--system-name", "Brief", "--system", "x", "hi").status == 2


def test_nothing_is_replaced_unasked(cli, home, monkeypatch):
    cli("prompts", "save", "a", "one")
    cli("prompts", "save", "b", "two")
    assert "--replace" in cli("prompts", "save", "A", "other").err
    assert "already" in cli("prompts", "rename", "b", "A").err
    assert "empty" in cli("prompts", "save", "a", " ", "--replace").err
    assert "can't be" in cli("prompts", "save", "../c", "x").err
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"piped\r\n")))
    assert cli("prompts", "save", "a", "--replace").status == 0
    assert cli("prompts", "rename", "a", "A").status == cli("prompts", "delete", "b").status == 0
    assert [(p.name, p.text) for p in home.system_prompts.listing()] == [("A", "piped")]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("été.md", WORDS.encode()),
        ("été.txt", f"{WORDS}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("ÉTÉ.TXT", WORDS.encode("utf-16")),
        (unicodedata.normalize("NFD", "été.md"), WORDS.replace("\n", "\r").encode()),
    ],
)
def test_a_file_as_an_editor_saves_it(cli, home, name, data):
    home.paths.system_prompts.mkdir(parents=True)
    (home.paths.system_prompts / name).write_bytes(data)
    (home.paths.system_prompts / "._été.md").write_bytes(b"\0\5\26\7")
    assert cli("prompts", "show", "été").out == f"{WORDS}\n"
    assert len(cli("prompts", "--json").json) == 1


def test_a_file_that_cannot_be_used_says_why_and_spares_the_others(cli, home):
    (folder := home.paths.system_prompts).mkdir(parents=True)
    contents = {"blank.md": b"\n", "good.md": b"Hi.", "huge.md": b"x" * (5 << 20)}
    for name, data in (contents | {"twin.md": b"a", "twin.txt": b"b"}).items():
        (folder / name).write_bytes(data)
    problems = {row["name"]: row["problem"] for row in cli("prompts", "--json").json}
    assert problems["good"] is None and "is empty" in problems["blank"]
    assert "larger than" in problems["huge"] and "twin.md or twin.txt" in problems["twin"]


def test_a_pipe_gets_the_accents_in_the_c_locale(home):
    home.system_prompts.save("fr", WORDS, replace=False)
    c_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = subprocess.check_output(
        [*DRAFTDECK, "prompts", "show", "fr"], env=os.environ | c_locale
    )
    assert shown.decode() == f"{WORDS}\n"
