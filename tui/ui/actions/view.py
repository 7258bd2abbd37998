"""Commands that move the focus, scroll, search and change the view or the theme."""

from tui.base.errors import DeckError
from tui.session.tasks import background
from tui.ui.actions.base import Actions
from tui.ui.main_screen import PANES
from tui.ui.panes.chat_rows import Position
from tui.ui.screens.dialog import InputDialog, PageDialog
from tui.ui.screens.help import Help
from tui.ui.screens.pages import stats_page
from tui.ui.screens.picker import Choice, Picker


class ViewActions(Actions):
    def do_library(self, _: str) -> None:
        self.main.go_to("library")

    def do_drafts(self, _: str) -> None:
        self.main.go_to("drafts")

    def do_chat(self, _: str) -> None:
        self.main.go_to("chat")

    async def do_gauges(self, _: str) -> None:
        await self.do_hide("gauges")

    async def do_hide(self, pane: str) -> None:
        if pane not in ("", *PANES):
            raise DeckError(f"There is no pane {pane}. There are: {', '.join(PANES)}.")
        self.main.toggle(*([pane] if pane else ["library", "drafts"]))
        hidden = sorted(self.main.hidden)

        def remember() -> None:
            with self.session.home.state.remember() as state:
                state.hidden_panes = hidden

        await background(remember)

    def do_select(self, _: str) -> None:
        transcript = self.main.chat.transcript
        if not self.session.snapshot.chat.messages:
            raise DeckError("This chat is still empty.")
        if transcript.selected:
            transcript.action_step(-1)
        else:
            self.main.go_to("transcript")

    def do_fold(self, _: str) -> None:
        self.main.chat.transcript.fold()

    async def do_find(self, words: str) -> None:
        transcript = self.main.chat.transcript
        last = transcript.search.query if transcript.search else ""
        dialog = InputDialog("Find in this chat", "It starts from the end, and ignores case.", last)
        if words := (words or await self.host.ask(dialog) or "").strip():
            if not transcript.find(words):
                chats = self.main.keys.hint("chats")
                raise DeckError(f'"{words}" is not in this branch. {chats} searches every chat.')
            self.main.go_to("transcript")

    def do_up(self, _: str) -> None:
        transcript = self.main.chat.transcript
        transcript.scroll_lines(2 - transcript.size.height)

    def do_down(self, _: str) -> None:
        transcript = self.main.chat.transcript
        transcript.scroll_lines(transcript.size.height - 2)

    def do_top(self, _: str) -> None:
        self.main.chat.transcript.go_to(Position())

    def do_bottom(self, _: str) -> None:
        self.main.chat.transcript.go_to(None)

    def do_guesses(self, _: str) -> None:
        self.main.chat.transcript.next_view()

    def do_reasoning(self, _: str) -> None:
        self.main.chat.transcript.toggle_folds()

    async def do_stats(self, _: str) -> None:
        selected = self.main.chat.transcript.selected
        messages = [selected.message] if selected else self.session.snapshot.chat.messages
        replies = (message.details for message in reversed(messages))
        details = next((details for details in replies if details.stats), None)
        if details is None or (stats := details.stats) is None:
            raise DeckError(
                "That message has no statistics." if selected else "There is no reply yet."
            )
        palette = self.host.palette
        page = PageDialog("Statistics", lambda width: stats_page(details, stats, width, palette))
        await self.host.ask(page)

    async def do_theme(self, name: str) -> None:
        host, before = self.host, self.host.palette.name
        if not name:
            folder = f"Your own themes go in {self.session.home.paths.themes}"
            choices = [Choice(name, name, detail=folder) for name in host.palettes]
            picked = await host.ask(Picker("Themes", choices, start=before, preview=host.use_theme))
            if picked is None:
                host.use_theme(before)
                return
            name = picked[1]
        host.use_theme(name)

        def remember() -> None:
            with self.session.home.state.remember() as state:
                state.theme = name

        await background(remember)

    async def do_help(self, page: str) -> None:
        await self.host.ask(Help(self.main.keys, page))

    def do_palette(self, _: str) -> None:
        self.host.open_palette()

    def do_quit(self, _: str) -> None:
        self.host.quit()

    def do_detach(self, _: str) -> None:
        self.host.detach()
