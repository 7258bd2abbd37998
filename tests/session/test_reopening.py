"""A reopened chat's cache comes from disk."""

import os

import pytest

from tests.support.sessions import driving
from tui.selftest import tiny, wired_mtp
from tui.store.caches import ChatCaches, Record

LONG = "Tell me about the harbour. " * 20
GREEDY = {"sampling": {"temperature": 0, "max_tokens": 12}}


def stored(home):
    return sorted((home.paths.cache / "chats").glob("*"), key=lambda path: path.suffix)


async def turn(text, resume=True, **flags):
    async with driving(resume=resume, **(GREEDY | flags)) as user:
        await user.say(text)
        return user.now.chat.messages[-1]


@pytest.mark.parametrize("kind", [*tiny.KINDS, "ring", "head"])
async def test_it_is_not_read_again_and_the_reply_is_the_same(home, tmp_path, kind):
    flags = {"load": {"swa_full": False}} if kind == "ring" else {}
    if kind == "head":
        path, _ = wired_mtp.write(tmp_path, "inside")
    else:
        path = tiny.write(tmp_path / "m.gguf", kind.replace("ring", "sliding"), quantized=True)
    flags["target"] = str(path)
    async with driving(**(GREEDY | flags)) as user:
        await user.say(LONG)
        await user.say("Go on.")
        expected = user.now.chat.messages[-1].content
    await turn(LONG, resume=False, **flags)
    reply = await turn("Go on.", **flags)
    assert reply.content == expected and reply.details.stats.prompt_evaluated < 60


@pytest.mark.parametrize(
    "change",
    [{"target": "small"}, {"load": {"cache_type": "q8_0"}}, {"system": "Be brief."}, "damage"],
)
async def test_it_is_not_used_once_anything_has_changed(home, models, change):
    await turn(LONG, target="big")
    record, state = stored(home)
    before = record.read_bytes()
    if change == "damage":
        state.write_bytes(state.read_bytes()[:-4] + b"oops")
    flags = {"target": "big"} | ({} if change == "damage" else change)
    stats = (await turn("Go on.", **flags)).details.stats
    assert stats.prompt_evaluated == stats.prompt_tokens and record.read_bytes() != before


async def test_it_is_private_and_goes_with_its_chat(home, models, cli):
    for _ in range(2):
        await turn(LONG, resume=False, target="big")
    assert [path.stat().st_mode & 0o077 for path in stored(home)] == [0] * 4
    cli("chats", "delete", 1)
    assert len(stored(home)) == 2
    async with driving(resume=True) as user:
        await user.session.archive.delete(await user.session.archive.open_chat())
    assert not stored(home)


@pytest.mark.parametrize(("limit", "kept"), [(1, 3), (0, 0)])
async def test_the_oldest_make_room(home, models, limit, kept):
    home.paths.config.write_text(f"chat_cache_mb = {limit}")
    async with driving(target="big", **GREEDY) as user:
        for _ in range(5):
            await user.conversation.open(type(user.now.chat)())
            await user.say(LONG)
        assert bool(home.caches._path(user.now.chat.key, "record").exists()) == bool(kept)
    assert (
        len(stored(home)) == 2 * kept and sum(p.stat().st_size for p in stored(home)) <= limit << 20
    )


def test_a_cache_that_was_read_lately_stays(tmp_path):
    caches, record = ChatCaches(tmp_path / "caches", lambda: 2500), Record("", [1])

    def save(chat):
        caches.save(chat, record, 1000, lambda path: path.write_bytes(bytes(1000)))()
        for path in tmp_path.glob("caches/*"):
            os.utime(path, (0, path.stat().st_mtime - 10))

    save("a")
    save("b")
    assert caches.load("a", caches.record("a", ""), lambda path: True)
    save("c")
    assert [bool(caches.record(chat, "")) for chat in "abc"] == [True, False, True]
