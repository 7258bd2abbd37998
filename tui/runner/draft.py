"""Who guesses ahead."""

from dataclasses import dataclass

from tui import settings
from tui.library.info import ModelInfo


@dataclass(frozen=True)
class Off:
    """Nobody: plain decoding."""

    key = setting = label = settings.OFF
    model = None


@dataclass(frozen=True)
class LookupOnly:
    key = setting = settings.LOOKUP
    label = "lookup only"
    model = None


@dataclass(frozen=True)
class DraftModel:
    model: ModelInfo

    @property
    def key(self) -> str:
        """What its measurements are kept under."""
        return self.model.key

    @property
    def setting(self) -> str:
        """As a profile names it."""
        return self.model.path

    @property
    def label(self) -> str:
        return self.model.label


Draft = Off | LookupOnly | DraftModel

OFF, LOOKUP = Off(), LookupOnly()
BUILT_IN: dict[str, Draft] = {draft.setting: draft for draft in (OFF, LOOKUP)}


def size_of(draft: Draft) -> int:
    return draft.model.size_bytes if draft.model else 0
