"""Getting models from the hub, in the background."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tui import text
from tui.errors import DeckError
from tui.hub.starters import Source, Starter, suggest_draft
from tui.hub.transfer import Transfer
from tui.library.info import ModelInfo
from tui.library.refs import HubRef, parse_ref
from tui.monitor.cpu import default_threads
from tui.runner.fetch import fetch
from tui.settings import LOOKUP
from tui.ui.actions.base import Actions, background
from tui.ui.screens.first_run import FirstRun
from tui.ui.screens.picker import Choice, Picker
from tui.ui.workspace import Task

if TYPE_CHECKING:
    from tui.hub.pull import Offer
    from tui.ui.app import DeckApp

_Result = TypeVar("_Result")
_TYPING_PAUSE = 0.4
_CACHE_ALLOWANCE = 1.2


class Fetching(Actions):
    def __init__(self, app: "DeckApp") -> None:
        super().__init__(app)
        self._jobs: list[tuple[Transfer, bool]] = []

    async def run(
        self, name: str, work: Callable[[Transfer], _Result], needed: bool = False
    ) -> _Result:
        """Do work that may download, with its progress shown. A load waits for `needed` work."""
        meter, tasks, key = text.Speedometer(), self.workspace.tasks, object()
        short = name.rpartition("/")[2].partition(":")[0].replace("-GGUF", "")

        def report(stage: str, done: int, total: int) -> None:
            known, detail = key in tasks, meter.describe(stage, done, total)
            tasks[key] = Task(f"{stage}: {short}", done / total if total else None, detail)
            if not known:
                self.app.wake()

        entry = (Transfer(report), needed)
        self._jobs.append(entry)
        try:
            return await background(lambda: work(entry[0]))
        finally:
            entry[0].cancel.set()
            self._jobs.remove(entry)
            if tasks.pop(key, None):
                self.app.perform("rescan")

    def cancel(self, needed: bool = False) -> bool:
        """Stop the downloads, or only those that a load waits for. True if there were any."""
        jobs = [job for job, is_needed in self._jobs if is_needed or not needed]
        for job in jobs:
            job.cancel.set()
        return bool(jobs)

    async def _source(self, source: Source, needed: bool = False) -> ModelInfo:
        names = source.sources
        return await self.run(names[0], lambda job: fetch(self.home, names, job), needed)

    async def _room(self) -> tuple[int, int]:
        """Free RAM and GPU memory. Unified memory is the GPU's, and counted once."""
        devices, ram = await background(self.runner.free_for)
        shared = sum(device.free for device in devices if device.kind == "unified")
        own = sum(device.free for device in devices if device.kind != "unified")
        return (ram, own) if own else (max(ram - shared, 0), min(shared, ram))

    async def do_starters(self, _: str) -> None:
        answer = await self.app.ask(FirstRun(*await self._room(), default_threads()))
        if isinstance(answer, Starter):
            self.app.main.go_to("chat")
            async with self.app.loading.preparing():
                target = await self._source(answer.target, needed=True)
                try:
                    draft: ModelInfo | str = await self._source(answer.draft, needed=True)
                except DeckError as error:
                    self.app.tell(f"The draft is not used. {error}", "error")
                    draft = LOOKUP
                await self.app.loading.load(target, draft, self.workspace.layer, None)
        elif answer:
            await self.do_pull("")

    async def do_suggest(self, _: str) -> None:
        target = self.target()
        source = suggest_draft(target)
        if source is None:
            raise DeckError(f"No small relative of {target.label} is known. Lookup needs none.")
        draft = await self._source(source)
        if self.workspace.target == target:
            await self.app.drafting.choose(draft)

    async def do_pull(self, words: str) -> None:
        ref = parse_ref(words)
        if ref is None:
            empty = "Type words to search for, or paste owner/repo or a huggingface.co link."
            picked = await self.app.ask(
                Picker("The hub", _search, "open", words=words, empty=empty)
            )
            if picked is None:
                return
            ref = picked[1]
        if not (ref.quantization or ref.file):
            ref = await self._choose_build(ref)
        if ref:
            name = str(ref)
            model = await self.run(name, lambda job: fetch(self.home, [name], job))
            self.app.tell(f"{model.name} is in the library.")

    async def _choose_build(self, ref: HubRef) -> HubRef | None:
        def ask(job: Transfer) -> "list[Offer]":
            job.step("Asking the hub", 0, 0)
            from tui.hub.pull import offers

            found = offers(ref.repo)
            job.step("Asking the hub", 0, 0)  # it may have been cancelled meanwhile
            return found

        found, (ram, vram) = await self.run(ref.repo, ask), await self._room()
        choices = []
        for offer in found:
            needs = offer.size * _CACHE_ALLOWANCE
            fit = (
                "fits the GPU" if needs <= vram else "fits" if needs <= ram + vram else "too large"
            )
            detail = f"Downloads {text.size(offer.download)}"
            detail += " of safetensors, and converts them here." if offer.converted else "."
            role = "error" if fit == "too large" else "success"
            note = f"{text.size(offer.size)}  {fit}"
            choices.append(Choice(offer.ref, offer.label, note, detail, role))
        usual = (c.value for c in choices if c.label in ("Q4_K_M", "Q8_0") and c.role == "success")
        picked = await self.app.ask(Picker(ref.repo, choices, "fetch", start=[None, *usual][-1]))
        return picked[1] if picked else None


async def _search(words: str) -> list[Choice]:
    if ref := parse_ref(words):
        return [Choice(ref, str(ref))]
    if not words.strip():
        return []
    await asyncio.sleep(_TYPING_PAUSE)

    def search() -> list[Choice]:
        from tui.hub import client

        hits = client.search(words.strip())
        return [Choice(HubRef(hit.repo), hit.repo, f"{hit.downloads:,} downloads") for hit in hits]

    return await background(search)
