import asyncio
import json

import httpx2
from textual import events

from tests.support.chats import store
from tests.support.sessions import ENDLESS, engine_held, passes_held
from tui.message import parts
from tui.selftest import tiny
from tui.ui.panes.completion import parse_command

CODE = "<think>hmm</think>Two ways:\n\n```python\none = 1\n```\n\n```sh\necho two\n```"


async def test_a_reply_streams_with_its_stats_and_is_stored(home, models, start):
    async with start(target="big", draft="small", speculation={"draft_tokens": 3}) as user:
        await user.press("h", "i", "ctrl+j", "x", "enter")
        await user.until(r"tok/s · ~[\d.]+× speed-up · \d+% accepted · lossless")
        await user.rest()
        messages = user.messages
        assert messages[0] == "hi\nx" and len(messages[1]) == 24
        await user.press("f7")
        await user.until("guessed by draft lookup")
        await user.press("f7")
        await user.until("⟦rejected⟧")
        await user.enter("/stats")
        await user.until(r"position 1 +[━─]+ +\d+%")
    assert [message.content for message in home.chats.load(1).messages] == messages


async def test_regenerate_continue_edit_and_new(models, start):
    async with start(target="big") as user:
        await user.say("one")
        await user.say("two")
        before = user.messages
        await user.say("/set seed 2")
        await user.press("ctrl+r")
        await user.rest()
        assert user.messages[:3] == before[:3] and user.messages[3] != before[3]
        await user.say("/continue")
        assert len(user.messages[3]) == 48
        await user.press("ctrl+up", "up", "enter")
        await user.until("Editing")
        await user.say("!")
        assert user.messages[0] == "one!" and len(user.messages) == 2
        await user.press("ctrl+n")
        await user.until(lambda: not user.messages)
        await user.press("up", "up", "up")
        assert user.composer.text == "/set seed 2"


async def test_versions_are_marked_and_stepped_through(models, start):
    async with start(target="big", sampling={"seed": -1}) as user:
        await user.say("one")
        first = user.messages
        await user.press("alt+left")
        await user.notice("one version")
        for _ in range(2):
            await user.press("ctrl+r")
            await user.rest()
        await user.press("alt+left")
        await user.until("big  ‹ 2/3 ›")
        await user.say("two")
        second = user.messages
        await user.press("ctrl+up", "up", "enter")
        await user.say("!")
        await user.until("you  ‹ 2/2 ›")
        await user.press("alt+left")
        assert user.messages == second
        await user.enter("/versions")
        await user.press("up", "enter")
        await user.until("big  ‹ 1/3 ›")
        assert user.messages == first


async def test_up_keeps_what_was_typed_in_the_history(models, start):
    async with start(target="big") as user:
        await user.say("sent")
        await user.press(*"typed", "up", "enter")
        await user.rest()
        await user.press("up", "up")
        assert user.messages[::2] == ["sent", "sent"] and user.composer.text == "typed"


async def test_a_refused_paste_comes_back_folded(models, start):
    async with start(target="big", load={"ctx_size": 64}) as user:
        await user.say("long\n" * 1000)
        assert user.composer.text == "[text #1: 1000 lines]"


async def test_an_unsaved_setting_is_marked(models, start):
    async with start(target="big") as user:
        await user.say("/set top_k 7")
    async with start(resume=True) as user:
        await user.until("unsaved: top_k")
        await user.say("/save p")
        await user.until(lambda: "unsaved" not in user.screen)


async def test_escape_stops_and_gives_back_what_was_waiting(models, start):
    async with start(target="big", **ENDLESS) as user:
        await user.enter("first")
        await user.until(lambda: len(user.messages) == 2)
        await user.enter("second")
        await user.until("waiting: second")
        await user.press("escape")
        await user.until("stopped")
        assert len(user.messages) == 2 and user.composer.text == "second"


async def test_a_message_sent_while_a_model_loads_waits_its_turn(models, start):
    async with start() as user:
        user.settle_seconds = 0.1
        with engine_held(user.session):
            await user.enter("/model big")
            await user.enter("early")
            await user.until("waiting: early")
            assert not user.messages and user.now.pairing.target is None
        await user.rest()
        assert user.messages[0] == "early" and len(user.messages) == 2


async def test_a_message_that_is_too_long_stays_in_the_box(home, models, start):
    async with start(target="big", load={"ctx_size": 64}) as user:
        await user.say("x" * 5000)
        await user.notice(r"takes \d+ tokens and the context holds 64")
        assert user.composer.value == "x" * 5000
    assert not home.chats.summaries()


