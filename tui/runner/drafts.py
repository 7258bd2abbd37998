"""Switching drafts without stopping the target."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from tui.errors import Cancelled, DeckError, explain
from tui.library import pairing, placement
from tui.library.info import ModelInfo
from tui.runner.events import Draft, Event, Notice, Progress, draft_key
from tui.runner.hardware import Hardware
from tui.runner.loading import Resident, load_model
from tui.runner.shelf import Shelf
from tui.runner.target import Target
from tui.settings import LOOKUP, OFF, Load, Speculation

_log = logging.getLogger("draftdeck.runner")


class Drafts:
    """`want` may be called from anywhere. The engine's thread calls `settle` between rounds."""

    def __init__(self, hardware: Hardware, emit: Callable[[Event], None]) -> None:
        self.wanted: Draft = OFF
        self.active: Draft = OFF
        self.shelf = Shelf()
        self.failed: set[str] = set()  # by key; cycling passes these by
        self._loading = threading.Lock()
        self._hardware = hardware
        self._emit = emit
        self._loader = ThreadPoolExecutor(1, "draft-loader")
        self._applied: tuple[Draft, Speculation] | None = None

    def load(self, draft: ModelInfo, target: Target, load: Load, go_on: Callable[[], bool]) -> None:
        """Put a draft on the shelf, on the calling thread."""
        with self._loading:
            if not self.shelf.has(draft.key):
                self._load(draft, target, load, go_on)
                self.failed.discard(draft.key)

    def _load(
        self, draft: ModelInfo, target: Target, load: Load, go_on: Callable[[], bool]
    ) -> None:
        pairing.require_compatible(target.resident.loaded.model, draft)
        devices = placement.choose_devices(self._hardware.now(), load.devices)

        def place(layers: int | None) -> placement.Placement:
            chosen = load if layers is None else replace(load, draft_gpu_layers=layers)
            return placement.place_draft(draft, target.native.n_ctx, devices, chosen)

        def progress(fraction: float) -> bool:
            self._emit(Progress(f"Loading {draft.label}", fraction))
            return go_on()

        try:
            self.shelf.put(
                load_model(draft, place, load, "f16", self._hardware, progress, self._warn)
            )
        finally:
            self._emit(Progress(f"Loading {draft.label}", None))

    def _warn(self, text: str) -> None:
        self._emit(Notice(text))

    def want(
        self,
        draft: Draft,
        target: Target | None,
        load: Load,
        stopping: Callable[[], bool] = lambda: False,
    ) -> Future[None]:
        """The future is done once `settle` can make the switch, or the switch has failed."""
        self.wanted = draft
        if isinstance(draft, str) or target is None or self.shelf.has(draft.key):
            ready: Future[None] = Future()
            ready.set_result(None)
            return ready
        return self._loader.submit(self._load_in_background, draft, target, load, stopping)

    def _load_in_background(
        self, draft: ModelInfo, target: Target, load: Load, stopping: Callable[[], bool]
    ) -> None:
        try:
            if self.wanted == draft:
                self.load(draft, target, load, lambda: self.wanted == draft and not stopping())
        except Cancelled:
            if self.wanted == draft and stopping():
                self.wanted = LOOKUP
        except Exception as error:
            self.fail(draft, error)

    def fail(self, draft: Draft, error: Exception) -> None:
        """Say why, and carry on with what was in use before."""
        _log.warning("a draft failed", exc_info=error)
        self.failed.add(draft_key(draft))
        if self.active == draft or self.active == OFF:
            self.active, self._applied = LOOKUP, None
        if self.wanted == draft:
            self.wanted = self.active
        self._emit(Notice(f"The draft is not used. {explain(error)}", error=True))

    def settle(self, target: Target, speculation: Speculation, load: Load) -> bool:
        """Switch if the wanted draft is ready. True if anything changed."""
        wanted = self.wanted
        if not isinstance(wanted, str) and not self.shelf.has(wanted.key):
            wanted = self.active
        if self._applied == (wanted, speculation):
            return False
        target.remember()
        resident: Resident | None = self.shelf.take_up(draft_key(wanted))
        try:
            target.use(wanted != OFF, resident, speculation)
        except DeckError as error:
            self.active = wanted
            self.fail(wanted, error)
            return self.settle(target, speculation, load)
        self.active, self._applied = wanted, (wanted, speculation)
        self.make_room(target, load, wanted)
        return True

    def make_room(self, target: Target, load: Load, using: Draft) -> None:
        keep = {draft_key(draft) for draft in (using, self.active, self.wanted)}
        self.shelf.trim(load.draft_memory_mb << 20, keep, target.drop)

    def unsettle(self) -> None:
        """Someone else has set the target's drafters."""
        self._applied = None

    def clear(self) -> None:
        self.wanted = self.active = OFF
        self._applied = None
        self._loader.submit(lambda: None).result()  # a load in flight gives up now
        self.shelf.trim(0, set(), lambda key: None)

    def close(self) -> None:
        self.clear()
        self._loader.shutdown()
