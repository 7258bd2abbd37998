"""Commands that choose the target model and the draft, and that benchmark drafts."""

from tui.base import files
from tui.hub.starters import suggest_draft
from tui.library.info import ModelInfo
from tui.session.events import ShortOfMemory
from tui.session.models.target_switcher import Answer
from tui.ui.actions.base import Actions
from tui.ui.actions.downloads import may_download
from tui.ui.screens.dialog import ChoiceDialog
from tui.ui.screens.picker import Choice, Picker
from tui.ui.screens.race import RaceScreen

_ANSWERS: dict[str | None, Answer] = {"s": "smaller", "y": "anyway", None: "cancel"}


class ModelActions(Actions):
    def load(self, model: ModelInfo) -> None:
        if model.instead:
            self.host.perform("pull", model.instead)
            return
        if model != self.session.snapshot.target:
            self.session.target_switcher.choose(model)
        self.main.go_to("chat")

    async def do_model(self, name: str) -> None:
        self.main.go_to("chat" if name else "library")
        if name:
            await self.session.target_switcher.choose_named(
                str(files.expand(name)) if name.startswith("~") else name
            )

    def do_unload(self, _: str) -> None:
        self.session.target_switcher.unload()

    async def ask_about_memory(self, shortage: ShortOfMemory) -> None:
        answers = {"y": "Load anyway"}
        if shortage.smaller_context:
            answers = {
                "s": f"Use a smaller context of {shortage.smaller_context} tokens",
                **answers,
            }
        title, words = f"{shortage.model.label} may not fit", shortage.explanation
        key = await self.host.ask(ChoiceDialog(title, words, answers), unprompted=True)
        self.session.target_switcher.answer(_ANSWERS[key])

    async def do_next(self, _: str) -> None:
        await self.session.draft_switcher.cycle(1)

    async def do_previous(self, _: str) -> None:
        await self.session.draft_switcher.cycle(-1)

    async def do_draft(self, name: str) -> None:
        switcher = self.session.draft_switcher
        await (switcher.choose_named(name) if name else switcher.cycle(1))

    async def do_suggest(self, _: str) -> None:
        """The new draft is raced, unless that would have to wait for a reply."""
        session = self.session
        source = suggest_draft(session.target())
        if await may_download(self, "The draft", source) and await session.draft_switcher.suggest():
            await session.library.up_to_date()
            if not session.snapshot.writing:
                await self.do_race("")

    async def do_race(self, workload: str) -> None:
        self.session.target()
        while other := await self._race(workload):
            choices = [
                Choice(name, name, f"{len(cases)} prompts", cases[0].turns[-1].content)
                for name, cases in self.session.racing.workloads().items()
            ]
            picked = await self.host.ask(Picker("Race on", choices, "race", start=other))
            if picked is None:
                return
            workload = picked[1]

    async def _race(self, workload: str) -> str | None:
        """Run one race. If the user then wants another workload, return the one just raced."""
        racing = self.session.racing
        running = racing.find_best(workload)
        assert racing.race
        screen = RaceScreen(racing.race)
        running.add_done_callback(lambda _: screen.race_ended(racing.race))
        answer = await self.host.ask(screen, unprompted=True)
        racing.stop()
        race = screen.race
        if answer == "adopt" and race.advice:
            await self.session.draft_switcher.choose(race.advice)
        return race.workload if answer == "other" else None