async def test_slash_commands_complete_and_mistakes_stay_in_the_box(
    models, start, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.md").write_bytes(b"\xef\xbb\xbf```\r\nx\r\n")
    async with start(target="big") as user:
        await user.press("/", "s", "y", "tab")
        await user.say("Be brief.")
        assert user.now.requested.settings.system == "Be brief."
        await user.paste(f"/read {tmp_path}/no")
        await user.press("tab", "enter")
        await user.until(r"\[notes.md #1: 2 lines\]")
        await user.say("?")
        assert user.now.chat.title == "notes.md ?"
        await user.say("//help me")
        await user.say("/usr/bin is?")
        assert user.messages[::2] == [
            "notes.md:\n````md\n```\nx\n````\n ?",
            "/help me",
            "/usr/bin is?",
        ]
        await user.enter("/drfat off")
        await user.notice("Did you mean /draft")
        assert user.composer.text == "/drfat off"


async def test_keys_that_arrive_in_one_packet_keep_their_order(home, models, start):
    async with start(target="big") as user:
        for key in ("a", "b", "backspace", "c", "ctrl+s", "p", "enter"):
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.notice("Saved the profile p")
        assert user.composer.text == "ac"


async def test_a_long_paste_is_a_label_that_is_kept_or_dropped_whole(models, start):
    async with start(target="big") as user:
        await user.paste("short\n" * 8)
        await user.press("ctrl+z")
        await user.paste("long\n" * 1000)
        assert user.composer.text == "[text #1: 1000 lines]"
        await user.press("left", "x", "enter")
        await user.notice("was changed")
        await user.press("ctrl+z", "end")
        assert user.composer.value == "long\n" * 1000
        await user.press("backspace")
        assert user.composer.value == "" and not user.messages


async def test_unsent_text_is_back_at_the_next_start(models, start):
    async with start(target="big", **ENDLESS) as user:
        await user.enter("first")
        await user.enter("waiting")
        await user.paste("half typed")
    async with start() as user:
        await user.until(lambda: user.composer.text == "waiting\nhalf typed")


async def test_a_reopened_chats_system_prompt_stays_its_own(home, models, start):
    store(home.chats, "ahoy", system="pirate")
    home.profiles.save("p", {"target": "big", "system": "mine"})
    async with start(profile="p", resume=True) as user:
        assert user.now.requested.settings.system == "pirate"
        await user.enter("/save p")
        await user.notice("Saved")
        await user.say("/new")
        assert user.now.requested.settings.system == home.profiles.load("p")["system"] == "mine"


async def test_scrolling_away_stops_the_following(home, models, start):
    store(home.chats, *(f"message {number}" for number in range(2000)))
    async with start(target="big", resume=True) as user:
        await user.until("message 1999")
        await user.press("pageup")
        await user.until(lambda: "message 1999" not in user.screen and "Ctrl+End" in user.screen)
        await user.press("pagedown")
        await user.until("message 1999")
        await user.press("ctrl+home")
        await user.until("message 0")
        await user.press("ctrl+end")
        await user.until("message 1999")


async def test_reasoning_folds_and_text_leaves_the_app(home, start, tmp_path, models):
    store(home.chats, "how?", CODE)
    async with start(resume=True) as user:
        await user.until(r"▸ reasoning")
        assert "hmm" not in user.screen
        await user.press("ctrl+f", "ctrl+y")
        await user.until("│ hmm")
        assert user.app.clipboard == CODE.split("</think>")[1]
        await user.enter("/code")
        await user.press("down", "enter")
        await user.until(lambda: user.app.clipboard == "echo two\n")
        await user.enter(f"/write 1 {tmp_path}/a.py")
        await user.enter(f"/export {tmp_path}/c.json")
        await user.notice("Saved")
        await user.notice("Saved")
    assert (tmp_path / "a.py").read_text() == "one = 1\n"
    assert json.loads((tmp_path / "c.json").read_text())["messages"][1]["content"] == CODE


async def test_chats_are_searched_renamed_opened_and_deleted(home, models, start):
    store(home.chats, "about owls", title="first")
    store(home.chats, "about tea", title="brew")
    async with start(target="big") as user:
        await user.press("ctrl+l", *"owls")
        await user.until(lambda: "first" in user.screen and "brew" not in user.screen)
        await user.press("ctrl+r", *"birds", "enter")
        await user.until("brew")
        await user.press("ctrl+d", "y")
        await user.until(lambda: "birds" in user.screen and "brew" not in user.screen)
        await user.press("escape")
        for key in ("ctrl+l", *"owls", "enter"):  # sent before the search results arrive
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.until(lambda: user.messages == ["about owls"])
        await user.enter("/title owls")
        await user.until("Chat · owls")
    assert [chat.title for chat in home.chats.summaries()] == ["owls"]


async def test_markup_and_escape_sequences_stay_text(home, start):
    nasty = "[red]x[/nope] \x1b[2J"
    tiny.write(home.paths.models / "[b]\x1b[1m.gguf")
    store(home.chats, nasty, f"{nasty} <b>y</b> &#x202e;", title=nasty)
    async with start(resume=True, size=(200, 40)) as user:
        await user.until(r"\[b\]\^\[\[1m")
        assert user.screen.count("[red]x[/nope] ^[[2J") == 3 and "2J y \\u202e" in user.screen
        await user.paste(nasty)
        assert "\x1b" not in user.screen and user.composer.value == nasty


