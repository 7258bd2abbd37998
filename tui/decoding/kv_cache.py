"""Tracking which tokens a sequence's KV cache holds: prefill, rollback and checkpoints."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, Model
from tui.prompt import images

Checkpoint = tuple[int, object]  # a length, and the model's snapshot at that length
# Appends the chunk of embeddings that starts with this id, at this position, and gives its length.
ImageDecoder = Callable[[int, int], int]

_MAX_CHECKPOINTS = 4
# A checkpoint is taken this many tokens before a prompt's end, since templates often render those
# tokens differently once the reply is part of the history.
_CHECKPOINT_TAIL = 8


def shared_prefix(left: Sequence[int], right: Sequence[int]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


class Pass(NamedTuple):
    """One sequence's part of a forward pass."""

    cache: "KVCache"
    tokens: Sequence[int]
    outputs: int  # logits are wanted after this many of the last tokens


class KVCache:
    """One sequence's slot in a model's KV cache. It outlives a reply, so the next can reuse it.

    A recurrent model can't drop tokens, and a sliding window may have dropped what a deep rewind
    needs. Those go back to a snapshot instead, so `rewind` may leave fewer tokens than were asked
    for. The caller then runs the missing tokens again.

    A checkpoint is a snapshot taken during prefill, for a later edit of the prompt. The rollback
    point is a snapshot taken before a draft is verified. `rollback` undoes part of the last pass,
    and `rewind` goes back any distance.

    Under M-RoPE, an image's tokens share their positions. So a position may be less than an index,
    and a rewind into an image, or to its very end, drops all of that chunk.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.hidden = HiddenStates()
        self.features = HiddenStates()  # for an EAGLE-3, DFlash or DSpark head, while one is in use
        self._feature_layers: tuple[int, ...] = ()
        self.checkpoints: list[Checkpoint] = []
        self.prompt_logits: Logits | None = None  # after the last token of the latest prefill
        # Tokens of the last reply that a rollback to a snapshot left out of the cache.
        self.uncached_tail: list[int] = []
        # The position from which the cache may differ from plain decoding's by rounding.
        self.inexact_from: int | None = None
        self._inexact_widths = {0}  # of the passes that caused it; 0 stands for any other cause
        self._likely_edits: Sequence[int] = ()
        self._prompt: list[int] = []  # that `prompt_logits` belongs to
        self._rollback_point: Checkpoint | None = None
        self._images_end = 0  # the index after the last image
        self._position_lag = 0  # from there on, how far a position is below its index
        self._shared: dict[KVCache, int] = {}  # how many first cells are another slot's too

    def __len__(self) -> int:
        return len(self.tokens)

    def clear(self) -> None:
        self.rewind(0)
        self.uncached_tail = []

    def adopt(
        self, tokens: Sequence[int], checkpoints: Sequence[Checkpoint], inexact_from: int | None
    ) -> None:
        """Note that a saved KV cache has been loaded into the model, after a `clear`.

        A saved cache has no hidden states or features.
        """
        self.tokens, self.checkpoints = list(tokens), list(checkpoints)
        self.inexact_from, self._inexact_widths = inexact_from, {0}
        self._prompt, self._rollback_point = [], None
        self._note_images()

    def share_prefix(self, source: "KVCache", length: int) -> None:
        """Hold just the first `length` tokens of another slot, in the same cells, if possible."""
        self.clear()
        length = images.before_image(source.tokens, length)
        if length and self.model.share_prefix(source.model, source._position(length)):
            is_exact = source.inexact_from is None or source.inexact_from >= length
            self.adopt(source.tokens[:length], [], None if is_exact else source.inexact_from)
            for other, shared in [*source._shared.items(), (source, length)]:
                if other is not self:
                    self._shared[other] = other._shared[self] = min(shared, length)

    @staticmethod
    def cells_in_use(caches: "Sequence[KVCache]") -> int:
        """A cell that several of them share counts once."""
        return sum(
            len(cache) - max((cache._shared.get(other, 0) for other in caches[:index]), default=0)
            for index, cache in enumerate(caches)
        )

    def mark_inexact(self, length: int, width: int = 0) -> None:
        """The tokens after the first `length` may differ from plain decoding's by rounding.

        Give the pass's `width` if that is the only cause.
        """
        if self.inexact_from is None:
            self.inexact_from, self._inexact_widths = length, set()
        self._inexact_widths.add(width)

    def confirm_exact(self, widths: Collection[int]) -> None:
        """A probe has found these widths exact, which may clear the passes made before it."""
        if self._inexact_widths.issubset(widths):
            self.inexact_from = None

    def _note_images(self) -> None:
        self._images_end = images.end_of_images(self.tokens)
        self._position_lag = self._images_end - self._position(self._images_end)

    def _position(self, length: int) -> int:
        if length > self._images_end:
            return length - self._position_lag
        return images.position_after(self.tokens[:length])

    @property
    def next_position(self) -> int:
        return len(self.tokens) - self._position_lag

    def keep_features(self, layers: tuple[int, ...], capacity: int) -> None:
        """From the next pass on, keep these layers' inputs for the last `capacity` tokens."""
        if layers != self._feature_layers:
            self.model.expose_layers(layers)
            self.features.reset(capacity)
            self._feature_layers = layers

    def forward(self, tokens: Sequence[int], outputs: int) -> Logits:
        """Run one forward pass. Returns the logits after the last `outputs` of the tokens."""
        try:
            logits = self.model.decode(tokens, self.next_position, outputs)
        except BaseException:
            self._truncate(len(self.tokens))  # an interrupted pass may have left some cells
            raise
        self._append(tokens)
        return logits

    @staticmethod
    def forward_batch(passes: Sequence[Pass]) -> list[Logits]:
        """`forward` for several slots of one model, in one pass."""
        batch = [(p.cache.model, p.tokens, p.cache.next_position, p.outputs) for p in passes]
        try:
            logits = passes[0].cache.model.decode_batch(batch)
        except BaseException:
            for cache, _, _ in passes:
                cache._truncate(len(cache))
            raise
        for cache, tokens, _ in passes:
            cache._append(tokens)
        return logits

    def _append(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.hidden.add(len(self.tokens), self.model.hidden())
        if self._feature_layers:
            self.features.add(len(self.tokens), self.model.features())

    def _forward_image(self, prompt: list[int], decode_image: ImageDecoder) -> None:
        """A head gets no states for an image, so it drafts from the text after it."""
        start = len(self.tokens)
        try:
            self.tokens += prompt[start : start + decode_image(prompt[start], self.next_position)]
        except BaseException:
            self._truncate(start)
            raise
        self._note_images()

    @property
    def needs_checkpoints(self) -> bool:
        return self.model.swa_ring or not self.model.rewindable

    def prefill(
        self,
        prompt: list[int],
        likely_edits: Sequence[int] = (),
        batch: Callable[[], int] | None = None,
        decode_image: ImageDecoder | None = None,
    ) -> Iterator[int]:
        """Run the part of the prompt that isn't cached, and set `prompt_logits`.

        Yields how many tokens are cached: first before any pass, then after each batch. Batch
        boundaries can change the rounding, so they depend on the prompt and the cache alone, unless
        `batch` gives the size of each.

        `likely_edits` are lengths at which a model that needs checkpoints takes one. They are
        kept until a later prefill names others.
        """
        shared = shared_prefix(self.tokens, prompt)
        has_logits = shared == len(prompt) and prompt == self._prompt and self.model.rewindable
        self.rewind(shared if has_logits else min(shared, len(prompt) - 1))
        reused = len(self.tokens)
        # Rejected drafts reorder a ring buffer's cells, so it is lossless again only once emptied.
        if reused <= (0 if self.model.swa_ring else self.inexact_from or 0):
            self.inexact_from = None
        yield reused
        self._likely_edits = likely_edits or self._likely_edits
        needs_checkpoints = self.needs_checkpoints
        ends = (*likely_edits, len(prompt) - _CHECKPOINT_TAIL) if needs_checkpoints else ()
        while (start := len(self.tokens)) < len(prompt):
            self._prompt = []
            if prompt[start] < 0:
                assert decode_image
                self._forward_image(prompt, decode_image)
                yield len(self.tokens)
                continue
            size = batch() if batch else self.model.batch
            end = min(start + size, len(prompt), *(at for at in ends if at > start))
            end = next((index for index in range(start, end) if prompt[index] < 0), end)
            logits = self.forward(prompt[start:end], int(end == len(prompt)))
            if end == len(prompt):
                self.prompt_logits, self._prompt = logits[0].copy(), list(prompt)
            elif needs_checkpoints:
                self._add_checkpoint(reused)
            yield end

    def _add_checkpoint(self, reused: int) -> None:
        """Take a checkpoint. When there are too many, the oldest is evicted.

        Those at likely edits are spared, and so is the only one within the reused prefix: an edit
        of the newest message needs it.
        """
        if len(self.checkpoints) >= _MAX_CHECKPOINTS:
            lengths = [length for length, _ in self.checkpoints]
            is_only = sum(length <= reused for length in lengths) == 1
            oldest = min(
                lengths, key=lambda at: (at in self._likely_edits, is_only and at <= reused)
            )
            del self.checkpoints[lengths.index(oldest)]
        self.checkpoints.append((len(self.tokens), self.model.snapshot()))

    def can_roll_back(self, width: int) -> bool:
        """Whether part of a pass this wide can be dropped without a rollback point before it."""
        return self.model.rewindable or width <= self.model.rollback_depth + 1

    def set_rollback_point(self) -> None:
        """Snapshot a recurrent model's state, so that `rewind` can come back to this length."""
        is_set = self._rollback_point is not None and self._rollback_point[0] == len(self.tokens)
        if not self.model.rewindable and self.tokens and not is_set:
            self._rollback_point = (len(self.tokens), self.model.snapshot())

    def drop_rollback_point(self) -> None:
        self._rollback_point = None

    def rollback(self, length: int, width: int) -> None:
        """Drop the rejected draft tokens of the last pass, which was `width` tokens wide."""
        in_place = not self.model.rewindable and self.can_roll_back(width)
        if in_place and length < len(self.tokens) and self.model.truncate(self._position(length)):
            del self.tokens[length:]
        self.rewind(length)

    def rewind(self, length: int) -> None:
        """Keep at most the first `length` tokens."""
        self.hidden.truncate(length)
        self.features.truncate(length)
        if length < len(self.tokens):
            self._truncate(length)

    def restore_checkpoint(self) -> None:
        """Drop the rollback point. A recurrent model restores its latest checkpoint."""
        self.drop_rollback_point()
        self._truncate(len(self.tokens))

    def _truncate(self, length: int) -> None:
        """In place if the model can, else to the nearest snapshot before, else to nothing."""
        length = images.before_image(self.tokens, length)
        self.checkpoints = [point for point in self.checkpoints if point[0] <= length]
        if self._rollback_point and self._rollback_point[0] > length:
            self._rollback_point = None
        reached = self.model.rewindable and self.model.truncate(self._position(length))
        if not reached:
            points = [*self.checkpoints, self._rollback_point or (0, None)]
            length, snapshot = max(points, key=lambda point: point[0])
            reached = length > 0 and self.model.restore(snapshot, self._position(length))
        if not reached:
            length, self.checkpoints, self._rollback_point = 0, [], None
            self.model.truncate(0)
        del self.tokens[length:]
        for other, shared in self._shared.items():
            self._shared[other] = other._shared[self] = min(shared, length)
        if length < self._images_end:
            self._note_images()
