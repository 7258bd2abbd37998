"""The choices of draft: none, prompt lookup, a trained head or a draft model."""

from collections.abc import Iterable
from dataclasses import dataclass

from tui.base.errors import DeckError
from tui.config import settings
from tui.library.info import FeatureHead, ModelInfo
from tui.library.pairing import head_file_for, require_compatible


@dataclass(frozen=True)
class BuiltIn:
    """A draft that has no file of its own."""

    setting: str
    label: str
    kind: str | None = None
    model = None

    @property
    def key(self) -> str:
        return self.setting


@dataclass(frozen=True)
class DraftModel:
    """A small model, or a trained head in a separate file."""

    model: ModelInfo

    @property
    def key(self) -> str:
        """The key under which the draft's measurements are stored."""
        return self.model.key

    @property
    def setting(self) -> str:
        """The value that selects this draft in a profile."""
        return self.model.path

    @property
    def label(self) -> str:
        return self.model.label

    @property
    def kind(self) -> str:
        """The draft's key in `drafter_kinds.py`."""
        return self.model.head_kind if self.model.is_head else "model"


Draft = BuiltIn | DraftModel

OFF, LOOKUP = BuiltIn(settings.OFF, settings.OFF), BuiltIn(settings.LOOKUP, "lookup only")
HEAD = BuiltIn(settings.HEAD, "MTP head", "mtp")  # inside the target's file
BUILT_IN: dict[str, Draft] = {draft.setting: draft for draft in (OFF, LOOKUP, HEAD)}


def has_weights(draft: Draft) -> bool:
    return draft.kind is not None


def feature_head_of(draft: Draft) -> FeatureHead | None:
    return draft.model.feature_head if draft.model else None


def require_usable_draft(target: ModelInfo, draft: Draft) -> None:
    if draft.model:
        require_compatible(target, draft.model)
    elif draft == HEAD and not target.has_head:
        raise DeckError(
            f"{target.name} has no MTP head that can run here. "
            "With no draft named, it uses any MTP head file that came with it."
        )


def default_draft(target: ModelInfo, models: Iterable[ModelInfo]) -> Draft:
    """The draft to use when none is named. `models` is read only to look for a head file."""
    if target.has_head:
        return HEAD
    head = head_file_for(target, models) if target.takes_heads else None
    return DraftModel(head) if head else LOOKUP


def size_of(draft: Draft) -> int:
    return draft.model.size_bytes if draft.model else 0
