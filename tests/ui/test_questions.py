"""What is typed while a question appears stays text. Keys carry simulated times of arrival."""

import pytest
from textual import events

from tests.support.actor import act
from tests.support.tool_users import call, declare, logged, quick_server, write_agent
from tui.ui import questions
from tui.ui.screens.dialog import ChoiceDialog, DiffDialog
from tui.ui.screens.first_run import FirstRun, ThisMachine
from tui.ui.screens.picker import Choice, Picker

WAITS = {name: value for name, value in vars(questions).items() if name.endswith("_SECONDS")}
NAMES = {" ": "space", "\r": "enter", "\b": "backspace"}


@pytest.fixture
def keys(start, monkeypatch):
    now = [0.0]
    for name, seconds in WAITS.items():
        monkeypatch.setattr(questions, name, seconds)
    monkeypatch.setattr(questions, "get_time", lambda: now[0])

    async def send(user, typed, after=0.1):
        now[0] += after
        for each in typed:
            key = events.Key(NAMES.get(each, each), each if len(each) == 1 else None)
            key.time, now[0] = now[0], now[0] + 0.01
            user.app.input.put(key)
        await user._typed()

    return send


@pytest.fixture
def log(home, tmp_path, monkeypatch):
    write_agent(home.paths.models / "agent.gguf")
    declare(home, quick=quick_server(tmp_path / "calls"))
    calls = "\n".join(call("note", word=word) for word in "abc")
    act(monkeypatch, lambda prompt: "Done." if "noted" in prompt else calls)
    return tmp_path / "calls"


def is_asking(user):
    call = user.now.writing.call
    return call and not call.running and "Allow quick/note" in user.screen


async def test_typing_on_answers_no_call(start, keys, log):
    async with start(target="agent", sampling={"max_tokens": 400}) as user:
        await keys(user, "go\r")
        await user.until("Allow quick/note")
        await keys(user, "and then\r2 more things")
        assert user.composer.text == "2 more things"
        for typed, pause in (("2 more", 9), ("2", 0.5)):  # text follows it, or came just before
            user.composer.clear()
            await keys(user, typed, after=pause)
            assert user.composer.text == typed
        user.composer.clear()
        assert logged(log) == []
        await keys(user, "1\r", after=9)
        await user.until(lambda: logged(log) == ["a"] and is_asking(user))
        await user.settle()
        await keys(user, ["alt+y"] * 5, after=9)  # only one call has been seen
        await user.until(lambda: len(logged(log)) > 1 and is_asking(user))
        assert logged(log) == ["a", "b"] and user.composer.text == ""


@pytest.mark.parametrize(
    ("dialog", "key", "answer"),
    [
        (lambda: ChoiceDialog("Sure?", "", {"y": "Yes", "s": "Smaller"}), "y", "y"),
        (lambda: DiffDialog("a.txt", "old", "new"), "y", True),
        (lambda: FirstRun(ThisMachine(1 << 33, 0, 2)), "h", "pull"),
        (lambda: Picker("Fetch", [Choice(1, "one")]), "\r", ("enter", 1)),
    ],
)
async def test_typing_on_answers_no_dialog(start, keys, models, dialog, key, answer):
    async with start(target="big") as user:
        await keys(user, "I sa")
        asking = user.app.run_worker(user.app.ask(dialog(), unprompted=True))
        await user.until(lambda: user.app.screen is not user.app.main)
        await keys(user, "y hah\b\ryes")
        assert user.composer.text == "I say ha\nyes" and not asking.is_finished
        await keys(user, key, after=9)
        assert await asking.wait() == answer and user.composer.text == "I say ha\nyes"


async def test_a_word_is_no_answer_to_a_dialog_that_was_asked_for(start, keys, models):
    async with start(target="big") as user:
        asking = user.app.run_worker(user.app.ask(DiffDialog("a.txt", "old", "new")))
        await user.until("Replace a.txt")
        await keys(user, "you may", after=9)
        assert user.composer.text == "you may" and not asking.is_finished
