"""Every kind of neural drafter, by its name in `Draft.kind`."""

from typing import Any

from tui.engine.draft import Draft
from tui.engine.drafter_kinds.dflash import DFlashKind
from tui.engine.drafter_kinds.draft_model import DraftModelKind
from tui.engine.drafter_kinds.eagle3 import Eagle3Kind
from tui.engine.drafter_kinds.mtp import MtpKind
from tui.engine.drafter_kinds.protocol import DrafterKind

_KINDS: dict[str, DrafterKind[Any]] = {
    "model": DraftModelKind(),
    "mtp": MtpKind(),
    "eagle3": Eagle3Kind(),
    "dflash": DFlashKind(),
    "dspark": DFlashKind(),
}


def kind_of(draft: Draft) -> DrafterKind[Any] | None:
    """None for plain decoding and for prompt lookup, which have no weights."""
    return _KINDS[draft.kind] if draft.kind else None
