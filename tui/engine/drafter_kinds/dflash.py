"""A DFlash or DSpark head."""

from tui.decoding.calibration import time_dflash
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.dflash import DFlashDrafter
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.model import DFlashHead
from tui.engine.draft import Draft
from tui.engine.drafter_kinds.protocol import Measurement
from tui.engine.events import Pairing
from tui.engine.jobs import CancelToken
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.slots import Slot
from tui.engine.target import Target


class DFlashKind:
    standalone = False  # it may borrow the target's tensors

    def load(
        self, loader: Loader, draft: Draft, target: Target, pairing: Pairing, cancel: CancelToken
    ) -> ResidentDraft:
        assert draft.model
        return loader.feature_head(draft.model, target.resident, pairing, cancel)

    def measure(self, native: DFlashHead, target: Target) -> Measurement:
        return Measurement(time_dflash(native), [])  # trained for this target

    def create(
        self, native: DFlashHead, target: Target, slot: Slot, costs: DrafterCosts
    ) -> Drafter:
        return DFlashDrafter(native, slot.cache.features, costs)
