"""A chat's title, from the first words that the user typed and the names of their files."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from tui.message.parts import Attachment, Image, Parts, Text
from tui.store.message import Message

UNTITLED = "Untitled"  # until the user has typed some words or attached a file
_TITLE_LENGTH = 60
_FILES_NAMED = 3


def _shown(message: Parts) -> Iterator[str]:
    """A paste is a NUL. So are files after the first few in a row, to leave room for the words."""
    last, in_row = " ", 0
    for part in message:
        if isinstance(part, Attachment | Image):
            name = part.name if part.name.endswith("/") else PurePath(part.name).name
            in_row += 1
            shown = "\0" if in_row > _FILES_NAMED else name if last[-1:] in " \n(" else f" {name}"
        else:
            shown = part.text if isinstance(part, Text) else "\0"
            shown = f" {shown}" if in_row and last != " " and shown[:1].isalnum() else shown
            in_row *= not shown.strip()
        yield (last := shown)


def _typed_words(message: Parts) -> str:
    typed = "".join(_shown(message))
    words = " … ".join(filter(None, map(str.strip, typed.split("\0"))))
    return f"{words} …" if words[-1:].isalnum() and typed.rstrip().endswith("\0") else words


def title_of(messages: Iterable[Message]) -> str:
    """It never holds a file's or a paste's text."""
    questions = (message.parts for message in messages if message.role == "user")
    first = next(filter(None, map(_typed_words, questions)), UNTITLED)
    line = " ".join(first[: 4 * _TITLE_LENGTH].split())
    if len(line) <= _TITLE_LENGTH:
        return line
    return (line[:_TITLE_LENGTH].rpartition(" ")[0] or line[: _TITLE_LENGTH - 1]) + "…"
