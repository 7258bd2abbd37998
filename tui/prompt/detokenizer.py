"""From tokens to the text that a reader should see."""

import codecs
from collections.abc import Sequence

from tui.parts import OPEN, Notation
from tui.prompt.builder import Prompt
from tui.prompt.reasoning import Channels
from tui.prompt.vocab import Vocab


class Detokenizer:
    """Holds back half a character, and whatever may turn out to be the start of a stop string."""

    def __init__(self, vocab: Vocab, prompt: Prompt, stops: Sequence[str]) -> None:
        self.stopped = False
        self._vocab = vocab
        self._stops = stops
        self._channels = Channels(prompt.in_reasoning)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        fresh = not prompt.continues
        self._held = OPEN if fresh and prompt.in_reasoning else ""
        # SentencePiece writes a word's space before it, the first word's too. So does a transcript.
        self._strip_space = fresh and (vocab.spaces_first_word or prompt.text.endswith(":"))

    @property
    def notation(self) -> Notation:
        return self._channels.notation

    def push(self, token: int) -> str:
        piece = self._vocab.piece(token)
        text = self._channels.translate(
            piece.decode(errors="replace"), self._vocab.is_control(token)
        )
        if text is None:
            text = self._decoder.decode(piece)
        if self._strip_space and text:
            text, self._strip_space = text.removeprefix(" "), False
        text = self._held + text
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        keep = max((_overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[len(text) - keep :]
        return text[: len(text) - keep]

    def finish(self) -> str:
        """What was held back. Half a character is dropped."""
        held, self._held = self._held, ""
        return held


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` that `stop` starts with."""
    lengths = range(min(len(text), len(stop) - 1), 0, -1)
    return next((length for length in lengths if text.endswith(stop[:length])), 0)
