"""The drafts that are in memory, in use or idle."""

from tui.engine.events import Loaded
from tui.engine.loading import ResidentDraft


class DraftPool:
    def __init__(self) -> None:
        self._drafts: dict[str, ResidentDraft] = {}  # least recently used first

    def __contains__(self, key: str) -> bool:
        return key in self._drafts

    def add(self, draft: ResidentDraft) -> None:
        self._drafts[draft.loaded.key] = draft

    def use(self, key: str) -> ResidentDraft:
        """The draft with this key, which becomes the most recently used."""
        self._drafts[key] = self._drafts.pop(key)
        return self._drafts[key]

    def listing(self) -> tuple[Loaded, ...]:
        return tuple(draft.loaded for draft in self._drafts.values())

    def evict(self, budget: int, keep: set[str]) -> list[str]:
        """Free the least recently used idle drafts until the rest fit. Returns the freed keys."""
        idle = [loaded for loaded in self.listing() if loaded.key not in keep]
        freed = []
        while idle and sum(d.ram.total + sum(d.devices.values()) for d in idle) >= budget:
            freed.append(idle.pop(0).key)
            self._drafts.pop(freed[-1]).native.close()
        return freed
