"""Noticing that prompts start with the same long text, even from one process to the next."""

import hashlib
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tui.base import files
from tui.decoding.kv_cache import shared_prefix

MIN_PREFIX = 1024  # tokens: a shorter one isn't worth a file
_BLOCK_TOKENS = 128
_MAX_SIGHTINGS = 64


class Prefix(NamedTuple):
    key: str  # the same for all prompts that share their first `MIN_PREFIX`
    repeated: int  # how many of this prompt's tokens an earlier one began with too


def _digest(salt: str, tokens: Sequence[int]) -> str:
    return hashlib.sha256(salt.encode() + array("i", tokens).tobytes()).hexdigest()[:32]


class RepeatedPrefixes:
    """For each key, the file has a digest of each block of one prompt, and none of its text."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def note(self, conditions: str, prompt: Sequence[int]) -> Prefix | None:
        """None for a prompt that is too short.

        A prompt that only extends the noted one doesn't replace it. So a growing conversation
        repeats its first prompt, and no more.
        """
        if len(prompt) < MIN_PREFIX:
            return None
        key = f"prefix-{_digest(conditions, prompt[:MIN_PREFIX])}"
        ends = range(_BLOCK_TOKENS, len(prompt) + 1, _BLOCK_TOKENS)
        blocks = [int(_digest(key, prompt[end - _BLOCK_TOKENS : end])[:12], 16) for end in ends]
        seen: dict[str, list[int]] = files.read_cache(self._path, dict[str, list[int]]) or {}
        earlier = seen.pop(key, [])
        shared = shared_prefix(earlier, blocks)
        if not earlier or shared < len(earlier):
            files.write_cache(self._path, dict([*seen.items(), (key, blocks)][-_MAX_SIGHTINGS:]))
        return Prefix(key, shared * _BLOCK_TOKENS)
