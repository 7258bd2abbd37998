"""What every kind of KV cache does alike: tracking its tokens, passes, saving and sharing."""

import abc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.checkpoints import Checkpoint, Checkpoints
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, Model
from tui.prompt import images

# Appends the chunk of embeddings that starts with this id to a sequence of the model, at this
# position, and gives its length.
ImageDecoder = Callable[[int, int, int], int]


def shared_prefix(left: Sequence[int], right: Sequence[int]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


class Pass(NamedTuple):
    """One sequence's part of a forward pass."""

    cache: "KVCache"
    tokens: Sequence[int]
    outputs: int  # logits are wanted after this many of the last tokens


class SavedCache(NamedTuple):
    tokens: list[int]
    checkpoints: list[Checkpoint]
    cells: bytearray | Path  # llama.cpp's state, or the file that has it


class KVCache(abc.ABC):
    """One sequence's slot in a model's KV cache. It outlives a reply, so the next can reuse it.

    `rollback` undoes part of the last pass, and `rewind` goes back any distance. A kind that can't
    drop tokens goes back to a snapshot instead, so both may leave fewer tokens than were asked for.
    The caller then runs the missing tokens again.

    Under M-RoPE, an image's tokens share their positions. So a position may be less than an index,
    and a rewind into an image, or to its very end, drops all of that chunk.
    """

    # What a full cache can do. Any other kind must say where it differs.
    rewinds_freely = True  # it can drop recent tokens, of any pass, without a snapshot
    keeps_order = True  # the order of its cells doesn't depend on the tokens that it has dropped
    needs_equal_widths = False  # llama.cpp splits a pass whose sequences have unequal widths

    def __init__(self, model: Model, takes_checkpoints: bool = False) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.hidden = HiddenStates()
        self.features = HiddenStates()  # for an EAGLE-3, DFlash or DSpark head, while one is in use
        self.checkpoints = Checkpoints(takes_checkpoints)
        self.prompt_logits: Logits | None = None  # after the last token of the latest prefill
        self._prompt: list[int] = []  # that those belong to
        self._feature_layers: tuple[int, ...] = ()
        self._images_end = 0  # the index after the last image
        self._position_lag = 0  # from there on, how far a position is below its index
        self._shared: dict[KVCache, int] = {}  # how many first cells are another slot's too

    def __len__(self) -> int:
        return len(self.tokens)

    @abc.abstractmethod
    def _go_back(self, length: int) -> int:
        """Bring the model to this length, or as little before it as can be. Gives where it is.

        With 0, the caller empties the model's sequence.
        """

    @property
    def rollback_depth(self) -> int:
        """The longest draft that `rollback` can drop without a snapshot."""
        return MAX_WIDTH

    @property
    def survives_interruption(self) -> bool:
        """Whether an interrupted pass would cost it little more than that pass."""
        return True

    def set_rollback_point(self) -> None:
        """Take any snapshot that `rewind` needs to come back to this length."""
        return

    def rollback(self, length: int) -> None:
        """Drop the tokens of the last pass from this length on."""
        self.rewind(length)

    def rewind(self, length: int) -> None:
        """Keep at most the first `length` tokens."""
        self.hidden.truncate(length)
        self.features.truncate(length)
        if length < len(self.tokens):
            self._truncate(length)

    def clear(self) -> None:
        self.rewind(0)

    def _truncate(self, length: int) -> None:
        length = self._go_back(images.before_image(self.tokens, length))
        if not length:
            self.model.truncate(0)
        del self.tokens[length:]
        self.checkpoints.drop_after(length)
        for other, shared in self._shared.items():
            self._shared[other] = other._shared[self] = min(shared, length)
        if length < self._images_end:
            self._note_images()

    def _restore_snapshot(self, point: Checkpoint | None) -> int:
        """For `_go_back`."""
        return point[0] if point and self.model.restore(point[1], self._position(point[0])) else 0

    def forward(self, tokens: Sequence[int], outputs: int) -> Logits:
        """Run one forward pass. Returns the logits after the last `outputs` of the tokens."""
        return self.forward_batch([Pass(self, tokens, outputs)])[0]

    @staticmethod
    def forward_batch(passes: Sequence[Pass]) -> list[Logits]:
        """`forward` for several slots of one model, in one pass."""
        batch = [(p.cache.model, p.tokens, p.cache.next_position, p.outputs) for p in passes]
        try:
            logits = passes[0].cache.model.decode_batch(batch)
        except BaseException:
            for cache, _, _ in passes:
                cache._truncate(len(cache))  # an interrupted pass may have left some cells
            raise
        for cache, tokens, _ in passes:
            cache._append(tokens)
        return logits

    def _append(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.hidden.add(len(self.tokens), self.model.hidden())
        if self._feature_layers:
            self.features.add(len(self.tokens), self.model.features())

    def keep_features(self, layers: tuple[int, ...], capacity: int) -> None:
        """From the next pass on, keep these layers' inputs for the last `capacity` tokens."""
        if layers != self._feature_layers:
            self.model.expose_layers(layers)
            self.features.reset(capacity)
            self._feature_layers = layers

    def forward_image(self, prompt: list[int], decode_image: ImageDecoder) -> None:
        """A head gets no states for an image, so it drafts from the text after it."""
        start = len(self.tokens)
        try:
            length = decode_image(prompt[start], self.model.seq_id, self.next_position)
        except BaseException:
            self._truncate(start)
            raise
        self.tokens += prompt[start : start + length]
        self._note_images()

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

    def begin_prompt(self, prompt: list[int], likely_edits: Sequence[int] = ()) -> int:
        """Drop what this prompt doesn't share. Gives the length at which its prefill starts.

        If that is the whole prompt, `prompt_logits` is ready. If it is past the cache's end, the
        tokens between are the last reply's, to be run as a reply's are.
        """
        shared = shared_prefix(self.tokens, prompt)
        has_logits = shared == len(prompt) and prompt == self._prompt and self.rewinds_freely
        self.rewind(shared if has_logits else min(shared, len(prompt) - 1))
        self.checkpoints.plan(len(self.tokens), len(prompt), likely_edits, self.model.batch)
        return len(self.tokens)

    def next_chunk(self, prompt: list[int], most: int) -> int:
        """How many tokens the prefill's next pass takes. It stops at a checkpoint or an image."""
        start = len(self.tokens)
        end = min(start + most, len(prompt), self.checkpoints.next_due(start))
        return next((at - start for at in range(start, end) if prompt[at] < 0), max(end - start, 0))

    def end_chunk(self, prompt: list[int], logits: Logits) -> None:
        """After each pass of a prefill."""
        if len(self.tokens) == len(prompt):
            self.prompt_logits, self._prompt = logits[0].copy(), list(prompt)
        else:
            self._prompt = []
            self.checkpoints.take_if_due(len(self.tokens), self.model.snapshot)

    def end_reply(self, tokens: list[int], prefilled: int) -> None:
        """Get ready for a prompt that continues this reply, whose last token is never run."""
        self.rewind(max(len(tokens) - 1, prefilled))

    def checkpoints_to_save(self) -> list[Checkpoint]:
        """Those that a saved copy needs for an edit, the oldest first."""
        return self.checkpoints.taken

    def saved_bytes(self, checkpoints: Sequence[Checkpoint]) -> int:
        return self.model.cache_bytes() + sum(len(snapshot) for _, snapshot in checkpoints)

    def restore(self, saved: SavedCache) -> bool:
        """If it fails, the cache is empty. A saved cache has no hidden states or features."""
        self.clear()
        if restored := self.model.load_cache(saved.cells, images.position_after(saved.tokens)):
            self._adopt(saved.tokens, saved.checkpoints)
        return restored

    def sharable(self, prompt: Sequence[int]) -> int:
        """How many of a prompt's first tokens another slot could share with this one."""
        return shared_prefix(self.tokens, prompt)

    def share_prefix(self, source: "KVCache", length: int) -> None:
        """Hold just the first `length` tokens of another slot, in the same cells, if possible."""
        self.clear()
        length = images.before_image(source.tokens, length)
        if length and self.model.share_prefix(source.model, source._position(length)):
            self._adopt(source.tokens[:length], [])
            for other, shared in [*source._shared.items(), (source, length)]:
                if other is not self:
                    self._shared[other] = other._shared[self] = min(shared, length)

    def _adopt(self, tokens: Sequence[int], checkpoints: Sequence[Checkpoint]) -> None:
        self.tokens, self.checkpoints.taken, self._prompt = list(tokens), list(checkpoints), []
        self._note_images()

    @staticmethod
    def cells_in_use(caches: "Sequence[KVCache]") -> int:
        """A cell that several of them share counts once."""
        return sum(
            len(cache) - max((cache._shared.get(other, 0) for other in caches[:index]), default=0)
            for index, cache in enumerate(caches)
        )
