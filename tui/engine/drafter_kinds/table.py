"""Every kind of neural drafter, and which of them runs a given draft."""

from typing import Any

from tui.engine.draft import Draft
from tui.engine.drafter_kinds.cross_tokenizer import CrossTokenizerKind
from tui.engine.drafter_kinds.dflash import DFlashKind
from tui.engine.drafter_kinds.draft_model import DraftModelKind
from tui.engine.drafter_kinds.eagle3 import Eagle3Kind
from tui.engine.drafter_kinds.mtp import MtpKind
from tui.engine.drafter_kinds.protocol import DrafterKind
from tui.library.info import ModelInfo
from tui.library.pairing import shares_tokenizer

_KINDS: dict[str, DrafterKind[Any]] = {
    "model": DraftModelKind(),
    "cross-tokenizer": CrossTokenizerKind(),
    "mtp": MtpKind(),
    "eagle3": Eagle3Kind(),
    "dflash": DFlashKind(),
    "dspark": DFlashKind(),
}


def kind_of(draft: Draft, target: ModelInfo) -> DrafterKind[Any] | None:
    """None for plain decoding and for prompt lookup, which have no weights."""
    if draft.kind == "model" and draft.model and not shares_tokenizer(target, draft.model):
        return _KINDS["cross-tokenizer"]
    return _KINDS[draft.kind] if draft.kind else None
