"""What the engine needs to know about a kind of neural drafter."""

from typing import NamedTuple, Protocol, TypeVar

from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import Drafter
from tui.engine.draft import Draft
from tui.engine.events import Pairing
from tui.engine.jobs import CancelToken
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.slots import Slot
from tui.engine.target import Target

_Native_contra = TypeVar("_Native_contra", contravariant=True)


class Measurement(NamedTuple):
    seconds: dict[int, float]  # of a pass, by batch width
    agreement: list[bool]  # with the target, on a sample text. Empty if it is presumed good.


class DrafterKind(Protocol[_Native_contra]):
    """It is generic in the object that `load` puts in memory."""

    # Whether it is a model of its own, which another thread can load while the target runs.
    standalone: bool

    def load(
        self, loader: Loader, draft: Draft, target: Target, pairing: Pairing, cancel: CancelToken
    ) -> ResidentDraft: ...

    def measure(self, native: _Native_contra, target: Target) -> Measurement:
        """Time a few passes. The draft's KV cache is left empty."""

    def create(
        self, native: _Native_contra, target: Target, slot: Slot, costs: DrafterCosts
    ) -> Drafter: ...
