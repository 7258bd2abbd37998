"""The drafts that are in memory."""

import threading
from collections.abc import Callable

from tui.runner.events import Loaded
from tui.runner.loading import Resident


class Shelf:
    """The loader's thread puts drafts here. Only the engine's thread uses or frees them."""

    def __init__(self) -> None:
        self._drafts: dict[str, Resident] = {}  # least recently used first
        self._lock = threading.Lock()

    def put(self, draft: Resident) -> None:
        with self._lock:
            self._drafts[draft.loaded.model.key] = draft

    def has(self, key: str) -> bool:
        return key in self._drafts

    def take_up(self, key: str) -> Resident | None:
        with self._lock:
            if key in self._drafts:
                self._drafts[key] = self._drafts.pop(key)
            return self._drafts.get(key)

    def listing(self) -> tuple[Loaded, ...]:
        with self._lock:
            return tuple(draft.loaded for draft in self._drafts.values())

    def trim(self, budget: int, keep: set[str], freed: Callable[[str], None]) -> None:
        """Free the drafts that have been idle longest, until the idle ones fit the budget."""
        idle = [loaded for loaded in self.listing() if loaded.model.key not in keep]
        while idle and sum(d.ram.total + sum(d.devices.values()) for d in idle) >= budget:
            self.free(key := idle.pop(0).model.key)
            freed(key)

    def free(self, key: str) -> None:
        with self._lock:
            draft = self._drafts.pop(key)
        draft.native.close()
