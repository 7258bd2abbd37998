import re

import pytest

from tests.support import odd_models
from tests.support.actor import act
from tests.support.chats import store
from tests.support.tool_users import call, declare, logged, quick_server, write_agent
from tui.selftest import tiny
from tui.session.chat import writer

BOTH_TIMED = r"tok/s .*│.*tok/s"


def in_use(user):
    pairing = user.now.pairing
    return pairing.target and (pairing.target.model.label, pairing.draft.label)


async def finished(user):
    await user.until(lambda: user.now.comparison and not user.now.comparison.running)
    await user.until(BOTH_TIMED)


async def test_two_replies_are_side_by_side_and_esc_restores_the_pairing(home, models, start):
    async with start((80, 24), target="big", draft="small") as user:
        await user.say("hello")
        first = user.messages
        await user.press("alt+r")
        await user.until(r"(?s)Compare big Q8_0 with.*foreign F32.*small Q8_0")
        await user.press("enter")
        await finished(user)
        assert re.search(r"big Q8_0 .* foreign F32", user.screen)
        assert re.search(r"hello.*(as|equally) fast", user.screen)
        assert re.search(
            rf"{re.escape(first[1][:8])}.*{re.escape(user.messages[1][:8])}", user.screen
        )
        assert home.state.read().target == str(models["big"])
        await user.press("escape")
        await user.rest()
        assert in_use(user) == ("big", "small") and user.messages == first
        await user.until("‹ 1/2 ›")

        await user.press("alt+r", *"version", "enter")
        await user.until(BOTH_TIMED)
        await user.press("enter")
        await user.until("‹ 2/2 ›")
        assert in_use(user) == ("big", "small")


@pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid", "experts"])
async def test_keeping_the_second_reply_keeps_its_model(home, models, start, kind):
    other = tiny.write(home.paths.models / "other.gguf", kind)
    async with start(target="big") as user:
        await user.say("hello")
        await user.enter("/compare other")
        await finished(user)
        await user.press("enter")
        await user.say("more")
        assert [m.details.model for m in user.now.chat.messages[1::2]] == ["other", "other"]
        assert home.state.read().target == str(other)


async def test_an_earlier_turn_is_compared_and_the_later_ones_come_back(models, start, monkeypatch):
    real, offered = writer.earlier_replies, []

    def spy(*arguments):
        offered.append(real(*arguments))
        return offered[-1]

    monkeypatch.setattr(writer, "earlier_replies", spy)
    async with start(target="big") as user:
        await user.say("one")
        await user.say("two")
        before = user.messages
        await user.press("alt+up", "home", "m", *"small", "enter")
        await finished(user)
        assert offered[-1] == []  # the second model's speed owes nothing to the first's reply
        await user.press("left", "enter")
        await user.rest()
        assert user.messages == before and in_use(user)[0] == "big"


async def test_the_first_esc_stops_the_reply_and_long_replies_scroll(home, models, start):
    store(home.chats, "Count.", "\n\n".join(f"line {n}" for n in range(40)))
    async with start((80, 24), resume=True, target="big", sampling={"max_tokens": 3000}) as user:
        user.settle_seconds = 0.1
        await user.enter("/compare small")
        await user.until(r"(?s)line 0 .*tok/s.*not timed +↓ more.*Esc stop")
        await user.press("escape")
        await user.until("(?s)cut short.*Esc back")
        await user.press("end")
        await user.until("line 39")
        await user.press("home", "down", "down")
        assert "line 1 " in user.screen and "line 0 " not in user.screen
        await user.pilot.resize_terminal(5, 4)
        await user.press("end", "escape")


async def test_a_model_that_fails_to_load_leaves_the_chat_as_it_was(home, models, start):
    tiny.write(home.paths.models / "hollow.gguf", metadata=odd_models.FAILS_LATE)
    async with start(target="big", draft="small") as user:
        await user.enter("/compare")
        await user.notice("no reply to compare")
        await user.say("hello")
        await user.enter("/compare hollow")
        await user.notice("can't load hollow")
        await user.until(lambda: in_use(user) == ("big", "small") and not user.now.busy)
        assert len(user.now.chat.tree.messages) == 2 and user.app.screen is user.app.main


async def test_a_tool_call_is_answered_in_the_chat(home, models, start, tmp_path, monkeypatch):
    write_agent(home.paths.models / "agent.gguf")
    write_agent(home.paths.models / "rival.gguf")
    declare(home, quick=quick_server(log := tmp_path / "calls"))
    replies = iter(["Plain.", call("note", word="a"), "Done."])
    act(monkeypatch, lambda prompt: next(replies))
    async with start((80, 24), target="agent", sampling={"max_tokens": 400}) as user:
        await user.say("go")
        await user.enter("/compare rival")
        await user.until(r"Allow quick/note\?")
        await user.press("1")
        await user.until(r"(?s)Plain\..*call note.*Done\..*Esc back")
        assert len(logged(log)) == 1
