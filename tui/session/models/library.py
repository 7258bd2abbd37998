"""The models on this machine: scanning them, rating them as drafts, and fetching more."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tui.base import files, text
from tui.base.errors import DeckError
from tui.bench import results
from tui.engine.draft import BUILT_IN, LOOKUP, Draft, DraftModel, default_draft
from tui.engine.events import Finished, Notice, Progress
from tui.hub.transfer import Transfer
from tui.library.info import ModelInfo
from tui.library.pairing import Verdict, is_larger
from tui.session.models.fetch import fetch, find_model
from tui.session.setup.home import Home
from tui.session.snapshot import Listing
from tui.session.tasks import FRAME_SECONDS, LatestTask, SessionTasks, background

_Result = TypeVar("_Result")
_CLEANUP_SECONDS = 2


class Library:
    def __init__(self, tasks: SessionTasks, home: Home, listed: bool) -> None:
        """Without `listed`, models are only looked up by name, until the first `rescan`."""
        self.listing = Listing(scanning=listed)
        self._tasks = tasks
        self._home = home
        self._listed = listed
        self._target: ModelInfo | None = None
        self._unscanned_drafts: dict[str, ModelInfo] = {}  # drafts that were named by path, by key
        self._named: set[str] = set()  # the keys of the drafts that were chosen for this target
        self._scanned = False
        self._positions: dict[str, int] = {}  # of this target's drafts in the list, by path
        self._scanning, self._verdict_task = LatestTask(tasks), LatestTask(tasks)
        self._transfers: list[Transfer] = []

    def _show(self, listing: Listing) -> None:
        self.listing = listing
        self._tasks.changed()

    def rescan(self) -> asyncio.Task[None]:
        self._listed = True
        self._show(replace(self.listing, scanning=True))
        return self._scanning.run(self._scan)

    async def _scan(self) -> None:
        def show(found: tuple[ModelInfo, ...]) -> None:
            if self.listing.scanning and len(found) > len(self.listing.models):
                self._show(replace(self.listing, models=found))

        def read() -> tuple[ModelInfo, ...]:
            found, shown = [], 0.0
            for model in self._home.library():
                found.append(model)
                if time.monotonic() > shown + FRAME_SECONDS:  # rows appear as they are read
                    shown = time.monotonic()
                    self._tasks.call(show, tuple(found))
            return tuple(found)

        self._show(replace(self.listing, scanning=True))
        try:
            models = await background(read)
        finally:
            self._show(replace(self.listing, scanning=False))
        self._scanned = True
        self._show(replace(self.listing, models=models))
        self.update_verdicts(self._target)

    async def up_to_date(self) -> None:
        """Wait for the scan in progress, and for the verdicts that follow it."""
        await self._scanning.finished()
        await self._verdict_task.finished()

    def update_verdicts(self, target: ModelInfo | None, draft: Draft | None = None) -> None:
        """Bring the verdicts up to date. `draft` is offered even if it is large or in no scan."""
        if target != self._target:
            self._target, self._positions, self._named = target, {}, set()
            has_head = bool(target and target.has_head)
            self._show(replace(self.listing, has_head=has_head, verdicts=(), larger=0, speedups={}))
        if draft and draft.model:
            self._unscanned_drafts[draft.key] = draft.model
            self._named.add(draft.key)
        if self._listed:
            self._verdict_task.run(self._compute_verdicts)

    async def _compute_verdicts(self) -> None:
        target, models, state = self._target, self.listing.models, self._home.state
        unscanned, named, complete = dict(self._unscanned_drafts), set(self._named), self._scanned

        def compare() -> Listing:
            listed = {model.key for model in models}
            others = [m for key, m in unscanned.items() if key not in listed]
            known = [*models, *(m for m in others if files.exists(Path(m.path)))]
            drafts = BUILT_IN | {m.path: DraftModel(m) for m in known if m.can_draft}
            heads = [model for model in known if model.is_head]
            defaults = {
                model.path: default_draft(model, heads) for model in known if model.takes_heads
            }
            stored = state.read()
            names = ((path, stored.last_draft(path)) for path in stored.drafts)
            last = defaults | {
                path: drafts[name] for path, name in names if name and name in drafts
            }
            if target is None:
                return Listing(last_drafts=last)
            speedups = results.measured(state, target)
            judged = results.verdicts(target, known, speedups)
            verdicts = tuple(
                v for v in judged if v.model.key in named or not is_larger(target, v.model)
            )
            larger = len(judged) - len(verdicts)
            return Listing(verdicts=verdicts, larger=larger, speedups=speedups, last_drafts=last)

        compared = await background(compare)
        verdicts = self._in_stable_order(compared.verdicts) if complete else compared.verdicts
        self._show(
            replace(
                self.listing,
                verdicts=verdicts,
                larger=compared.larger,
                speedups=compared.speedups,
                last_drafts=compared.last_drafts,
            )
        )

    def _in_stable_order(self, verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
        """Keep each draft's digit until the target changes, even after a race or a download."""
        for verdict in verdicts:
            self._positions.setdefault(verdict.model.path, len(self._positions))
        return tuple(
            sorted(verdicts, key=lambda v: (not v.compatible, self._positions[v.model.path]))
        )

    async def find(self, name: str, stored: bool = False, as_draft: bool = False) -> ModelInfo:
        """Find a model, downloading it if needed. A `stored` name's file may have moved."""
        return await self.transfer(
            name, lambda t: find_model(self._home, name, stored, t, as_draft)
        )

    async def find_draft(self, name: str, stored: bool = False) -> Draft:
        return BUILT_IN.get(name) or DraftModel(await self.find(name, stored, as_draft=True))

    async def default_draft(self, target: ModelInfo) -> Draft:
        if not target.takes_heads:
            return LOOKUP
        return await background(lambda: self._home.default_draft(target))

    async def usual_draft(self, target: ModelInfo) -> Draft:
        """The draft that it had last, or else its default."""
        last = (await background(self._home.state.read)).last_draft(target.path)
        return (await self.on_disk(last) if last else None) or await self.default_draft(target)

    async def on_disk(self, name: str, as_draft: bool = True) -> Draft | None:
        """The draft that a stored name refers to, or None if it isn't on disk."""
        if name in BUILT_IN:
            return BUILT_IN[name]
        try:
            find = self._home.catalog.find_moved
            return DraftModel(await background(lambda: find(name, as_draft)))
        except DeckError:
            return None

    async def fetch(self, names: Sequence[str]) -> ModelInfo:
        """Fetch the first of these hub references that is available."""
        return await self.transfer(names[0], lambda transfer: fetch(self._home, names, transfer))

    async def transfer(self, name: str, steps: Callable[[Transfer], _Result]) -> _Result:
        """Do work that may download, with its progress shown."""
        short = name.rpartition("/")[2].partition(":")[0].replace("-GGUF", "")
        meter, shown = text.Speedometer(), list[str]()

        def show(progress: Progress) -> None:
            if transfer in self._transfers:
                if shown and shown[-1] != progress.what:
                    self._tasks.report(Finished(shown[-1]))
                shown[:] = [progress.what]
                self._tasks.report(progress)

        def report(stage: str, done: int, total: int) -> None:
            fraction, detail = done / total if total else None, meter.describe(stage, done, total)
            self._tasks.call(show, Progress(f"{stage}: {short}", fraction, detail))

        transfer = Transfer(
            report, warn=lambda words: self._tasks.call(self._tasks.emit, Notice(words))
        )
        self._transfers.append(transfer)
        outcome = background(lambda: steps(transfer))
        try:
            return await asyncio.shield(outcome)
        finally:
            transfer.cancel.set()
            self._transfers.remove(transfer)
            if shown:
                self._tasks.report(Finished(shown[-1]))
                await asyncio.wait([outcome], timeout=_CLEANUP_SECONDS)  # to clean up partial files
                if self._listed:
                    self.rescan()

    def stop_transfers(self) -> bool:
        """From any thread. True if there were any."""
        transfers = list(self._transfers)
        for transfer in transfers:
            transfer.cancel.set()
        return bool(transfers)

    async def add_folder(self, name: str) -> int:
        """Add a folder to the library, and return the number of models in it."""
        folder = await background(lambda: self._home.add_folder(name))
        await asyncio.wait([self.rescan()])
        return sum(Path(model.path).is_relative_to(folder) for model in self.listing.models)

    async def forget_folder(self, folder: Path) -> None:
        await background(lambda: self._home.forget_folder(folder))
        self.rescan()

    async def delete(self, model: ModelInfo) -> None:
        await background(lambda: self._home.owned.delete(model.path))
        self.rescan()
