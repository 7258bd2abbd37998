"""The target as the scheduler and the runner see it: its slots, and what a pass costs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tui.config.settings import Speculation
from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.caches.table import cache_for
from tui.decoding.calibration import Calibration
from tui.decoding.costs import CostCurve
from tui.decoding.model import Model
from tui.engine.losslessness import Losslessness
from tui.prompt.vocab import Vocab

_UNCALIBRATED = {1: 0.05}


class Owner(Enum):
    CHAT = auto()
    CLIENT = auto()
    MEASUREMENT = auto()  # a race, a calibration or a probe. Its KV cache is never kept.


@dataclass(eq=False)
class Slot:
    """One sequence's part of the KV cache. All slots share the context's cells."""

    cache: KVCache
    owner: Owner = Owner.MEASUREMENT  # of the tokens that it holds
    is_busy: bool = False  # a running sequence has it. An idle slot keeps its tokens for reuse.
    last_used: float = 0.0

    @property
    def index(self) -> int:
        return self.cache.model.seq_id


class Target:
    """It knows the model by a protocol, so a simulation can run the real scheduler and runner."""

    def __init__(
        self,
        models: Sequence[Model],
        vocab: Vocab,
        clock: Callable[[], float] = time.perf_counter,
        on_gpu: bool = False,
    ) -> None:
        """`models` has the model once for each sequence of its context."""
        self.model, self.vocab, self.clock = models[0], vocab, clock
        self.slots = [Slot(cache_for(model)) for model in models]
        self.cache = self.slots[0].cache  # measurements use this slot, and empty the others
        self.losslessness = Losslessness([slot.cache for slot in self.slots], on_gpu)
        self.costs = CostCurve(_UNCALIBRATED)
        self.prefill_seconds: float | None = None  # for each token of the latest chunk
        self._priced_width: int | None = None

    @property
    def calibration(self) -> Calibration | None:
        return self.losslessness.calibration

    def set_calibration(self, calibration: Calibration) -> None:
        self.losslessness.calibration = calibration
        self.costs, self._priced_width = CostCurve(calibration.seconds), None
        for slot in self.slots if not calibration.rolls_back else ():
            slot.cache.model.rollback_depth = 0

    def use(self, speculation: Speculation) -> None:
        """Call it after a probe too."""
        self.losslessness.speculation = speculation
        self._price()

    def note_running(self, sequences: int) -> None:
        self.losslessness.has_company = sequences > 1
        self._price()

    def _price(self) -> None:
        """Where passes are padded, every width costs the same."""
        width = self.losslessness.padded_width
        if self.calibration and width != self._priced_width:
            costs, self._priced_width = CostCurve(self.calibration.seconds), width
            self.costs = CostCurve({1: costs(width), width: costs(width)}) if width else costs
