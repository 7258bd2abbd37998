"""`home/` was written by commit 434dfa7, and `commands.jsonl` holds what that answered in it."""

import contextlib
import io
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.support.chats import contents
from tests.support.sessions import driving
from tui.base.errors import DeckError
from tui.message import parts
from tui.store import database
from tui.ui import themes

HERE = Path(__file__).parent
OLD_CHATS = HERE / "home/chats.db"


@pytest.fixture(autouse=True)
def released(home, models):
    shutil.copytree(HERE / "home", home.paths.data, dirs_exist_ok=True)
    for path in (home.paths.state, home.profiles.path("work")):
        path.write_text(os.path.expandvars(path.read_text()))
    for path in models.values():
        os.utime(path, ns=(1, 1))  # race results were kept by a model's size and time


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [*db.iterdump(), *db.execute("PRAGMA user_version")]


def key_paths(value, at=""):
    if isinstance(value, dict):
        return {
            p for key, item in value.items() for p in {at + key, *key_paths(item, f"{at}{key}.")}
        }
    return {p for item in value for p in key_paths(item, at)} if isinstance(value, list) else set()


def test_the_command_lines_give_what_they_gave(cli, hub, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    for recorded in (HERE / "commands.jsonl").read_text(encoding="utf-8").splitlines():
        then = json.loads(os.path.expandvars(recorded))
        now = cli(*then["line"].split())
        assert now.status == then["status"], (then["line"], now.err)
        if "json" in then:
            assert now.json == then["json"]
        if "text" in then:
            assert now.out == then["text"]
        if "keys" in then:
            assert key_paths(now.json) >= set(then["keys"]), then["line"]


async def test_a_session_opens_all_of_it(home):
    async with driving(resume=True) as user:
        now = user.now
        assert (now.asked.profile, now.pairing.draft.label) == ("work", "small")
        assert now.asked.settings.keys == {"next": "ctrl+b"} and user.box == "half typed"
        assert now.library.speedups[now.pairing.draft.key]["json"] > 0
        assert now.chat.messages[1].parts[0] == parts.Reasoning("\nhmm\n", closed=True)
        before = contents(home.chats.load(1))
        await user.conversation.open(await user.session.archive.load(1))
        assert sum(span.length for span in user.now.chat.messages[1].details.spans) == len(
            before[1]
        )
        user.conversation.regenerate()
        await user.rest()
        user.conversation.step_version(-1)
        assert contents(await user.stored()) == before
    async with driving() as user:
        assert user.box == "half typed"
    assert (
        themes.load(home.paths.themes)[0][home.state.read().theme].colors["accent"].hex == "#FF875F"
    )


def test_the_upgrade_keeps_one_private_copy(home):
    assert [chat.id for chat in home.chats.summaries()] == [4, 3, 1]
    home.chats.rename(1, "again")
    (kept,) = home.paths.data.glob("chats.db.*")
    assert kept.name == "chats.db.v1" and kept.stat().st_mode & 0o777 == 0o600
    assert dump(kept) == dump(OLD_CHATS) and dump(home.paths.chats)[-1] == (2,)


def test_an_upgrade_that_fails_changes_nothing_and_the_chats_are_still_read(home, monkeypatch):
    def runs_out_of_room(db):
        database._to_version_2(db)
        if db.execute("PRAGMA database_list").fetchone()[2]:  # on disk
            raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(database, "_UPGRADES", (None, runs_out_of_room))
    with pytest.raises(DeckError, match="disk is full"):
        home.chats.rename(1, "again")
    assert contents(home.chats.load(1))[::2] == ["first question", "café 語"]
    assert dump(home.paths.chats) == dump(OLD_CHATS) and not list(
        home.paths.data.glob("chats.db.*")
    )
