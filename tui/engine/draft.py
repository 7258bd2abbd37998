"""Who guesses ahead."""

from collections.abc import Iterable
from dataclasses import dataclass

from tui.base.errors import DeckError
from tui.config import settings
from tui.library.info import ModelInfo
from tui.library.pairing import head_file_for, require_compatible


@dataclass(frozen=True)
class Off:
    """Nobody: plain decoding."""

    key = setting = label = settings.OFF
    model = kind = None


@dataclass(frozen=True)
class LookupOnly:
    key = setting = settings.LOOKUP
    label = "lookup only"
    model = kind = None


@dataclass(frozen=True)
class OwnHead:
    """The trained head inside the target's file."""

    key = setting = settings.HEAD
    label = "MTP head"
    kind = "mtp"
    model = None


@dataclass(frozen=True)
class DraftModel:
    """A small model, or a trained head in a file of its own."""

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

    @property
    def kind(self) -> str:
        """Its name in `drafter_kinds/table.py`."""
        return "mtp" if self.model.is_head else "model"


Draft = Off | LookupOnly | OwnHead | DraftModel

OFF, LOOKUP, HEAD = Off(), LookupOnly(), OwnHead()
BUILT_IN: dict[str, Draft] = {draft.setting: draft for draft in (OFF, LOOKUP, HEAD)}


def has_weights(draft: Draft) -> bool:
    return draft.kind is not None


def require_fit(target: ModelInfo, draft: Draft) -> None:
    if draft.model:
        require_compatible(target, draft.model)
    elif draft == HEAD and not target.has_head:
        raise DeckError(
            f"{target.name} has no built-in head that can run here. "
            "With no draft named, it gets any head that came with it."
        )


def usual_draft(target: ModelInfo, models: Iterable[ModelInfo]) -> Draft:
    """What a target gets when none is named. `models` is read only if it may hold a head for it."""
    if target.has_head:
        return HEAD
    head = head_file_for(target, models) if target.mtp_signature else None
    return DraftModel(head) if head else LOOKUP


def size_of(draft: Draft) -> int:
    return draft.model.size_bytes if draft.model else 0
