"""From tokens to the text that a reader should see."""

import codecs
import copy
import re
from collections.abc import Sequence

from tui.base.text import overlap
from tui.message.parts import CLOSE, OPEN, Notation
from tui.prompt.builder import Prompt
from tui.prompt.reasoning_formats import CODES, THINK, split_tags
from tui.prompt.reasoning_parser import ReasoningParser
from tui.prompt.vocab import Vocab

_TAG_CODES = {tag.encode(): code for tag, code in CODES.items()}
_FIRST_SPARE_CODE = 0xDC00


class _Stops:
    """Passes text on up to a stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.found = False
        self._stops = stops
        self._held = ""

    def push(self, text: str) -> str:
        text = self._held + text
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.found, self._held = True, ""
            return text[: min(found)]
        keep = max((overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[len(text) - keep :]
        return text[: len(text) - keep]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held


class OutputParser:
    """Holds back half a character, and whatever may turn out to be a marker or a stop string.

    A stop string is looked for in the text as it is shown. One that names a control token or a
    marker is also looked for in what the model wrote, where such a token stands as one code.
    """

    def __init__(self, vocab: Vocab, prompt: Prompt, stops: Sequence[str]) -> None:
        self._vocab = vocab
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._channels = ReasoningParser(prompt.dialect, prompt.inside, prompt.answering)
        self._codes = dict(_TAG_CODES)
        self._unshown: dict[int, None] = {}
        self._written_stops = _Stops(self._in_codes(stops))
        self._shown_stops = _Stops(stops)
        self._reasoned = prompt.reasoned
        own = prompt.dialect.own[0]
        knows_how = own is not THINK or OPEN in prompt.dialect.tokens
        self._may_open = own if knows_how and not prompt.answering else None
        fresh = not prompt.continues
        self._opening = OPEN if fresh and prompt.inside else ""
        # SentencePiece writes a word's space before it, the first word's too. So does a transcript.
        self._strip_space = fresh and (vocab.spaces_first_word or prompt.text.endswith(":"))

    def _in_codes(self, stops: Sequence[str]) -> list[str]:
        """The stop strings that name special tokens, with each such token as its code."""
        specials = self._vocab.specials if stops else {}
        names = [
            name
            for name, token in specials.items()
            if any(name in stop for stop in stops)
            and (name in CODES or self._vocab.is_control(token))
        ]
        if not names:
            return []
        for name in names:
            if name not in CODES:
                spare = _FIRST_SPARE_CODE + len(self._unshown)
                self._codes[name.encode()], self._unshown[spare] = chr(spare), None
        named = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
        coded = (named.sub(lambda name: self._codes[name[0].encode()], stop) for stop in stops)
        return [stop for stop in coded if stop not in stops]

    @property
    def stopped(self) -> bool:
        return self._written_stops.found or self._shown_stops.found

    @property
    def notation(self) -> Notation:
        return self._channels.notation

    @property
    def reasoning(self) -> bool:
        return self._channels.reasoning

    def push(self, token: int) -> str:
        self._reasoned += self._channels.reasoning
        piece = self._vocab.piece(token)
        stream = self._codes.get(piece)
        if stream is None:
            stream = "" if self._vocab.is_control(token) else self._decoder.decode(piece)
        return self._show(self._translate(self._written_stops.push(stream)))

    def _translate(self, stream: str) -> str:
        return self._channels.push(stream.translate(self._unshown))

    def _show(self, text: str) -> str:
        if self._strip_space and text:
            text, self._strip_space = text.removeprefix(" "), False
        opening, self._opening = self._opening, ""
        return opening + self._shown_stops.push(text)

    def _tokens(self, marker: str) -> list[int]:
        vocab = self._vocab
        return [
            token
            for piece in split_tags(marker)
            for token in (
                [vocab.specials[piece]] if piece in vocab.specials else vocab.encode(piece)
            )
        ]

    def opening_with(self, token: int) -> list[int]:
        """The tokens of the marker that a reply starts with, if this is the first of them."""
        if (markup := self._may_open) is None:
            return []
        markers = map(self._tokens, (markup.opening, markup.direct))
        return next((some for some in markers if markup.implied or some[:1] == [token]), [])

    def closing_due(self, budget: int) -> list[int]:
        """The tokens that close the reasoning, once it has had `budget` and they can come next."""
        channels = self._channels
        if not channels.reasoning or self._reasoned < budget:
            return []
        if channels.amid_markers or self._decoder.getstate()[0]:
            return []
        return self._tokens(channels.markup.closing)

    def is_blank(self, token: int) -> bool:
        piece = self._vocab.piece(token)
        return bool(piece) and not piece.strip(b" \n")

    def escapes_reasoning(self, token: int) -> bool:
        """Whether it would end the turn, or both close the reasoning and start on the answer."""
        if self._vocab.ends_turn(token):
            return True
        trial, piece = copy.copy(self._channels), self._vocab.piece(token)
        shown = trial.push(self._codes.get(piece) or piece.decode(errors="replace"))
        return not trial.reasoning and bool(shown.rpartition(CLOSE)[2].strip(" \n"))

    def finish(self) -> str:
        """What was held back. Half a character is dropped."""
        if self._shown_stops.found:
            return ""
        rest = self._translate(self._written_stops.finish()) + self._channels.finish()
        return self._show(rest) + self._shown_stops.finish()
