"""The drafts that are in memory."""

from tui.engine.events import Loaded
from tui.engine.loading import ResidentDraft


class DraftPool:
    def __init__(self) -> None:
        self._drafts: dict[str, ResidentDraft] = {}  # least recently used first

    def put(self, draft: ResidentDraft) -> None:
        self._drafts[draft.loaded.key] = draft

    def has(self, key: str) -> bool:
        return key in self._drafts

    def take_up(self, key: str) -> ResidentDraft | None:
        if key in self._drafts:
            self._drafts[key] = self._drafts.pop(key)
        return self._drafts.get(key)

    def listing(self) -> tuple[Loaded, ...]:
        return tuple(draft.loaded for draft in self._drafts.values())

    def trim(self, budget: int, keep: set[str]) -> list[str]:
        """Free the drafts that have been idle longest, until the rest fit. Gives their keys."""
        idle = [loaded for loaded in self.listing() if loaded.key not in keep]
        freed = []
        while idle and sum(d.ram.total + sum(d.devices.values()) for d in idle) >= budget:
            freed.append(idle.pop(0).key)
            self._drafts.pop(freed[-1]).native.close()
        return freed
