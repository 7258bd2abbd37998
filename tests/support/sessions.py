"""A front end for tests: a real session with no screen."""

import asyncio
import contextlib
import itertools
import threading
import time
from unittest import mock

from tests.support.chats import contents
from tui.base.errors import explain
from tui.config.layers import merge
from tui.engine.events import Failed, Notice
from tui.engine.runner import Runner
from tui.message import parts
from tui.session.events import Changed
from tui.session.session import Session
from tui.session.setup.home import Home
from tui.session.setup.launch import for_app

QUICK = {"load": {"threads": 1}, "sampling": {"max_tokens": 24, "seed": 1}}
ENDLESS = {"sampling": {"max_tokens": -1, "temperature": 0}, "load": {"ctx_size": 200_000}}


async def until(condition, describe=lambda: ""):
    end = time.monotonic() + 90  # a race may take a minute
    while not condition():
        assert time.monotonic() < end, f"it never held: {describe()}"
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def engine_held(session):
    """Within the block, jobs wait."""
    gate = threading.Event()
    session._registry.main.run(lambda _: gate.wait())
    session._registry.thread.submit(lambda _: gate.wait())
    try:
        yield
    finally:
        gate.set()


@contextlib.contextmanager
def passes_held(after):
    """Within the block, the engine stops once it has made so many passes."""
    gate, step, passes = threading.Event(), Runner.step, itertools.count()

    def held(runner, plan):
        if next(passes) == after:
            gate.wait()
        step(runner, plan)

    with mock.patch.object(Runner, "step", held):
        try:
            yield
        finally:
            gate.set()


class Driver:
    def __init__(self, paths=None, profile=None, resume=False, chat_id=None, **flags):
        self.told = []
        self.session = Session(
            for_app(Home(paths), merge(QUICK, flags), profile, resume, chat_id), self._hear
        )
        self.conversation, self.outbox = self.session.conversation, self.session.outbox

    def _hear(self, event):
        match event:
            case Changed():
                self.outbox.return_held_to_box()
            case Notice(text):
                self.told.append(text)
            case Failed(error):
                self.told.append(explain(error))

    async def start(self):
        self.session.start()
        self.session.warm_up()
        await self.rest()
        return self

    async def rest(self):
        await self.session.finished()
        self.outbox.return_held_to_box()

    async def until(self, condition):
        await until(condition, lambda: self.told)

    async def streaming(self):
        await self.until(lambda: self.now.writing and self.now.writing.stats)

    @property
    def now(self):
        return self.session.snapshot

    @property
    def messages(self):
        return contents(self.now.chat)

    @property
    def box(self):
        return parts.content(self.outbox.box.parts)

    def type(self, text):
        *before, last = self.outbox.box.parts or (parts.Text(""),)
        is_text = isinstance(last, parts.Text)
        added = (parts.Text(last.text + text),) if is_text else (last, parts.Text(text))
        self.outbox.type((*before, *added))

    def enter(self, text=""):
        self.type(text)
        self.conversation.send(self.outbox.box.parts)

    async def say(self, text=""):
        self.enter(text)
        await self.rest()

    async def stored(self):
        return self.session.home.chats.load((await self.session.archive.open_chat()).id)


@contextlib.asynccontextmanager
async def driving(**options):
    driver = Driver(**options)
    try:
        yield await driver.start()
    finally:
        driver.unsaved_warning = driver.session.close()
