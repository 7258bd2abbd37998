"""One notation for a model's reasoning, whatever markers the model itself uses."""

OPEN, CLOSE = "<think>", "</think>"


def split(text: str) -> tuple[str | None, str, bool]:
    """A reply's reasoning (None if it has none), its answer, and whether the reasoning is over."""
    stripped = text.lstrip()
    if not stripped.startswith(OPEN):
        return None, text, True
    reasoning, closed, answer = stripped.removeprefix(OPEN).partition(CLOSE)
    return reasoning.strip(), answer.lstrip("\n"), bool(closed)


class Channels:
    """Rewrites a reply's tokens so that reasoning stands between OPEN and CLOSE.

    gpt-oss writes `<|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final
    <|message|>…`. Gemma 4 writes `<|channel>thought`, a newline, and `<channel|>` at the end.
    """

    _SYNONYMS = {
        OPEN: OPEN,
        CLOSE: CLOSE,
        "[THINK]": OPEN,
        "[/THINK]": CLOSE,
        "<seed:think>": OPEN,
        "</seed:think>": CLOSE,
        "<|START_THINKING|>": OPEN,
        "<|END_THINKING|>": CLOSE,
        "<channel|>": CLOSE,
    }
    _HEADER_ENDS = {"<|channel|>": "<|message|>", "<|start|>": "<|message|>", "<|channel>": "\n"}
    _LONGEST_HEADER = 200

    def __init__(self, prompt: str) -> None:
        self._header: str | None = None
        self._header_end = ""
        # Some templates open the reasoning themselves, and the model only ever closes it.
        tail = prompt[-64:].rstrip()
        self._reasoning = any(
            tail.endswith(name) for name, meaning in self._SYNONYMS.items() if meaning == OPEN
        )
        self.opening = OPEN if self._reasoning else ""

    def translate(self, piece: str, is_control: bool) -> str | None:
        """What to show for a token, or None if it is ordinary text."""
        if self._header is not None:
            self._header += piece
            if self._header_end not in piece and len(self._header) < self._LONGEST_HEADER:
                return ""
            header, self._header = self._header, None
            return self._turn("analysis" in header or "thought" in header)
        if piece in self._HEADER_ENDS:
            self._header, self._header_end = "", self._HEADER_ENDS[piece]
            return ""
        if piece in self._SYNONYMS:
            self._reasoning = self._SYNONYMS[piece] == OPEN
            return self._SYNONYMS[piece]
        return "" if is_control or piece in ("<|end|>", "<|message|>", "<|constrain|>") else None

    def _turn(self, reasoning: bool) -> str:
        changed, self._reasoning = reasoning != self._reasoning, reasoning
        return (OPEN if reasoning else CLOSE) if changed else ""


def as_written(text: str, prompt: str, specials: dict[str, int]) -> str:
    """Undo `Channels` on a partial reply, so that the model can carry on from it."""
    reasoning, answer, closed = split(text)
    if "<|channel|>" in specials and "<|message|>" in specials:
        final = f"<|channel|>final<|message|>{answer}"
        if reasoning is None:
            return final
        ending = f"<|end|><|start|>assistant{final}" if closed else ""
        return f"<|channel|>analysis<|message|>{reasoning}{ending}"
    return text.removeprefix(Channels(prompt).opening)
