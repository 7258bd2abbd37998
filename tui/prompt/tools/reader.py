"""Matching regular expressions against text that is still arriving."""

import functools
from collections.abc import Generator
from typing import TypeVar

import regex

_Result = TypeVar("_Result")
# A step of a parser. It yields whenever it needs more text.
Reading = Generator[None, None, _Result]
Match = regex.Match[str]

compiled = functools.lru_cache(maxsize=256)(regex.compile)


class Mismatch(Exception):
    """The text is not what the notation allows here."""


class Reader:
    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.ended = False  # no more text will come

    def choose(self, *patterns: str) -> Reading[tuple[int, Match]]:
        """Consume the first pattern that matches. Gives its index, and the match.

        A pattern that could still grow at the text's end must look ahead by one character.
        """
        for index, pattern in enumerate(patterns):
            match = compiled(pattern).match
            while (found := match(self.text, self.position, partial=not self.ended)) is not None:
                if not found.partial:
                    self.position = found.end()
                    return index, found
                yield
        raise Mismatch

    def take(self, pattern: str) -> Reading[Match]:
        return (yield from self.choose(pattern))[1]

    def take_some(self, terminator: str) -> Reading[tuple[str, bool]]:
        """Consume the text that is surely before the terminator, and the terminator if it is there.

        Gives that text, and whether the terminator followed.
        """
        search = compiled(terminator).search
        while True:
            found = search(self.text, self.position, partial=not self.ended)
            text = self.text[self.position : found.start() if found else None]
            if found and not found.partial:
                self.position = found.end()
                return text, True
            if text:
                self.position += len(text)
                return text, False
            if self.ended:
                raise Mismatch
            yield
