import asyncio
import contextlib
import re
import time

import pytest
from textual import events

from tui.layers import merge
from tui.runner.home import Home
from tui.runner.launch import prepare
from tui.ui.app import DeckApp

QUICK = {"load": {"threads": 1}, "sampling": {"max_tokens": 24, "seed": 1}}


class User:
    """Presses keys and reads the screen."""

    def __init__(self, app, pilot):
        self.app, self.pilot, self.workspace = app, pilot, app.workspace
        self.composer = app.main.chat.composer
        self.told = []
        tell = app.tell
        app.tell = lambda text, *rest: (self.told.append(text), tell(text, *rest))

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def messages(self):
        return [message.content for message in self.workspace.conversation.chat.messages]

    async def until(self, condition):
        """A condition is a function, or a pattern to find on the screen or in a notice."""
        end = time.monotonic() + 20
        while not (
            condition()
            if callable(condition)
            else re.search(condition, "\n".join([self.screen, *self.told]))
        ):
            assert time.monotonic() < end, f"{condition} never held:\n{self.screen}\n{self.told}"
            await asyncio.sleep(0.02)

    async def rest(self):
        await self.pilot.pause()
        await self.until(lambda: not self.workspace.active and not self.workspace.waiting)
        await self.pilot.pause()

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause()

    async def enter(self, text):
        await self.paste(text)
        await self.press("enter")

    async def say(self, text):
        await self.enter(text)
        await self.rest()


@pytest.fixture
def start():
    @contextlib.asynccontextmanager
    async def running(size=(130, 36), profile=None, resume=False, ascii_only=False, **flags):
        app = DeckApp(prepare(Home(), merge(QUICK, flags), profile, resume), ascii_only=ascii_only)
        try:
            async with app.run_test(size=size) as pilot:
                user = User(app, pilot)
                await user.rest()
                yield user
        finally:
            app.release()

    return running
