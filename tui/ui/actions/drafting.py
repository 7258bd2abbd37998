"""Switching drafts, and racing them."""

import asyncio
import contextlib
import time
from pathlib import Path

from msgspec.structs import replace

from tui import files
from tui.bench import results, suite
from tui.bench.race import race, winner
from tui.errors import Cancelled, DeckError
from tui.library.pairing import require_compatible
from tui.prompt.template import Turn
from tui.runner.events import Draft, draft_key, draft_setting
from tui.runner.fetch import find_draft
from tui.ui.actions.base import Actions, background
from tui.ui.screens.picker import Choice, Picker
from tui.ui.screens.race import RaceScreen

_CHAT, _ALL = "chat", "all"
_RACE_TOKENS = 64
_MOST_RUNS, _ENOUGH_SECONDS = 5, 10  # one run of short replies would measure only noise


class Drafting(Actions):
    async def judge(self) -> None:
        """Bring the verdicts up to date with the target and the library."""
        workspace, home = self.workspace, self.home
        target, models = workspace.target, workspace.models
        if target is None:
            workspace.verdicts, workspace.measured = [], {}
            return
        listed = {model.key for model in models}
        known = models + [
            m for m in workspace.outsiders if m.key not in listed and files.exists(Path(m.path))
        ]
        found = await background(
            lambda: (results.verdicts(home, target, known), results.by_workload(home, target))
        )
        if workspace.target == target and workspace.models is models:
            workspace.verdicts, workspace.measured = found

    async def choose(self, draft: Draft) -> None:
        target = self.target()
        if not isinstance(draft, str) and draft not in self.workspace.choices:
            await background(lambda: require_compatible(target, draft))
            self.workspace.note_draft(draft)
            await self.judge()
        ready = self.runner.set_draft(draft, self.workspace.settings.speculation)
        self.workspace.change({"draft": draft_setting(draft)})
        self.app.sync()
        await asyncio.wrap_future(ready)
        self.workspace.change({"draft": draft_setting(self.runner.drafts.wanted)})
        await self.app.loading.remember()

    async def _cycle(self, step: int) -> None:
        failed = self.runner.drafts.failed
        choices = [draft for draft in self.workspace.choices if draft_key(draft) not in failed]
        at = next((i for i, draft in enumerate(choices) if self.workspace.is_wanted(draft)), 0)
        await self.choose(choices[(at + step) % len(choices)])

    async def do_next(self, _: str) -> None:
        await self._cycle(1)

    async def do_previous(self, _: str) -> None:
        await self._cycle(-1)

    async def do_draft(self, name: str) -> None:
        choices = self.workspace.choices
        if not name:
            await self._cycle(1)
        elif name in map(str, range(max(len(choices), 10))):
            if int(name) >= len(choices):
                raise DeckError(f"There is no draft {name}. The last is {len(choices) - 1}.")
            await self.choose(choices[int(name)])
        else:
            fetch = self.app.fetching.run
            await self.choose(
                await fetch(name, lambda job: find_draft(self.home, name, False, job))
            )

    def workloads(self) -> dict[str, list[suite.Case]]:
        known: dict[str, list[suite.Case]] = {}
        turns = [Turn(m.role, m.content) for m in self.conversation.chat.messages]
        while turns and turns[-1].role != "user":
            turns.pop()
        if turns:
            known[_CHAT] = [suite.Case(_CHAT, tuple(turns))]
        for case in suite.built_in():
            known.setdefault(case.workload, []).append(case)
        return known | {_ALL: suite.built_in()[::2]}

    async def do_race(self, workload: str) -> None:
        self.target()
        if self.conversation.busy or self.workspace.preparing:
            raise DeckError("The model is busy. Race when it has finished, or stop it first.")
        known = self.workloads()
        workload = workload or (_CHAT if _CHAT in known else "code")
        if workload not in known:
            raise DeckError(f"There is no workload {workload}. There are: {', '.join(known)}.")
        while await self._race(workload, known[workload]) == "other":
            choices = [
                Choice(name, name, f"{len(cases)} prompts", cases[0].turns[-1].content)
                for name, cases in known.items()
            ]
            picked = await self.app.ask(Picker("Race on", choices, "race", start=workload))
            if picked is None:
                return
            workload = picked[1]

    async def _race(self, workload: str, cases: list[suite.Case]) -> str | None:
        target, runner, chosen = self.target(), self.runner, self.workspace.settings
        chosen = replace(chosen, sampling=replace(chosen.sampling, max_tokens=_RACE_TOKENS))
        weights = {d: -1 if isinstance(d, str) else d.size_bytes for d in self.workspace.choices}
        drafts = sorted(
            (d for d in weights if weights[d] <= target.size_bytes), key=weights.__getitem__
        )
        per_run = len(cases) * len(drafts)
        screen = RaceScreen(workload, drafts, per_run)

        def measure() -> None:
            started = time.monotonic()
            laps = race(runner, cases, drafts, chosen, _MOST_RUNS, cold=False, live=screen.report)
            with contextlib.closing(laps):
                for lap in laps:
                    screen.laps.append(lap)
                    if (
                        len(screen.laps) % per_run == 0
                        and time.monotonic() - started > _ENOUGH_SECONDS
                    ):
                        break
            results.keep(self.home, target, screen.laps)

        async def run() -> None:
            try:
                with contextlib.suppress(Cancelled):
                    await asyncio.wrap_future(runner.submit(measure))
                    screen.finish()
                    await self.judge()
            except Exception:
                screen.answer(None)
                raise

        self.app.start(run())
        answer = await self.app.ask(screen)
        if not screen.finished:
            runner.stop()
        best = winner(screen.laps, drafts) if answer == "adopt" else None
        await self.choose(best[0] if best else runner.pairing.wanted)
        return answer
