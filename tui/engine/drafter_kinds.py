"""Every kind of neural drafter: how it is opened, timed and made. A new kind is an entry here.

It imports llama.cpp, which is slow, so it is itself imported late.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tui.decoding import calibration
from tui.decoding.calibration import Calibration
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cut_vocabulary import CUT_SIZE, CutVocabulary
from tui.decoding.drafters.dflash import DFlash2Drafter, DFlashDrafter
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.eagle3 import Eagle3Drafter
from tui.decoding.drafters.mtp import MtpDrafter
from tui.decoding.drafters.protocol import Drafter
from tui.engine.draft import Draft
from tui.engine.foreign_model import ForeignModel
from tui.engine.loader import OpenModel
from tui.engine.target import Slot, Target
from tui.library.info import ModelInfo
from tui.library.pairing import shares_tokenizer
from tui.native.feature_head import NativeDFlash, NativeEagle3
from tui.native.head import NativeHead
from tui.native.model import NativeModel
from tui.native.output_rows import NativeOutputRows


class DrafterKind(NamedTuple):
    """`Any` is the object that `open` puts in memory."""

    open: Callable[[NativeModel, ModelInfo], OpenModel[Any]]
    # The seconds of a pass by its width, and where the draft agrees with the target on a sample
    # text. A head is trained for its target, so it isn't tested. The draft's cache is left empty.
    measure: Callable[[Any, Calibration, Target], tuple[dict[int, float], list[bool]]]
    create: Callable[[Any, Target, Slot, DrafterCosts], Drafter]
    is_head: bool = True  # it works on the target's context, so it loads on the engine's thread
    # The draft's tokens for one of the target's.
    own_tokens: Callable[[Any, int], Sequence[int]] = lambda _, token: (token,)

    def cut_vocabulary(self, native: Any) -> CutVocabulary | None:
        """None if its vocabulary is too small to gain from one."""
        if native.n_vocab < 2 * CUT_SIZE:
            return None
        rows = NativeOutputRows(native.context, CUT_SIZE)
        return CutVocabulary(rows, functools.partial(self.own_tokens, native))


def _open_dflash(target: NativeModel, model: ModelInfo) -> OpenModel[Any]:
    head = model.feature_head
    assert head
    layout = {name: getattr(head, name) for name in ("block", "first_guess", "causal")}
    return functools.partial(NativeDFlash, target, has_confidence=head.has_confidence, **layout)


_DFLASH = DrafterKind(
    _open_dflash,
    lambda head, *_: (calibration.time_dflash(head, head.draft), []),
    lambda head, _, slot, costs: DFlashDrafter(head, slot.cache.features, costs),
)
_KINDS = {
    "model": DrafterKind(
        lambda target, _: NativeModel,
        lambda model, known, _: calibration.profile_draft(model, known),
        lambda model, target, _, costs: ModelDrafter(model, target.model.n_vocab, costs),
        is_head=False,
    ),
    "foreign model": DrafterKind(
        lambda target, _: functools.partial(ForeignModel, target),
        lambda model, known, _: model.measure(known),
        lambda model, _, slot, costs: model.drafter(costs),
        is_head=False,
        own_tokens=ForeignModel.own_tokens,
    ),
    "mtp": DrafterKind(
        lambda target, _: functools.partial(NativeHead.load, target),
        lambda head, _, target: (calibration.time_mtp_head(head, len(target.cache)), []),
        lambda head, target, _, costs: MtpDrafter(head, target.model.n_vocab, costs),
    ),
    "eagle3": DrafterKind(
        lambda target, _: functools.partial(NativeEagle3, target),
        lambda head, *_: (calibration.time_eagle3(head), []),
        lambda head, _, slot, costs: Eagle3Drafter(head, slot.cache.features, costs),
    ),
    "dflash": _DFLASH,
    "dspark": _DFLASH,
    "dflash2": DrafterKind(
        _open_dflash,
        lambda head, *_: (calibration.time_dflash(head, head.lattice), []),
        lambda head, _, slot, costs: DFlash2Drafter(head, slot.cache.features, costs),
    ),
}


def kind_of(draft: Draft, target: ModelInfo) -> DrafterKind | None:
    """None for plain decoding and for prompt lookup, which have no weights."""
    if draft.kind == "model" and draft.model and not shares_tokenizer(target, draft.model):
        return _KINDS["foreign model"]
    return _KINDS[draft.kind] if draft.kind else None
