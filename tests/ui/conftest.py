import asyncio
import contextlib
import os
import re
import threading
import time

import pytest
from textual import events

from tests.support.chats import contents
from tests.support.sessions import QUICK, until
from tui.config.layers import merge
from tui.instances.messages import Terminal
from tui.session.setup.home import Home
from tui.session.setup.launch import for_app
from tui.ui.app import DeckApp


class User:
    """Presses keys and reads the screen."""

    def __init__(self, app):
        self.app, self.session = app, app.session
        self.composer = app.main.chat.composer
        self.told = []  # notices that nothing has waited for yet
        # A test may hold the engine or slow a download, so work on other threads may never end.
        self.settle_seconds = 2
        app.show_notice = lambda text, *_: self.told.append(text)

    @property
    def now(self):
        return self.session.snapshot

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def messages(self):
        return contents(self.now.chat)

    async def until(self, condition):
        """A condition is a function, or a pattern to find on the screen."""
        holds = condition if callable(condition) else lambda: re.search(condition, self.screen)
        await until(holds, lambda: f"{condition}\n{self.screen}\n{self.told}")

    async def notice(self, pattern):
        """Wait for a notice. It and those before it can't satisfy a later wait."""
        await self.until(lambda: any(re.search(pattern, told) for told in self.told))
        while not re.search(pattern, self.told.pop(0)):
            pass

    async def settle(self, *_):
        """Wait until the app has handled and drawn everything, and has no short job left."""
        loop, end = asyncio.get_running_loop(), time.monotonic() + self.settle_seconds
        while True:
            # Read first: a thread that ends after this has already queued its result on the loop.
            working = self._working() and time.monotonic() < end
            if not loop._ready and self.app.screen_stack:
                self.app.screen._on_timer_update()  # draws the frame that is due in 1/60 s
            if loop._ready:
                await asyncio.sleep(0)
            elif working:
                await asyncio.sleep(0.004)
            else:
                return

    def _working(self):
        """Whether a snapshot or a job is pending. Jobs that run until stopped don't count."""
        now, tasks = self.now, self.session._tasks
        if tasks._publishing or any(t.name == "background" for t in threading.enumerate()):
            return True
        endless = (
            now.writing and now.writing.stats and now.requested.settings.sampling.max_tokens < 0
        )
        asking = now.writing and now.writing.call and not now.writing.call.running
        racing = now.race and not now.race.finished
        return bool(tasks._running) and not (endless or asking or racing or now.serving)

    async def rest(self):
        await self.settle()
        await self.session.finished()
        await self.settle()

    async def _typed(self):
        await self.settle()
        await asyncio.wait_for(self.app.input.drained(), 30)
        await self.settle()

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self._typed()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self._typed()

    async def enter(self, text):
        await self.paste(text)
        await self.press("enter")

    async def say(self, text):
        await self.enter(text)
        await self.rest()


@pytest.fixture
def start(monkeypatch):
    for wait in ("SEEN_SECONDS", "PAUSE_BEFORE_SECONDS", "PAUSE_AFTER_SECONDS"):
        monkeypatch.setattr(f"tui.ui.questions.{wait}", 0)  # a test answers as soon as it is asked

    @contextlib.asynccontextmanager
    async def running(
        size=(130, 36), profile=None, resume=False, ascii_only=False, read_ahead=False, **flags
    ):
        terminal = Terminal(size, dict(os.environ), "ascii") if ascii_only else None
        app = DeckApp(for_app(Home(), merge(QUICK, flags), profile, resume), terminal)
        user = User(app)
        if not read_ahead:  # its timer would make the gauges depend on the test's pace
            monkeypatch.setattr(app.session.read_ahead, "follow", lambda message: None)
        # Textual sleeps in steps of 20 ms until the process uses no CPU, twice for each key.
        for module in ("app", "pilot"):
            monkeypatch.setattr(f"textual.{module}.wait_for_idle", user.settle)
        try:
            async with app.run_test(size=size) as user.pilot:
                await user.until(lambda: not user.now.library.scanning)
                await user.rest()
                yield user
        finally:
            app.session.close()

    return running
