"""Finding the tool calls in a reply. All else goes on to the reasoning parser."""

from collections.abc import Callable, Sequence

from tui.message.deltas import Delta, TextDelta
from tui.prompt.reasoning_parser import ReasoningParser
from tui.prompt.tools.block_reader import START, BlockReader, CallPatterns
from tui.prompt.tools.reader import Mismatch, compiled

# A block of calls, as runs of text and the ids of special tokens.
Pieces = Sequence[str | int]


class CallParser:
    """Text that may be the start of a call is held back, and white space around calls is dropped.

    Within reasoning, a call may be a quotation. So it is held back, and counts only if the turn
    ends right after it, with the reasoning still open.
    """

    def __init__(
        self,
        patterns: CallPatterns,
        reasoning: ReasoningParser,
        as_text: Callable[[str], str],
        only_before_text: bool,
    ) -> None:
        """`as_text` takes the notation's codes out of a stream that turns out to be text."""
        self.blocks = 0  # that have ended
        self._patterns = patterns
        self._reasoning = reasoning
        self._as_text = as_text
        self._only_before_text = only_before_text
        self._has_text = False
        self._held = START  # within a block, all since its start
        self._block: BlockReader | None = None
        self._is_quoted = False  # whether that block is within reasoning
        self._is_reported = False  # whether any of its deltas have been passed on
        self._quoted_stream = ""  # whole blocks within reasoning, with nothing after them yet
        self._quoted_deltas: list[Delta] = []

    @property
    def in_call(self) -> bool:
        return self._block is not None and not self._is_quoted

    @property
    def in_head(self) -> bool:
        """Whether a block may have opened, and no call of it has been passed on yet."""
        return not self._is_reported if self._block else self.in_marker

    @property
    def in_marker(self) -> bool:
        """Whether the stream ends in what may become a call's opening."""
        return self._block is None and bool(self._held.replace(START, "").strip())

    @property
    def held_text(self) -> str:
        return self._as_text((self._quoted_stream + self._held).replace(START, ""))

    def expect_call(self) -> None:
        """A grammar takes over here, and may open a call as if the reply were starting."""
        if self._block is None:
            self._held += START

    def open_block(self) -> Pieces:
        """The block that is being written, so far."""
        return self._pieces(self._held)

    def _pieces(self, stream: str) -> Pieces:
        return self._patterns.syntax.tags.pieces(stream.replace(START, "").lstrip())

    def push(self, stream: str, ended: bool = False) -> list[Delta]:
        self._held += stream
        deltas: list[Delta] = []
        while self._held:
            if self._block is None:
                deltas += self._find_opening(ended)
            if self._block is None:
                break
            deltas += self._read(self._block, ended)
            if self._block is not None:
                break
        return deltas

    def finish(self, is_valid: Callable[[Pieces], bool] | None) -> list[Delta]:
        """`is_valid` checks calls that no grammar has held. It is None if the reply is cut off."""
        follows_block = self._held.startswith(START) and (self.blocks or self._quoted_stream)
        is_next_call = self.blocks and is_valid is None  # as far as it got
        if self._block is None and follows_block and (is_next_call or not self.in_marker):
            self._held = ""
        if self.in_call:  # a call that is cut off is no text either
            assert self._block
            with_end = self._read(self._block, ended=True) if self._is_reported else []
            self._held = ""
            return with_end
        deltas = self.push("", ended=True)
        if self._quoted_stream and is_valid and is_valid(self._pieces(self._quoted_stream)):
            self.blocks += 1
            return [*deltas, *self._reasoning.interrupt(), *self._quoted_deltas]
        return deltas + self._release(0)

    def _find_opening(self, ended: bool) -> list[Delta]:
        """Pass on the text before a possible opening, and start a block at a whole one."""
        found = compiled(self._patterns.opening).search(self._held, partial=not ended)
        start = found.start() if found else len(self._held)
        deltas = self._release(start) if start else []
        if self._only_before_text and self._has_text:
            return deltas + self._release(len(self._held))
        if found and not found.partial:
            self._block, self._is_reported = BlockReader(self._patterns), False
            self._is_quoted = self._reasoning.reasoning and not self._patterns.syntax.message_end
        return deltas

    def _read(self, block: BlockReader, ended: bool) -> list[Delta]:
        try:
            block.read(self._held, ended)
            if self._is_quoted and self._reasoning.has_end(self._held[: block.length]):
                raise Mismatch
        except (Mismatch, RecursionError):
            self._block = None
            if not self._is_reported:  # it only looked like a call
                return self._release(
                    len(self._held) - len(self._held.lstrip(f"{START} \t\r\n")) + 1
                )
            self._held = ""
            return block.deltas
        deltas: list[Delta] = []
        if not self._is_quoted and block.deltas:
            deltas = [*([] if self._is_reported else self._reasoning.interrupt()), *block.deltas]
            block.deltas, self._is_reported = [], True
        if block.length is not None:
            if self._is_quoted:
                self._quoted_stream += self._held[: block.length]
                self._quoted_deltas += block.deltas
            else:
                self.blocks += 1
            self._block, self._held = None, START + self._held[block.length :]
        return deltas

    def _release(self, length: int) -> list[Delta]:
        """Pass on the start of what is held as text, after any calls that were only quoted."""
        stream = (self._quoted_stream + self._held[:length]).replace(START, "")
        self._held, self._quoted_stream, self._quoted_deltas = self._held[length:], "", []
        deltas = self._reasoning.push(self._as_text(stream))
        self._has_text |= any(isinstance(d, TextDelta) and d.text.strip() for d in deltas)
        return deltas
