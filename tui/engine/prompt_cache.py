"""Caches that were displaced, kept in memory so that several clients can share one model."""

from collections.abc import Sequence
from dataclasses import dataclass

from tui.decoding.kv_cache import shared_prefix
from tui.engine.target import Target

_MOST_KEPT = 4
_LEAST_TOKENS = 64  # fewer are read again about as fast as they are copied


@dataclass(frozen=True, eq=False)
class _Prefix:
    tokens: list[int]
    checkpoints: list[tuple[int, object]]
    rounded_from: int | None
    data: object
    size: int
    is_chat: bool


class PromptCache:
    """With no budget it does nothing. The user's own chat is the last to make room."""

    def __init__(self) -> None:
        self._budget = 0
        self._kept: list[_Prefix] = []  # oldest first
        self.holds_chat = True  # the target's cache does

    def set_budget(self, size: int) -> None:
        self._budget = size
        self.clear()

    def clear(self) -> None:
        self._kept = []

    def prepare(self, target: Target, prompt: Sequence[int], for_chat: bool) -> None:
        """Put aside what this prompt would overwrite, and take up the best start for it."""
        decoder = target.decoder
        held = shared_prefix(decoder.cache.tokens, prompt)
        best = max(self._kept, key=lambda kept: shared_prefix(kept.tokens, prompt), default=None)
        if best and shared_prefix(best.tokens, prompt) < held + _LEAST_TOKENS:
            best = None
        if best and best.is_chat == for_chat:
            self._kept.remove(best)
        lost = len(decoder.cache) - held
        changes_hands = self.holds_chat != for_chat
        if self._budget and lost >= _LEAST_TOKENS and (changes_hands or lost > held):
            self._keep(target)
        self.holds_chat = for_chat
        if best:
            decoder.forget()
            if target.native.set_cache_data(best.data, len(best.tokens)):
                decoder.adopt(best.tokens, best.checkpoints, best.rounded_from)

    def _keep(self, target: Target) -> None:
        decoder, native, is_chat = target.decoder, target.native, self.holds_chat
        points = decoder.cache.checkpoints[-1:]
        size = native.cache_bytes() + sum(len(native.to_bytes(state)) for _, state in points)
        chats = [kept for kept in self._kept if kept.is_chat and not is_chat]
        others = [kept for kept in self._kept if not kept.is_chat]
        room = self._budget - size - sum(kept.size for kept in chats)
        if room < 0:
            return
        while others and (
            len(others) + len(chats) >= _MOST_KEPT or sum(k.size for k in others) > room
        ):
            del others[0]
        self._kept = [*chats, *others]
        tokens = list(decoder.cache.tokens)
        self._kept.append(
            _Prefix(tokens, points, decoder.rounded_from, native.cache_data(), size, is_chat)
        )
