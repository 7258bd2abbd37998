"""Keeping track of what a model's cache holds, and taking it back to an earlier point."""

from collections.abc import Iterator, Sequence

from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, Model

_CHECKPOINTS = 4
# Templates often re-render the last few tokens of a prompt once the reply is part of the history.
_TAIL = 8


def shared_prefix(left: Sequence[int], right: Sequence[int]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


class KVCache:
    """A recurrent model can't drop tokens, so it goes back to a snapshot and reads on again.

    So does a model whose sliding window has dropped what a deep rewind needs.
    That is why `rewind` may leave fewer tokens than were asked for. Callers feed what is missing.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.hidden = HiddenStates()
        self.next_logits: Logits | None = None
        self._prompt: list[int] = []
        self.checkpoints: list[tuple[int, object]] = []
        self._mark: tuple[int, object] | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    def adopt(self, tokens: list[int], checkpoints: list[tuple[int, object]]) -> None:
        """The model has been given these tokens' cache. Their hidden states aren't part of it."""
        self.tokens, self.checkpoints = list(tokens), checkpoints
        self._prompt, self._mark = [], None

    def feed(self, tokens: Sequence[int], outputs: int) -> Logits:
        try:
            logits = self.model.decode(tokens, len(self.tokens), outputs)
        except BaseException:
            self._go_back(len(self.tokens))  # a pass that was cut short may have left a part
            raise
        self.tokens += tokens
        self.hidden.add(len(self.tokens), self.model.hidden())
        return logits

    def mark(self) -> None:
        """Make this point one that `rewind` can reach, until the next mark."""
        marked = self._mark is not None and self._mark[0] == len(self.tokens)
        if not self.model.rewindable and self.tokens and not marked:
            self._mark = (len(self.tokens), self.model.snapshot())

    def unmark(self) -> None:
        self._mark = None

    def rolls_back(self, width: int) -> bool:
        """Whether a pass this wide can be taken back in part, with no mark before it."""
        return self.model.rewindable or width <= self.model.rollback + 1

    def take_back(self, length: int, width: int) -> None:
        """`rewind`, into the pass of this width that was just made."""
        in_place = not self.model.rewindable and self.rolls_back(width)
        if in_place and length < len(self.tokens) and self.model.truncate(length):
            del self.tokens[length:]
        self.rewind(length)

    def rewind(self, length: int) -> None:
        self.hidden.truncate(length)
        if length < len(self.tokens):
            self._go_back(length)

    def back_to_checkpoint(self) -> None:
        """Where any rewind from further on would have led."""
        self.unmark()
        self._go_back(len(self.tokens))

    def _go_back(self, length: int) -> None:
        self.checkpoints = [point for point in self.checkpoints if point[0] <= length]
        if self._mark and self._mark[0] > length:
            self._mark = None
        reached = self.model.rewindable and self.model.truncate(length)
        if not reached:
            points = [*self.checkpoints, self._mark or (0, None)]
            length, snapshot = max(points, key=lambda point: point[0])
            reached = length > 0 and self.model.restore(snapshot, length)
        if not reached:
            length, self.checkpoints, self._mark = 0, [], None
            self.model.truncate(0)
        del self.tokens[length:]

    @property
    def _needs_checkpoints(self) -> bool:
        return self.model.ring or not self.model.rewindable

    def read_prompt(self, prompt: list[int]) -> Iterator[int]:
        """Evaluate what the cache lacks, yielding how much is held. Sets `next_logits`.

        Batches are cut by the prompt and the cache alone, since the cuts can move the logits.
        """
        shared = shared_prefix(self.tokens, prompt)
        again = shared == len(prompt) and prompt == self._prompt and self.model.rewindable
        self.rewind(shared if again else min(shared, len(prompt) - 1))
        begun = len(self.tokens)
        yield begun
        while (start := len(self.tokens)) < len(prompt):
            self._prompt = []
            end = min(start + self.model.batch, len(prompt))
            if self._needs_checkpoints and start < len(prompt) - _TAIL:
                end = min(end, len(prompt) - _TAIL)
            logits = self.feed(prompt[start:end], int(end == len(prompt)))
            if end == len(prompt):
                self.next_logits, self._prompt = logits[0].copy(), list(prompt)
            elif self._needs_checkpoints:
                self._add_checkpoint(begun)
            yield end

    def _add_checkpoint(self, begun: int) -> None:
        """The oldest makes room, but not the one that an edit of the new message would need."""
        if len(self.checkpoints) == _CHECKPOINTS:
            earlier = sum(length <= begun for length, _ in self.checkpoints)
            del self.checkpoints[1 if earlier == 1 else 0]
        self.checkpoints.append((len(self.tokens), self.model.snapshot()))
