"""An MTP head, inside the target's file or in a file of its own."""

from tui.decoding.calibration import time_mtp_head
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.mtp import MtpDrafter
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.model import MtpHead
from tui.engine.draft import Draft
from tui.engine.drafter_kinds.protocol import Measurement
from tui.engine.events import Pairing
from tui.engine.jobs import CancelToken
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.slots import Slot
from tui.engine.target import Target


class MtpKind:
    standalone = False  # it works on the target's context

    def load(
        self, loader: Loader, draft: Draft, target: Target, pairing: Pairing, cancel: CancelToken
    ) -> ResidentDraft:
        return loader.head(draft, target.resident, pairing, cancel)

    def measure(self, native: MtpHead, target: Target) -> Measurement:
        return Measurement(time_mtp_head(native, len(target.cache)), [])  # no agreement test

    def create(self, native: MtpHead, target: Target, slot: Slot, costs: DrafterCosts) -> Drafter:
        return MtpDrafter(native, target.native.n_vocab, costs)
