import asyncio
import contextlib
import re

import pytest
from textual import events

from tests.support.chats import contents
from tests.support.sessions import QUICK, until
from tui.config.layers import merge
from tui.session.setup.home import Home
from tui.session.setup.launch import for_app
from tui.ui.app import DeckApp


class User:
    """Presses keys and reads the screen."""

    def __init__(self, app):
        self.app, self.session = app, app.session
        self.composer = app.main.chat.composer
        self.told = []  # notices that nothing has waited for yet
        app.tell = lambda text, *_: self.told.append(text)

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

    async def rest(self):
        await self.pilot.pause()
        await self.session.finished()
        await self.pilot.pause()

    async def _typed(self):
        await self.pilot.pause()
        await asyncio.wait_for(self.app.input.drained(), 30)
        await self.pilot.pause()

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
def start():
    @contextlib.asynccontextmanager
    async def running(size=(130, 36), profile=None, resume=False, ascii_only=False, **flags):
        app = DeckApp(for_app(Home(), merge(QUICK, flags), profile, resume), ascii_only=ascii_only)
        user = User(app)
        try:
            async with app.run_test(size=size) as user.pilot:
                await user.until(lambda: not user.now.library.scanning)
                await user.rest()
                yield user
        finally:
            app.session.close()

    return running
