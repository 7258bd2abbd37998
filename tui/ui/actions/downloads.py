"""Commands that search Hugging Face and download models in the background."""

import asyncio
from typing import TYPE_CHECKING

from tui.base import text
from tui.hub.starters import Source, Starter
from tui.hub.transfer import Transfer
from tui.library.refs import HubRef, parse_ref
from tui.monitor.cpu import default_threads
from tui.session.models.fetch import download_size
from tui.session.tasks import background
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import ChoiceDialog
from tui.ui.screens.first_run import OTHERS, FirstRun, ThisMachine, other_starters
from tui.ui.screens.picker import Choice, Picker

if TYPE_CHECKING:
    from tui.hub.pull import Offer

_DEBOUNCE_SECONDS = 0.4
_SIZE_TOLERANCE = 1.05
_MEMORY_FACTOR = 1.2  # memory needed per byte of weights, allowing for the KV cache


async def may_download(actions: Actions, name: str, *sources: Source | None) -> bool:
    """The size on screen is a table's. If the hub's is larger, the user is asked again."""
    wanted, session = list(filter(None, sources)), actions.session

    def measure(transfer: Transfer) -> list[tuple[int, str]]:
        return [download_size(session.home, source.sources, transfer) for source in wanted]

    found = await session.library.transfer(name, measure)
    size, shown = sum(size for size, _ in found), sum(source.size for source in wanted)
    if size <= shown * _SIZE_TOLERANCE:
        return True
    why = next((f" It comes {why}." for _, why in found if why), "")
    question = f"{name} is {text.size(size)} to download, not {text.size(shown)}.{why}"
    dialog = ChoiceDialog("A larger download", question, {"y": f"Download {text.size(size)}"})
    return bool(await actions.host.ask(dialog, unprompted=True))


class DownloadActions(Actions):
    async def do_starters(self, _: str) -> None:
        budget = await self.session.target_switcher.memory_budget()
        machine = ThisMachine(*budget.ram_and_vram(), default_threads())
        answer = await self.host.ask(FirstRun(machine), unprompted=True)
        while answer == OTHERS:
            picked = await self.host.ask(other_starters(machine))
            answer = picked[1] if picked else await self.host.ask(FirstRun(machine))
        if isinstance(answer, Starter):
            if await may_download(self, answer.name, answer.target, answer.draft):
                self.main.go_to("chat")
                self.session.target_switcher.start_with(answer)
        elif answer:
            self.host.perform(answer)

    async def do_pull(self, words: str) -> None:
        ref = parse_ref(words)
        if ref is None:
            empty = "Type words to search for, or paste owner/repo or a huggingface.co link."
            picked = await self.host.ask(
                Picker("Pull from Hugging Face", _search, "open", words=words, empty=empty)
            )
            if picked is None:
                return
            ref = picked[1]
        if not (ref.tag or ref.file or ref.folder):
            ref = await self._choose_quantization(ref)
        if ref:
            model = await self.session.library.fetch([str(ref)])
            self.host.show_notice(f"{model.name} is in the library.")

    async def _choose_quantization(self, ref: HubRef) -> HubRef | None:
        def list_offers(transfer: Transfer) -> "list[Offer]":
            from tui.hub.pull import offers

            found = offers(ref, transfer)
            transfer.step("Asking the hub", 0, 0)  # raises if the user has cancelled meanwhile
            return found

        found = await self.session.library.transfer(ref.repo, list_offers)
        ram, vram = (await self.session.target_switcher.memory_budget()).ram_and_vram()
        choices = []
        for offer in found:
            needs = offer.size * _MEMORY_FACTOR
            fit = (
                "fits the GPU" if needs <= vram else "fits" if needs <= ram + vram else "too large"
            )
            detail = f"Downloads {text.size(offer.download)}"
            detail += " of safetensors, and converts them here." if offer.converted else "."
            role = "error" if fit == "too large" else "success"
            note = f"{text.size(offer.size)}  {fit}"
            choices.append(Choice(offer.ref, offer.label, note, detail, role))
        preferred = (
            c.value for c in choices if c.label in ("Q4_K_M", "Q8_0") and c.role == "success"
        )
        picked = await self.host.ask(
            Picker(ref.repo, choices, "download", start=[None, *preferred][-1]), unprompted=True
        )
        return picked[1] if picked else None


async def _search(words: str) -> list[Choice]:
    if ref := parse_ref(words):
        return [Choice(ref, str(ref))]
    if not words.strip():
        return []
    await asyncio.sleep(_DEBOUNCE_SECONDS)

    def search() -> list[Choice]:
        from tui.hub import client

        hits = client.search(words.strip())
        return [Choice(HubRef(hit.repo), hit.repo, f"{hit.downloads:,} downloads") for hit in hits]

    return await background(search)
