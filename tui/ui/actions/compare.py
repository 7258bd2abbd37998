"""The command that puts a reply beside another model's, or beside another version."""

import asyncio

from tui.base import text
from tui.base.errors import DeckError
from tui.library.info import ModelInfo
from tui.session.snapshot import Comparison
from tui.session.tasks import FRAME_SECONDS
from tui.store.message import Message
from tui.ui.actions.base import Actions
from tui.ui.compare_screen import CALL_WAITS, SECOND, CompareScreen
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.editor import one_line_summary


class CompareActions(Actions):
    async def do_compare(self, name: str) -> None:
        session, selected = self.session, self.main.chat.transcript.selected
        first = session.comparer.reply_at(selected.message if selected else None)
        other = await (session.library.find(name) if name else self._pick(first))
        if other is None:
            return
        self.main.go_to("chat")
        if isinstance(other, ModelInfo):
            await self._with_model(first, other)
        elif await self._show(Comparison(first.key, other)) == SECOND:
            session.conversation.choose_version(other)

    async def _pick(self, first: Message) -> ModelInfo | str | None:
        """A model, or the key of another version."""
        now = self.session.snapshot
        tree, choices = now.chat.tree, list[Choice]()
        for model in sorted(now.library.models, key=lambda model: model.name.lower()):
            name = f"{model.label} {model.quantization}"
            if model.usable and model.kind == "chat" and name != first.details.writer:
                plan = self.main.library.plan(model)
                fits = not plan or plan.fits
                note = text.size(model.size_bytes) if fits else "too large"
                about = "It is loaded in place of your model, and answers the same message."
                choices.append(Choice(model, name, note, about, "muted" if fits else "warning"))
        for number, key in enumerate(tree.versions(first), 1):
            if key != first.key and (version := tree.messages[key]).role == "assistant":
                label = f"version {number}: {version.details.writer}"
                choices.append(Choice(key, label, "written", one_line_summary(version.parts, 300)))
        if not choices:
            raise DeckError("There is no other model to compare with. /pull downloads one.")
        picker = Picker(f"Compare {first.details.writer} with", choices, "compare")
        picked = await self.host.ask(picker)
        return picked[1] if picked else None

    async def _show(self, comparison: Comparison, unprompted: bool = False) -> str | None:
        screen = CompareScreen(self.session.snapshot, self.main.keys, comparison)
        return await self.host.ask(screen, unprompted)

    async def _with_model(self, first: Message, model: ModelInfo) -> None:
        comparer, answer = self.session.comparer, None
        comparer.begin(first, model)
        while comparison := comparer.comparison:
            answer = await self._show(comparison, unprompted=answer == CALL_WAITS)
            if answer != CALL_WAITS:
                break
            self.main.chat.transcript.go_to(None)
            while self.session.snapshot.writing:
                await asyncio.sleep(FRAME_SECONDS)
            if not comparer.is_last_turn:  # the user has gone on with the chat
                break
        if answer in (SECOND, CALL_WAITS):
            comparer.keep_second()
        else:
            await comparer.keep_first()
