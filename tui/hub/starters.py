"""The starter models that the first-run screen offers, and draft models to suggest."""

import functools
from pathlib import Path

import msgspec

from tui.library.devices import MARGIN
from tui.library.info import ModelInfo

# Rough memory bandwidth when reading weights: for one CPU core, and the limit for all cores.
_CORE_BYTES_PER_SECOND, _MEMORY_BYTES_PER_SECOND = 8e9, 60e9
_COMFORTABLE_TOKENS_PER_SECOND = 8


class Source(msgspec.Struct, frozen=True):
    gigabytes: float
    sources: tuple[str, ...]

    @property
    def size(self) -> int:
        return int(self.gigabytes * 1e9)


class Starter(msgspec.Struct, frozen=True):
    name: str
    note: str
    kv_cache_gigabytes: float
    target: Source
    draft: Source | None = None  # None if the target drafts with an MTP head or prompt lookup
    # For a mixture of experts: the size of all experts, and the fraction active for each token.
    expert_gigabytes: float = 0
    active_expert_fraction: float = 1
    recommended: bool = False
    vocabulary: tuple[int, ...] = ()
    families: tuple[str, ...] = ()
    general_draft: bool = False  # its draft is suggested for any target with no small relative

    @property
    def download(self) -> int:
        return self.target.size + (self.draft.size if self.draft else 0)

    @property
    def memory(self) -> int:
        return self.download + int(self.kv_cache_gigabytes * 1e9)

    def bytes_read_in_ram(self, vram: int) -> float:
        """The bytes of weights read from RAM per token. Experts are the last to be offloaded."""
        in_ram = max(self.memory - max(vram - MARGIN, 0), 0)
        experts = self.expert_gigabytes * 1e9
        dense_share = max(in_ram - experts, 0) / (self.memory - experts)
        dense = self.target.gigabytes * 1e9 - experts
        return min(in_ram, experts) * self.active_expert_fraction + dense * dense_share

    def fit(self, ram: int, vram: int, threads: int) -> str:
        """How the model would run on this machine: "good", "slow" or "too large"."""
        if self.memory > ram + max(vram - MARGIN, 0):
            return "too large"
        rate = min(threads * _CORE_BYTES_PER_SECOND, _MEMORY_BYTES_PER_SECOND)
        fast_enough = self.bytes_read_in_ram(vram) * _COMFORTABLE_TOKENS_PER_SECOND <= rate
        return "good" if fast_enough else "slow"


@functools.cache
def starters() -> tuple[Starter, ...]:
    data = Path(__file__).with_name("starters.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, tuple[Starter, ...]])["pair"]


def best_fit(ram: int, vram: int, threads: int) -> Starter:
    """The most capable recommended starter that runs well, or else the smallest starter.

    A starter that fits in VRAM, apart from its experts, is preferred.
    """
    good = [pair for pair in starters() if pair.fit(ram, vram, threads) == "good"]
    recommended = [pair for pair in good if pair.recommended]
    on_gpu = [p for p in recommended if p.memory - p.expert_gigabytes * 1e9 <= vram - MARGIN]
    smallest = min(starters(), key=lambda pair: pair.download)
    return (on_gpu or recommended or [smallest])[-1]


def suggest_draft(target: ModelInfo) -> Source | None:
    """A small model of the target's family, or else the general draft, if it is small enough.

    Its real verdict comes once it is on disk.
    """
    related = (
        pair
        for pair in starters()
        if target.family in pair.families and target.vocabulary.size in pair.vocabulary
    )
    for pair in (*related, *(pair for pair in starters() if pair.general_draft)):
        if pair.draft and 2 * pair.draft.gigabytes * 1e9 < target.size_bytes:
            return pair.draft
    return None
