"""Models to begin with, and drafts to suggest."""

import functools
from pathlib import Path

import msgspec

from tui.library.devices import MARGIN
from tui.library.info import ModelInfo

# A CPU reads weights at roughly this rate for each core, up to its memory's limit.
_CPU_BYTES_A_SECOND, _MEMORY_BYTES_A_SECOND = 8e9, 60e9
_COMFORTABLE_TOKENS_A_SECOND = 8


class Source(msgspec.Struct, frozen=True):
    gigabytes: float
    sources: tuple[str, ...]


class Starter(msgspec.Struct, frozen=True):
    name: str
    note: str
    cache_gigabytes: float
    target: Source
    draft: Source | None = None  # None where a head comes with the target, or lookup serves
    # Of a mixture: what its experts take, and the share of them that a token wakes.
    expert_gigabytes: float = 0
    woken: float = 1
    recommended: bool = False
    vocabulary: tuple[int, ...] = ()
    families: tuple[str, ...] = ()

    @property
    def download(self) -> int:
        return int((self.target.gigabytes + (self.draft.gigabytes if self.draft else 0)) * 1e9)

    @property
    def memory(self) -> int:
        return self.download + int(self.cache_gigabytes * 1e9)

    def bytes_read_in_ram(self, vram: int) -> float:
        """For each token. Experts are the first to stay in RAM."""
        in_ram = max(self.memory - max(vram - MARGIN, 0), 0)
        experts = self.expert_gigabytes * 1e9
        dense_share = max(in_ram - experts, 0) / (self.memory - experts)
        dense = self.target.gigabytes * 1e9 - experts
        return min(in_ram, experts) * self.woken + dense * dense_share

    def fit(self, ram: int, vram: int, threads: int) -> str:
        """good, slow or too large"""
        if self.memory > ram + max(vram - MARGIN, 0):
            return "too large"
        rate = min(threads * _CPU_BYTES_A_SECOND, _MEMORY_BYTES_A_SECOND)
        quick = self.bytes_read_in_ram(vram) * _COMFORTABLE_TOKENS_A_SECOND <= rate
        return "good" if quick else "slow"


@functools.cache
def starters() -> tuple[Starter, ...]:
    data = Path(__file__).with_name("starters.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, tuple[Starter, ...]])["pair"]


def best_fit(ram: int, vram: int, threads: int) -> Starter:
    """The most capable that runs well. Beside a GPU, only experts may stay in RAM."""
    good = [pair for pair in starters() if pair.fit(ram, vram, threads) == "good"]
    current = [pair for pair in good if pair.recommended]
    on_gpu = [p for p in current if p.memory - p.expert_gigabytes * 1e9 <= vram - MARGIN]
    smallest = min(starters(), key=lambda pair: pair.download)
    return (on_gpu or current or [smallest])[-1]


def suggest_draft(target: ModelInfo) -> Source | None:
    """A small model of the target's family. Its real verdict comes once it is on disk."""
    for pair in starters():
        related = target.family in pair.families and target.vocabulary.size in pair.vocabulary
        if related and pair.draft and 2 * pair.draft.gigabytes * 1e9 < target.size_bytes:
            return pair.draft
    return None
