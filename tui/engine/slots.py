"""The slots of a target's KV cache. Each holds one sequence, and all share the context's cells."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from tui.decoding.kv_cache import KVCache
from tui.engine.repeated_prefixes import Prefix

if TYPE_CHECKING:
    from tui.native.model import NativeModel


class Owner(Enum):
    CHAT = auto()
    CLIENT = auto()
    MEASUREMENT = auto()  # a race, a calibration or a probe. Its KV cache is never kept.


@dataclass(eq=False)
class Slot:
    native: "NativeModel"
    cache: KVCache
    owner: Owner = Owner.MEASUREMENT  # of the tokens that it holds
    is_busy: bool = False  # a running sequence has it. An idle slot keeps its tokens for reuse.
    last_used: float = 0.0
    prefix_to_save: Prefix | None = None

    @property
    def index(self) -> int:
        return self.native.seq_id


def slots_of(model: "NativeModel") -> list[Slot]:
    sequences = map(model.sequence, range(model.options.sequences))
    return [Slot(native, KVCache(native)) for native in sequences]
