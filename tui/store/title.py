"""A chat's title, from the first words that the user typed."""

from collections.abc import Iterable

from tui.message.parts import Parts, Text
from tui.store.message import Message

UNTITLED = "Untitled"  # until the user has typed some words
_TITLE_LENGTH = 60


def _typed_words(message: Parts) -> str:
    typed = "".join(part.text if isinstance(part, Text) else "\0" for part in message)
    words = " … ".join(filter(None, map(str.strip, typed.split("\0"))))
    return f"{words} …" if words[-1:].isalnum() and typed.rstrip().endswith("\0") else words


def title_of(messages: Iterable[Message]) -> str:
    """It never comes from a file or a paste."""
    questions = (message.parts for message in messages if message.role == "user")
    first = next(filter(None, map(_typed_words, questions)), UNTITLED)
    line = " ".join(first[: 4 * _TITLE_LENGTH].split())
    if len(line) <= _TITLE_LENGTH:
        return line
    return (line[:_TITLE_LENGTH].rpartition(" ")[0] or line[: _TITLE_LENGTH - 1]) + "…"
