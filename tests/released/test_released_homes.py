"""Each `COMMIT/home` was written by that commit, and must open with nothing lost.

draftdeck never writes a config, a theme or a schema file, so those stand for a user's own.
"""

import sqlite3

import pytest

from tests.released import stored
from tests.released.reasoners import REPLIES
from tests.released.recordings import restricted
from tests.support.chats import contents
from tests.support.sessions import driving
from tui.base.errors import DeckError
from tui.message import parts
from tui.store import database
from tui.ui import themes

only_434dfa7 = pytest.mark.parametrize("commit", ["434dfa7"])
only_2001514 = pytest.mark.parametrize("commit", ["2001514"])
since_2001514 = pytest.mark.parametrize("commit", ["2001514", "ba06861"])


def check_chats(home, expected):
    """Every version of every message, and the chosen branch, is as `expected` has it by key."""
    newest_first = sorted(expected.values(), key=lambda chat: -chat["updated"])
    assert [(summary.title, summary.messages) for summary in home.chats.summaries()] == [
        (chat["title"], len(chat["branch"])) for chat in newest_first
    ]
    for key, chat in expected.items():
        assert restricted(stored.described(home.chats.find(key)), chat) == chat
        assert home.chats.find(key).damage is None


def test_every_version_of_every_message_is_read(release, home):
    check_chats(home, stored.database_chats(release / "home/chats.db"))


async def test_a_session_stores_the_chats_that_the_database_refused(release, home):
    async with driving() as user:
        assert not user.told
    refused = stored.journal_chats(release / "home/unsent")
    check_chats(home, stored.database_chats(release / "home/chats.db") | refused)


async def test_a_session_opens_the_settings_and_adds_a_version_to_a_chat(release, home):
    async with driving(resume=True) as user:
        now = user.now
        assert (now.requested.profile, now.pairing.draft.label) == ("work", "small")
        assert now.requested.settings.keys == {"next": "ctrl+b"}
        if release.name != "434dfa7":  # whose key for a race result fits more than one model
            assert now.library.speedups[now.pairing.draft.key]["json"] > 0
        before = contents(home.chats.load(1))
        await user.conversation.open(await user.session.archive.load(1))
        spans = user.now.chat.messages[1].details.spans
        assert sum(span.length for span in spans) == len(before[1])
        user.conversation.regenerate()
        await user.rest()
        user.conversation.step_version(-1)
        assert contents(await user.stored()) == before
    theme = themes.load(home.paths.themes)[0][home.state.read().theme]
    assert theme.colors["accent"].hex == "#FF875F"


@only_434dfa7
async def test_the_last_chat_and_the_text_in_the_state_file_come_back(release):
    async with driving(resume=True) as user:
        assert user.now.chat.messages[1].parts[0] == parts.Reasoning("\nhmm\n", closed=True)
        assert user.box == "half typed"
    async with driving() as user:
        assert user.box == "half typed"


@since_2001514
async def test_unsaved_settings_and_hidden_panes_come_back(release, home):
    async with driving(resume=True) as user:
        assert user.now.requested.settings.sampling.top_k == 7
    assert home.state.read().hidden_panes == ["gauges"]


@since_2001514
async def test_a_profiles_schema_constrains_the_reply(release):
    async with driving(profile="verdict", chat_id=4) as user:
        user.conversation.regenerate()
        await user.rest()
        assert user.messages[-1].lstrip().startswith("{")


@since_2001514
async def test_the_journals_text_comes_back_and_its_edit_is_still_an_edit(release):
    def as_stored(entry):
        return [stored.part(raw) for raw in entry["parts"]]

    def as_loaded(unsent):
        return [stored.described_part(part) for part in unsent.parts]

    typed, edit = stored.journal_entries(release / "home/unsent", "unsent")
    (cleared,) = stored.journal_entries(release / "home/unsent", "set_aside")
    for _ in range(2):  # the second run reads the journal that the first one wrote
        async with driving(resume=True) as user:
            restored = map(as_loaded, (user.outbox.box, *user.outbox.held))
            assert sorted(restored) == sorted(map(as_stored, (typed, edit)))
            assert as_stored(cleared) in map(as_loaded, user.outbox.history)
    async with driving(resume=True) as user:
        if not user.outbox.box.edits:  # the edit waits until the box is empty
            user.outbox.discard()
            await user.rest()
        assert as_loaded(user.outbox.box) == as_stored(edit)
        await user.say()
        chat = await user.stored()
    assert as_loaded(chat.messages[-2]) == as_stored(edit)
    assert chat.tree.versions(chat.messages[-2]) == [
        edit["edits"]["message"],
        chat.messages[-2].key,
    ]


@only_2001514
@pytest.mark.parametrize(("chat_id", "model"), [(6, "think"), (8, "mistral"), (9, "spelling")])
async def test_reasoning_that_was_cut_off_is_continued(release, chat_id, model):
    pieces = REPLIES[model]
    closing = next(piece for piece in pieces if piece in ("</think>", "[/THINK]"))
    end = pieces.index(closing)
    async with driving(chat_id=chat_id, target=model, sampling={"temperature": 0}) as user:
        user.conversation.continue_reply()
        await user.rest()
        reply = (await user.stored()).messages[-1]
    assert [stored.described_part(part) for part in reply.parts] == [
        ("reasoning", "".join(pieces[1:end]), True, (pieces[0], closing)),
        ("text", "".join(pieces[end + 1 :])),
    ]


@pytest.fixture
def old_chats(release):
    path = release / "home/chats.db"
    if stored.version(path) == database.VERSION:
        pytest.skip("this release's chats are at the current version")
    return path


def test_the_upgrade_keeps_one_private_copy(old_chats, home):
    check_chats(home, stored.database_chats(old_chats))
    home.chats.rename(1, "again")
    (kept,) = home.paths.data.glob("chats.db.*")
    assert kept.name == f"chats.db.v{stored.version(old_chats)}"
    assert kept.stat().st_mode & 0o777 == 0o600
    assert stored.dump(kept) == stored.dump(old_chats)
    assert stored.version(kept) == stored.version(old_chats)
    assert stored.version(home.paths.chats) == database.VERSION


def test_an_upgrade_that_fails_changes_nothing_and_the_chats_are_still_read(
    old_chats, home, monkeypatch
):
    *earlier, last = database._UPGRADES

    def runs_out_of_room(db):
        last(db)
        if db.execute("PRAGMA database_list").fetchone()[2]:  # on disk
            raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(database, "_UPGRADES", (*earlier, runs_out_of_room))
    with pytest.raises(DeckError, match="disk is full"):
        home.chats.rename(1, "again")
    check_chats(home, stored.database_chats(old_chats))
    assert stored.dump(home.paths.chats) == stored.dump(old_chats)
    assert stored.version(home.paths.chats) == stored.version(old_chats)
    assert not list(home.paths.data.glob("chats.db.*"))
