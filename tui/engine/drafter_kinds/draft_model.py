"""A small model with the target's tokenizer."""

from tui.decoding.calibration import profile_draft
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.model import Model
from tui.engine.draft import Draft
from tui.engine.drafter_kinds.protocol import Measurement
from tui.engine.events import Pairing
from tui.engine.jobs import CancelToken
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.slots import Slot
from tui.engine.target import Target


class StandaloneKind:
    """What the kinds share whose draft is a whole model."""

    standalone = True

    def load(
        self, loader: Loader, draft: Draft, target: Target, pairing: Pairing, cancel: CancelToken
    ) -> ResidentDraft:
        assert draft.model
        return loader.draft(draft.model, pairing, cancel)


class DraftModelKind(StandaloneKind):
    def measure(self, native: Model, target: Target) -> Measurement:
        assert target.calibration
        return Measurement(*profile_draft(native, target.calibration))

    def create(self, native: Model, target: Target, slot: Slot, costs: DrafterCosts) -> Drafter:
        return ModelDrafter(native, target.native.n_vocab, costs)
