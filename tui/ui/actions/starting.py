"""What happens after the first frame."""

import asyncio
import contextlib

from tui.errors import DeckError
from tui.runner.diagnosis import build_problems
from tui.runner.launch import Launch
from tui.ui.actions.base import Actions, background


class Starting(Actions):
    async def begin(self, launch: Launch) -> None:
        app, workspace = self.app, self.workspace
        for notice in launch.notices:
            app.tell(notice, "warning")
        surveyed = asyncio.wrap_future(self.runner.submit(self._survey))
        if workspace.settings.target:
            app.start(self._open(launch))
        app.start(self._recall())
        await app.browsing.do_rescan("")
        await surveyed
        if not workspace.settings.target and not workspace.preparing:
            app.main.go_to("chat" if launch.chat else "library")
            if not any(model.usable for model in workspace.models):
                await app.fetching.do_starters("")

    def _survey(self) -> None:
        self.app.guard()
        self.runner.hardware.survey()
        self.workspace.build_problem = next(iter(build_problems()), None)

    async def _open(self, launch: Launch) -> None:
        saved = None
        if launch.profile:
            with contextlib.suppress(DeckError):
                saved = self.home.profiles.load(launch.profile)
        await self.app.loading.open(launch.layer, launch.profile, saved, cautious=not launch.chosen)

    async def _recall(self) -> None:
        def take_unsent() -> str:
            with self.home.state.remember() as state:
                unsent, state.unsent = state.unsent, ""
            return unsent

        composer = self.app.main.chat.composer
        if self.home.state.read().unsent:
            composer.give_back(await background(take_unsent))
        composer.sent = await background(lambda: self.home.chats.recent_inputs(200)) + composer.sent
