import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.documents import SCAN, lines, pdf, write_files
from tui.base.errors import DeckError
from tui.message.parts import Attachment, Paste, Text
from tui.session.chat import folders
from tui.session.chat.attachments import Attacher
from tui.store.message import Message
from tui.store.title import title_of


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return tmp_path / "project"


def attached(name):
    attacher = Attacher()
    content = "".join(file.text for file in attacher.named(name))
    return content, sorted(attacher.from_folders), dict(attacher.left_out)


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.log\nbuild/\n/top.txt\n", "!keep.log\n/b.py\n"),
        ("*\n!*/\n!*.py\n", ""),
        ("src/**\n!src/b.py\n", ""),
        ("src/*\n!src/deep/\n", "*.log"),
        ("build\n!build/a.py\n[\n!\n\\\n", "deep/\n!deep/b.py"),
        ("\ufeff*.log\r\n# top.txt\r\n**/deep/*.py  \r\n", "!*.log\r\n"),
        ("*.log\nbuild/\n", "!build/\n!deep/\n"),
    ],
)
def test_a_folder_has_the_files_that_git_sees(project, outer, inner):
    names = ("top.txt", "a.py", "b.py", "x.log", "keep.log", "mine.txt", "a.swp")
    places = ("", "src/", "src/deep/", "build/", "src/build/")
    write_files(project, {place + name: "x" for place in places for name in names})
    subprocess.run(["git", "init", "-q"], check=True)
    rules = {".gitignore": outer, "src/.gitignore": inner, ".git/info/exclude": "mine.txt"}
    config = f"[core]\nexcludesFile = {project.parent}/global"
    write_files(project, rules | {"../gitconfig": config, "../global": "*.swp"})
    for folder in ("./", "src/"):
        command = ["git", "ls-files", "--others", "--exclude-standard", folder]
        assert attached(folder)[1] == sorted(subprocess.check_output(command, text=True).split())


def test_an_ignored_folder_is_taken_if_it_is_named(project):
    write_files(project, {".gitignore": "out/\n*.log", "out/a.txt": "x", "out/a.log": "x"})
    assert attached("out")[1:] == (["out/a.txt"], {"out/a.log": "ignored"})


def test_secrets_and_links_stay_behind(project):
    names = (".env", ".env.local", "prod.env", "a/id_rsa", "tls.KEY", ".npmrc", "secrets/db")
    secret = dict.fromkeys((*names, "credentials.json"), "hunter2")
    secret["deploy.txt"] = "hunter2 -----BEGIN PRIVATE KEY-----\n" + "A" * 64
    secret["settings.py"] = "hunter2 = 'ghp_" + "a" * 36 + "'"
    plain = dict.fromkeys((".env.example", "secrets.py", "secrets/vault.py"), "fine")
    write_files(project, secret | plain | {".aws/config": "hunter2", "../out/a.txt": "hunter2"})
    links = {"out": "../out", "b.txt": "../out/a.txt", "c.txt": ".env", "loop": "."}
    for name, target in links.items():
        Path(name).symlink_to(target)
    content, taken, left_out = attached(".")
    assert "hunter2" not in content and taken == sorted(plain)
    assert left_out == dict.fromkeys((*secret, ".aws/"), "secret") | dict.fromkeys(links, "link")
    assert attached("* .env*")[0] == "fine" * 2
    assert attached(".env")[0] == "hunter2"  # named alone


def test_documents_give_their_text_and_the_rest_is_named(project):
    odd = {"b.pdf": pdf(SCAN), "c.pdf": "%PDF-", "d.bin": bytes(range(256)), "e": "x" * (2 << 20)}
    write_files(project, {"a.pdf": pdf(lines("hello")), "f.txt": "é".encode("utf-16"), **odd})
    os.mkfifo("pipe")
    content, _, left_out = attached(".")
    assert content == "a.pdf:\n```pdf\n[Page 1]\nhello\n```\nf.txt:\n```txt\né\n```\n"
    reasons = ("scanned", "unreadable", "not text", "too large", "not text")
    assert left_out == dict(zip((*odd, "pipe"), reasons, strict=True))
    Path("f.txt").write_text("changed")
    assert "changed" in attached(".")[0]


def test_a_huge_or_empty_folder_is_refused(project, monkeypatch):
    write_files(project, {f"big/{n}.txt": "x" * 900_000 for n in range(5)} | {"none/.env": "x"})
    with pytest.raises(DeckError, match="more text than the limit"):
        attached("big")
    with pytest.raises(DeckError, match=r"no file to attach. Left out: none/.env \(secret\)"):
        attached("none")
    monkeypatch.setattr(folders, "MAX_ENTRIES", 4)
    with pytest.raises(DeckError, match="more than 4 files"):
        attached("big")


def test_a_range_takes_lines(project):
    write_files(project, {"a.py": "1\r\n2\f\r\n3\r\n4\r\n"})
    assert Attacher().at("a.py:2-3") == [Attachment("a.py:2-3", "2\f\n3\n")]


@pytest.mark.parametrize(
    ("message", "title"),
    [
        (["Why does ", "@src/a.py", " fail on (", "@b/", ")?"], "Why does a.py fail on (b/)?"),
        (["@a.py", " ", "@b.py", " ", "@c", "@d", "\n\n", "Compare"], "a.py b.py c … Compare"),
        (["@docs/report.pdf"], "report.pdf"),
        (["@shot.png", "Describe", Paste("private")], "shot.png Describe …"),
    ],
)
def test_a_title_names_files(message, title):
    def part(piece):
        if not isinstance(piece, str):
            return piece
        return Attachment(piece[1:], "private") if piece[0] == "@" else Text(piece)

    assert title_of([Message("user", tuple(map(part, message)))]) == title