async def test_a_long_list_of_chats_starts_at_the_newest(home, start, models, monkeypatch):
    monkeypatch.setattr("tui.store.search.SHOWN", 2)
    for number in range(3):
        store(home.chats, f"question {number}", title=f"chat {number}")
    async with start() as user:
        await user.press("ctrl+l")
        await user.until(r"(?s)older ones.*you: question 2")


async def test_the_app_serves_its_pair_until_told_to_stop(models, start):
    async with start(target="big") as user:
        await user.enter("/serve 0")
        await user.until("Serving at http://127.0.0.1")
        async with httpx2.AsyncClient() as http:
            url = f"{user.now.serving.address}/completions"
            assert (
                len((await http.post(url, json={"prompt": "a"})).json()["choices"][0]["text"]) == 24
            )
        await user.enter("/serve")
        await user.until(lambda: "Serving at" not in user.screen)
        assert not user.messages
        await user.enter("/serve 0")
        await user.until("Serving at")


async def test_the_gauges_show_a_clients_prefill_and_then_its_reply(models, start):
    async with start(target="big", draft="small", **ENDLESS) as user, httpx2.AsyncClient() as http:
        await user.enter("/serve 0")
        await user.until("Requests +none")
        url, body = f"{user.now.serving.address}/completions", {"prompt": "abc " * 500}
        with passes_held(after=1):
            asking = asyncio.create_task(http.post(url, json=body, timeout=60))
            await user.until(r"#1 reading +[\d.]+ tok/s.*\n.* [1-9]\d?% of 2,000")
        await user.until(r"#1 [\d,]+ tok +[\d.]+ tok/s.*\n.*(\d+% accepted|no guesses)")
        asking.cancel()
        await user.until("Requests +none")


async def test_a_reply_that_was_cut_short_is_written_only_after_asking(models, start, tmp_path):
    async with start(target="big") as user:
        await user.say("hello")
        await user.enter(f"/write {tmp_path}/a.txt")
        await user.until("is unfinished")
        await user.press("escape")
        assert not (tmp_path / "a.txt").exists()
        await user.enter(f"/write {tmp_path}/a.txt")
        await user.press("y")
        await user.notice("Saved")


async def test_a_search_opens_the_version_that_has_the_match(home, models, start):
    async with start(target="big") as user:
        await user.say("about owls")
        user.session.conversation.edit(user.now.chat.messages[0])
        user.session.outbox.type(typed := (parts.Text("about tea"),))
        user.session.conversation.send(typed)
        await user.rest()
        await user.press("ctrl+l", *"owls", "enter")
        await user.until(lambda: user.now.chat.messages[0].content == "about owls")


async def test_a_cancelled_system_prompt_is_kept_in_the_history(models, start):
    async with start(target="big") as user:
        await user.enter("/system")
        await user.press(*"Be brief", "escape", "up")
        assert parts.content(user.now.box.parts) == "Be brief"


async def test_a_reply_is_amended_as_a_new_version(home, models, start):
    store(home.chats, "why?", "<think>Hmm.</think>Because.")
    async with start(resume=True) as user:
        await user.enter("/amend")
        await user.enter(" Really.")
        await user.until("‹ 2/2 ›")
        reply = (home.chats.load((await user.session.archive.open_chat()).id)).messages[-1]
        assert parts.answer(reply.parts) == "Because. Really." and not user.now.box.parts
        assert parts.reasoning(reply.parts).text == "Hmm."


async def test_a_turn_and_a_branch_are_deleted_after_asking(home, models, start):
    store(home.chats, "one", "1", "two", "2", "three", "3")
    async with start(resume=True) as user:
        await user.enter("/remove")
        await user.press("escape", "alt+up", "home", "d", "t")
        await user.until(lambda: user.messages == ["two", "2", "three", "3"])
        await user.enter("/remove")
        await user.press("y")
        await user.until(lambda: user.messages == ["two", "2"])
        stored = home.chats.load((await user.session.archive.open_chat()).id)
        assert [message.content for message in stored.tree.messages.values()] == ["two", "2"]
        await user.enter("/remove")
        await user.press("y")
        await user.until(lambda: not home.chats.summaries())


async def test_think_switches_reasoning_and_the_status_line_shows_it(models, start):
    async with start(target="big") as user:
        for command, thinking in (("/think", True), ("/think", False), ("/think auto", None)):
            await user.enter(command)
            assert user.now.requested.settings.prompt.thinking is thinking
            assert ("think: o" in user.screen) == (thinking is not None)


async def test_other_programs_commands_do_what_they_do_there(models, start, tmp_path):
    async with start(target="big") as user:
        await user.say("hello")
        await user.enter("/delete")
        await user.notice("/remove deletes a message")
        await user.enter(f"/folder {tmp_path}")
        await user.notice("Added")
        await user.press(*"/clear", "enter")
        await user.until(lambda: not user.messages)
        await user.press(*"/bye")
        assert parse_command(parts.content(user.now.box.parts)) == ("quit", "")
