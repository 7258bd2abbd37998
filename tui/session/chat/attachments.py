"""Turning paths, globs and @mentions into attached files."""

import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.message.parts import Attachment, Part, Parts, Text

MAX_FILES = 200
_MENTION = re.compile(r"""```.*?```|`[^`\n]*`|(?<![^\s(])@(?:"([^"\n]+)"|([^\s"`]+))""", re.DOTALL)
_LIKE_A_PATH = re.compile(r"[^(]*(/[^(]*|\.[A-Za-z]{1,4})")
_PUNCTUATION = ".,;:!?)'"


class NotText(DeckError):
    pass


def _is_file(name: str) -> bool:
    return os.path.isfile(files.expand(name))  # noqa: PTH113 (never raises)


def _display_name(path: Path) -> str:
    """The path relative to the working folder or to `~` if it is inside, else as given."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    if whole.is_relative_to(Path.cwd()):
        return str(whole.relative_to(Path.cwd()))
    in_home = path.is_absolute() and whole.is_relative_to(Path.home())
    return str("~" / whole.relative_to(Path.home()) if in_home else path)


def read(path: Path) -> Attachment:
    content = text.decode(files.read_limited(path, MAX_MESSAGE_BYTES))
    if "\0" in content:
        raise NotText(f"{path} is not a text file.")
    return Attachment(text.wellformed(_display_name(path)), content)


def _matches(pattern: str) -> list[Attachment]:
    """The text files that match a glob. Other files are skipped."""
    if "\0" in pattern:
        return []
    found = filter(_is_file, glob.iglob(str(files.expand(pattern)), recursive=True))  # noqa: PTH207
    names = sorted(itertools.islice(found, MAX_FILES + 1))
    if len(names) > MAX_FILES:
        raise DeckError(f"{pattern} matches more than {MAX_FILES} files.")

    def texts() -> Iterator[Attachment]:
        for name in names:
            try:
                yield read(Path(name))
            except NotText:
                continue

    return _within_limit(texts())


def _within_limit(attachments: Iterable[Attachment]) -> list[Attachment]:
    kept, size = [], 0
    for attachment in attachments:
        size += len(attachment.text)
        if size > MAX_MESSAGE_BYTES:
            raise DeckError(
                f"The files are larger than the limit of {text.size(MAX_MESSAGE_BYTES)}."
            )
        kept.append(attachment)
    return list(dict.fromkeys(kept))


def _is_glob(name: str) -> bool:
    return bool(re.search(r"[*?[]", name)) and not files.exists(files.expand(name))


def named(names: str) -> list[Attachment]:
    """One path, even with spaces, or several paths and globs as a shell would take them."""
    try:
        words = [names] if _is_file(names) else shlex.split(names)
    except ValueError:
        words = [names]

    def each() -> Iterator[Attachment]:
        for word in words:
            if os.path.isdir(files.expand(word)):  # noqa: PTH112
                raise DeckError(f"{word} is a folder. {word.rstrip('/')}/* names the files in it.")
            found = _matches(word) if _is_glob(word) else [read(files.expand(word))]
            if not found:
                raise DeckError(f"{word} matches no text file.")
            yield from found

    return _within_limit(each())


def with_mentions(message: Parts) -> Parts:
    """Replace each @path that names a file with that file. Others, such as decorators, stay."""
    return tuple(
        piece
        for part in message
        for piece in (_expanded(part.text) if isinstance(part, Text) else [part])
        if piece != Text("")
    )


def unmatched(message: Parts) -> list[str]:
    """The mentions that look like paths but are still text after `with_mentions`."""
    mentions = (
        m for part in message if isinstance(part, Text) for m in _MENTION.finditer(part.text)
    )
    names = ((mention[1] or mention[2] or "").rstrip(_PUNCTUATION) for mention in mentions)
    return [name for name in names if _LIKE_A_PATH.fullmatch(name)]


def _expanded(typed: str) -> Iterator[Part]:
    at = 0
    for mention in _MENTION.finditer(typed) if "@" in typed else ():
        name, end = mention[1] or mention[2], mention.end()
        if mention[2] and not _is_file(name):
            # A line number after the path stays text.
            name = re.sub(r":\d[\d:-]*$", "", name.rstrip(_PUNCTUATION))
            end = mention.start(2) + len(name)
        if not name:
            continue
        is_glob = "*" in name and _is_glob(name) and bool(re.search("[./]", name))
        found = _matches(name) if is_glob else [read(files.expand(name))] if _is_file(name) else []
        for index, attachment in enumerate(found):
            yield from (Text(" " if index else typed[at : mention.start()]), attachment)
        at = end if found else at
    yield Text(typed[at:])
