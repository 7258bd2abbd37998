"""Cutting tools' results to fit the context.

A step is the results of one reply. How it is cut never depends on the text of later steps, so a
prompt usually starts with the one before it, and the KV cache stays of use.
"""

import functools
import itertools
import math
from array import array
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tui.message import parts
from tui.message.parts import ToolResult, Turn
from tui.prompt import images
from tui.prompt.vocab import MAX_CHARACTERS_PER_TOKEN, Vocab

_NOTE = "\n[Cut to fit the context: {:,} characters more.]"
_NO_ROOM = parts.left_out("image", "It doesn't fit the context.")
_TEXTS_KEPT = 256


def rooms(most: int) -> Iterator[int]:
    """Numbers of tokens from at most `most` down to 0, from a series with few steps."""
    exponents = range(math.floor(2 * math.log2(max(most, 1))), 0, -1)
    yield from (int(2 ** (exponent / 2)) for exponent in exponents[:6])
    yield 0


class ResultCutter:
    def __init__(
        self, vocab: Vocab, step_tokens: int, image_tokens: images.ImageTokens | None
    ) -> None:
        """The results of one step share `step_tokens`, apart from their notes and images."""
        self._vocab = vocab
        self._step_tokens = step_tokens
        self._image_tokens = image_tokens or (lambda image: [])
        self._ends = functools.lru_cache(_TEXTS_KEPT)(self._token_ends)

    def _token_ends(self, text: str) -> Sequence[int]:
        """How many bytes each number of tokens spells."""
        pieces = map(self._vocab.piece, self._vocab.encode(text))
        return array("i", itertools.accumulate(map(len, pieces), initial=0))

    def _head(self, text: str) -> str:
        """More than a step can show."""
        return text[: (self._step_tokens + len(_NOTE)) * MAX_CHARACTERS_PER_TOKEN]

    def _length(self, text: str) -> int:
        return len(self._ends(self._head(text))) - 1

    def cut(self, turns: Sequence[Turn], room: int | None = None) -> list[Turn]:
        """With `room`, all the results share that many tokens.

        Whenever it is full, the steps so far shrink to their notes, which leaves room for several.
        """
        limit = self._step_tokens if room is None else min(self._step_tokens, room // 2)
        runs = [list(run) for _, run in itertools.groupby(turns, lambda turn: turn.role == "tool")]
        shares, first_shown, used = [], 0, 0
        for index, run in enumerate(runs):
            results = (p for turn in run for p in turn.parts if isinstance(p, ToolResult))
            lengths = [self._length(result.text) for result in results]
            shares.append(share := _share(lengths, limit))
            pictures = (image for turn in run for image in parts.images(turn.parts))
            seen = sum(len(self._image_tokens(image)) for image in pictures if lengths)
            if room is not None and seen > room - limit:
                runs[index], seen = images.as_text(run, lambda image: _NO_ROOM), 0
            used += (size := seen + sum(min(length, share) for length in lengths))
            if room is not None and used > room:
                first_shown, used = index, size
        shares[:first_shown] = [0] * first_shown
        for index, run in enumerate(runs[:first_shown]):
            if run[0].role == "tool":
                runs[index] = images.as_text(run, lambda image: _NO_ROOM)
        return [
            self._within(turn, share)
            for run, share in zip(runs, shares, strict=True)
            for turn in run
        ]

    def _within(self, turn: Turn, tokens: int) -> Turn:
        if turn.role != "tool":
            return turn
        return turn._replace(
            parts=tuple(
                replace(part, text=self._start_of(part.text, tokens))
                if isinstance(part, ToolResult)
                else part
                for part in turn.parts
            )
        )

    def _start_of(self, text: str, tokens: int) -> str:
        """A text stays whole if its note would be as long as its end."""
        ends = self._ends(head := self._head(text))
        end = ends[min(tokens, len(ends) - 1)]
        kept = head.encode(errors="replace")[:end].decode(errors="ignore")
        left_out = len(text) - len(kept)
        note = _NOTE.format(left_out)
        return text if left_out <= len(note) else kept + note


def _share(lengths: Sequence[int], limit: int) -> int:
    """The most that each result may keep. What the short ones don't need goes to the long ones."""
    left = limit
    for index, length in enumerate(sorted(lengths)):
        if length > (even := left // (len(lengths) - index)):
            return even
        left -= length
    return limit
