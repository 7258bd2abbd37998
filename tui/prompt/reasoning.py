"""Between the markers that models write around their reasoning and our one notation."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from tui import parts
from tui.parts import CLOSE, OPEN, Notation, Parts

_HARMONY_ANSWER = "<|channel|>final<|message|>"
# By a token that only the models which write that notation have.
_NOTATIONS = {
    "<|channel|>": (
        "<|channel|>analysis<|message|>",
        f"<|end|><|start|>assistant{_HARMONY_ANSWER}",
    ),
    "<|channel>": ("<|channel>thought\n", "<channel|>"),
    "[THINK]": ("[THINK]", "[/THINK]"),
    "<seed:think>": ("<seed:think>", "</seed:think>"),
    "<|START_THINKING|>": ("<|START_THINKING|>", "<|END_THINKING|>"),
}
_OPENINGS = (OPEN, "[THINK]", "<seed:think>", "<|START_THINKING|>")
_CLOSINGS = (CLOSE, "[/THINK]", "</seed:think>", "<|END_THINKING|>", "<channel|>")
_HEADER_ENDS = {"<|channel|>": "<|message|>", "<|start|>": "<|message|>", "<|channel>": "\n"}
_SILENT = ("<|end|>", "<|message|>", "<|constrain|>")
_LONGEST_HEADER = 200


def opened_by(prompt: str) -> bool:
    """Some templates open the reasoning themselves, and the model only ever closes it."""
    return prompt[-64:].rstrip().endswith(_OPENINGS)


class Channels:
    """Rewrites a reply's tokens so that reasoning stands between OPEN and CLOSE.

    gpt-oss writes `<|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final
    <|message|>…`. Gemma 4 writes `<|channel>thought`, a newline, and `<channel|>` at the end.
    """

    def __init__(self, reasoning: bool) -> None:
        """`reasoning` says whether the reply starts inside it."""
        self.notation = Notation()
        self._reasoning = reasoning
        self._header: str | None = None
        self._header_end = ""
        self._markers = ""  # written since the last text

    def translate(self, piece: str, is_control: bool) -> str | None:
        """What to show for a token, or None if it is ordinary text."""
        shown = self._translate(piece, is_control)
        self._markers = "" if shown is None else self._markers + piece
        if shown == OPEN and self.notation.opening is None:
            self.notation = replace(self.notation, opening=self._markers)
        if shown == CLOSE and self.notation.closing is None:
            self.notation = replace(self.notation, closing=self._markers)
        if shown:
            self._markers = ""
        return shown

    def _translate(self, piece: str, is_control: bool) -> str | None:
        if self._header is not None:
            self._header += piece
            if self._header_end not in piece and len(self._header) < _LONGEST_HEADER:
                return ""
            header, self._header = self._header, None
            reasoning = "analysis" in header or "thought" in header
            return "" if reasoning == self._reasoning else self._turn(reasoning)
        if piece in _HEADER_ENDS:
            self._header, self._header_end = "", _HEADER_ENDS[piece]
            return ""
        if piece in _OPENINGS or piece in _CLOSINGS:
            return self._turn(piece in _OPENINGS)
        return "" if is_control or piece in _SILENT else None

    def _turn(self, reasoning: bool) -> str:
        self._reasoning = reasoning
        return OPEN if reasoning else CLOSE


def as_written(
    reply: Parts, prompt: str, specials: Container[str], defuse: Callable[[str], str]
) -> str:
    """Undo `Channels` on a partial reply, so that the model can carry on from it.

    `defuse` keeps text from being taken for markers.
    """
    thought = parts.reasoning(reply)
    if thought is None:
        header = _HARMONY_ANSWER if "<|channel|>" in specials else ""
        return header + defuse(parts.content(reply))
    sign = next((token for token in _NOTATIONS if token in specials), OPEN)
    opening, closing = _NOTATIONS.get(sign, (OPEN, CLOSE))
    own = thought.notation
    if own.opening and sign in own.opening:  # or else the template or another model wrote it
        opening, closing = own.opening, own.closing or closing
    if opened_by(prompt):
        opening = ""
    written = f"{opening}{defuse(thought.text)}{closing if thought.closed else ''}"
    return "".join(written if part is thought else defuse(part.text) for part in reply)
