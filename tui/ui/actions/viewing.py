"""Moving around, and changing how things look."""

from tui.errors import DeckError
from tui.runner.conversation import stats_of
from tui.ui.actions.base import Actions, background
from tui.ui.commands import COMMANDS
from tui.ui.panes.message import MISSES
from tui.ui.screens.dialog import Page
from tui.ui.screens.pages import help_page, stats_page
from tui.ui.screens.picker import Choice, Picker


class Viewing(Actions):
    def do_library(self, _: str) -> None:
        self.app.main.go_to("library")

    def do_drafts(self, _: str) -> None:
        self.app.main.go_to("drafts")

    def do_chat(self, _: str) -> None:
        self.app.main.go_to("chat")

    def do_gauges(self, _: str) -> None:
        self.app.main.toggle_gauges()

    def do_up(self, _: str) -> None:
        transcript = self.app.main.chat.transcript
        transcript.scroll_lines(2 - transcript.size.height)

    def do_down(self, _: str) -> None:
        transcript = self.app.main.chat.transcript
        transcript.scroll_lines(transcript.size.height - 2)

    def do_top(self, _: str) -> None:
        self.app.main.chat.transcript.top = (0, 0)

    def do_bottom(self, _: str) -> None:
        self.app.main.chat.transcript.top = None

    def do_speculation(self, _: str) -> None:
        transcript = self.app.main.chat.transcript
        transcript.view = (transcript.view + 1) % (MISSES + 1)

    def do_reasoning(self, _: str) -> None:
        transcript = self.app.main.chat.transcript
        transcript.unfolded = not transcript.unfolded

    async def do_stats(self, _: str) -> None:
        replies = ((m, stats_of(m)) for m in reversed(self.conversation.chat.messages))
        last = next(((message, stats) for message, stats in replies if stats), None)
        if last is None:
            raise DeckError("There is no reply yet.")
        palette = self.app.palette
        await self.app.ask(Page("The last reply", lambda width: stats_page(*last, width, palette)))

    async def do_theme(self, name: str) -> None:
        app, before = self.app, self.app.palette.name
        if not name:
            folder = f"Your own themes go in {self.home.paths.themes}"
            choices = [Choice(name, name, detail=folder) for name in app.palettes]
            picked = await app.ask(Picker("Themes", choices, start=before, preview=app.use_theme))
            if picked is None:
                app.use_theme(before)
                return
            name = picked[1]
        app.use_theme(name)

        def remember() -> None:
            with self.home.state.remember() as state:
                state.theme = name

        await background(remember)

    async def do_help(self, _: str) -> None:
        app = self.app
        await app.ask(Page("Keys and commands", lambda _: help_page(app.keys, app.palette), True))

    async def do_palette(self, _: str) -> None:
        choices = [
            Choice(name, f"{command.usage:20}{command.help}", " ".join(self.app.keys.labels(name)))
            for name, command in COMMANDS.items()
            if name not in ("send", "newline", "palette")
        ]
        if picked := await self.app.ask(Picker("Commands", choices, "run")):
            self.app.perform(picked[1])

    def do_quit(self, _: str) -> None:
        self.app.exit()
