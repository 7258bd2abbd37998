"""The cache of a recurrent or hybrid model, which folds each token into a state.

It can't drop tokens. llama.cpp may keep the states after the last pass's last few tokens. Any
other way back is a snapshot: a checkpoint, or the rollback point from before a long draft.
"""

from collections.abc import Sequence

from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.checkpoints import Checkpoint
from tui.decoding.caches.kv_cache import KVCache, shared_prefix
from tui.decoding.model import Model

_CHEAP_LOSS = 16  # tokens


class RecurrentCache(KVCache):
    rewinds_freely, needs_equal_widths = False, True

    def __init__(self, model: Model) -> None:
        super().__init__(model, takes_checkpoints=True)
        self.keeps_order = not model.swa_ring
        self._rollback_point: Checkpoint | None = None
        self._last_width = 0
        self._tail: list[int] = []  # the last reply's tokens that a rollback left out

    @property
    def rollback_depth(self) -> int:
        return self.model.rollback_depth

    @property
    def survives_interruption(self) -> bool:
        latest = self.checkpoints.latest(len(self))
        return len(self) - (latest[0] if latest else 0) <= _CHEAP_LOSS

    def _append(self, tokens: Sequence[int]) -> None:
        super()._append(tokens)
        self._last_width = len(tokens)

    def set_rollback_point(self) -> None:
        if self.tokens and not (self._rollback_point and self._rollback_point[0] == len(self)):
            self._rollback_point = (len(self), self.model.snapshot())

    def rollback(self, length: int) -> None:
        in_place = length < len(self) and self._last_width <= self.rollback_depth + 1
        if in_place and self.model.truncate(self._position(length)):
            del self.tokens[length:]
        self.rewind(length)

    def _go_back(self, length: int) -> int:
        if self._rollback_point and self._rollback_point[0] > length:
            self._rollback_point = None
        points = filter(None, (self.checkpoints.latest(length), self._rollback_point))
        reached = self._restore_snapshot(max(points, key=lambda point: point[0], default=None))
        if not reached:
            self._rollback_point, self._tail = None, []
        return reached

    def begin_prompt(self, prompt: list[int], likely_edits: Sequence[int] = ()) -> int:
        """The tail depends on the drafts, and where a prompt's chunks end must not."""
        tail, self._tail = self._tail, []
        reply_end = len(self) + len(tail)
        is_short = 0 < len(tail) <= MAX_WIDTH and reply_end < len(prompt)
        if is_short and shared_prefix(self.tokens + tail, prompt) == reply_end:
            self.checkpoints.plan(reply_end, len(prompt), likely_edits, self.model.batch)
            return reply_end
        if tail:
            self._truncate(len(self))
        return super().begin_prompt(prompt, likely_edits)

    def end_reply(self, tokens: list[int], prefilled: int) -> None:
        super().end_reply(tokens, prefilled)
        self._rollback_point = None
        self._tail = tokens[len(self) : -1] if prefilled <= len(self) else []

    def sharable(self, prompt: Sequence[int]) -> int:
        """A state can't be cut back to a prefix."""
        return 0
