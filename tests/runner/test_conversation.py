import contextlib
import random
import sqlite3

import pytest

from tests.support import tiny
from tests.support.runs import Exercise, running, settings
from tui.prompt.builder import TooLong
from tui.runner.conversation import Conversation
from tui.runner.reply import Request
from tui.runner.runner import Runner
from tui.settings import Load, Speculation
from tui.store.chats import Chats


@pytest.mark.parametrize("seed", range(3))
def test_random_actions_always_match_a_plain_reference(home, tmp_path, seed):
    def write(name, kind, **options):
        return home.catalog.find(str(tiny.write(tmp_path / name, kind, context=8192, **options)))

    targets = [write(f"{kind}.gguf", kind) for kind in ("dense", "hybrid")]
    drafts = [write(f"{kind}-draft.gguf", kind, noise=0.1) for kind in ("dense", "hybrid")]
    with contextlib.ExitStack() as stack:
        plain = {model: stack.enter_context(running(home, model.path)) for model in targets}

        def reference(target, turns, chosen):
            plain[target].submit(plain[target].target.decoder.forget)
            return plain[target].reply(Request(turns, chosen), lambda event: None).result().text

        runner = stack.enter_context(contextlib.closing(Runner(home, lambda event: None)))
        guessing, rng = Speculation(draft_tokens=3, exact=False), random.Random(seed)
        run = Exercise(home, runner, targets, drafts, Load(threads=1), guessing, rng, 16, reference)
        stack.callback(run.conversation.close)
        assert len({run.step() for _ in range(60)}) == 6


@pytest.fixture
def talk(home, models):
    with running(home, models["big"], ctx_size=256) as runner:
        conversation = Conversation(runner, Chats(home.paths.chats, 0.05), runner.heard.append)
        conversation.notices = lambda: [
            event.text for event in runner.heard if hasattr(event, "text")
        ]
        yield conversation
        conversation.close()


def stored(home, talk):
    talk.autosave.flush()
    return [message.content for message in home.chats.load(talk.chat.id).messages]


def test_continuing_gives_the_rest_of_the_same_reply(home, talk):
    whole = talk.send("hello", settings(max_tokens=12, temperature=0)).result().text
    talk.regenerate(settings(max_tokens=2, temperature=0)).result()
    talk.carry_on(settings(max_tokens=10, temperature=0)).result()
    assert stored(home, talk) == ["hello", whole]


def test_a_refused_edit_loses_nothing(home, talk):
    reply = talk.send("hello", settings()).result()
    with pytest.raises(TooLong):
        talk.send("x" * 300, settings(), replacing=0).result()
    assert stored(home, talk) == ["hello", reply.text]


def test_a_full_chat_says_so_and_keeps_every_message(home, talk):
    for _ in range(4):
        talk.send("hello", settings()).result()
    assert "outgrown the context" in talk.notices()[0]
    assert len(stored(home, talk)) == 8


def test_a_locked_database_delays_the_save_and_loses_nothing(home, talk):
    talk.send("one", settings()).result()
    talk.autosave.flush()
    with contextlib.closing(sqlite3.connect(home.paths.chats)) as other:
        other.execute("BEGIN EXCLUSIVE")
        talk.send("two", settings()).result()
    assert "locked" in talk.notices()[0]
    assert stored(home, talk)[::2] == ["one", "two"]


def test_a_database_damaged_in_mid_chat_is_set_aside_and_the_chat_stored_whole(home, talk):
    talk.send("one", settings()).result()
    talk.autosave.flush()
    home.paths.chats.write_bytes(b"rubbish" * 999)
    talk.send("two", settings()).result()
    assert stored(home, talk)[::2] == ["one", "two"]
    assert [p.read_bytes() for p in home.paths.data.glob("*.damaged-*")] == [b"rubbish" * 999]
