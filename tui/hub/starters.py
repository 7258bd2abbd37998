"""Pairs to begin with, and drafts to suggest."""

import functools
from pathlib import Path

import msgspec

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
    vocabulary: tuple[int, ...]
    families: tuple[str, ...]
    cache_gigabytes: float
    target: Source
    draft: Source

    @property
    def download(self) -> int:
        return int((self.target.gigabytes + self.draft.gigabytes) * 1e9)

    @property
    def memory(self) -> int:
        return self.download + int(self.cache_gigabytes * 1e9)

    def fit(self, ram: int, vram: int, threads: int) -> str:
        """good, slow or too large"""
        if self.memory <= vram:
            return "good"
        if self.memory > ram + vram:
            return "too large"
        on_cpu = self.target.gigabytes * 1e9 * (1 - vram / self.memory)
        rate = min(threads * _CPU_BYTES_A_SECOND, _MEMORY_BYTES_A_SECOND)
        return "good" if rate / on_cpu >= _COMFORTABLE_TOKENS_A_SECOND else "slow"


@functools.cache
def starters() -> tuple[Starter, ...]:
    data = Path(__file__).with_name("starters.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, tuple[Starter, ...]])["pair"]


def best_fit(ram: int, vram: int, threads: int) -> Starter:
    """The largest pair that a GPU holds whole, or else the largest that runs well."""
    whole = [pair for pair in starters() if pair.memory <= vram]
    good = [pair for pair in starters() if pair.fit(ram, vram, threads) == "good"]
    return (whole or good or starters()[:1])[-1]


def suggest_draft(target: ModelInfo) -> Source | None:
    """A small model of the target's family. Its real verdict comes once it is on disk."""
    for pair in starters():
        related = target.family in pair.families and target.vocabulary.size in pair.vocabulary
        if related and 2 * pair.draft.gigabytes * 1e9 < target.size_bytes:
            return pair.draft
    return None
