"""Turning paths, globs and @mentions into attached files."""

import contextlib
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.message import images
from tui.message.parts import Attachment, Image, Part, Parts, Text

File = Attachment | Image

MAX_FILES = 200
MAX_IMAGES = 16  # in a message. With all at the limit of bytes, SQLite can still store it.
_MAX_PASTED_PATHS = 8192  # characters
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


def read(path: Path) -> File:
    name = text.wellformed(_display_name(path))
    if _has_image_suffix(path.name):
        return images.from_bytes(name, files.read_limited(path, images.MAX_BYTES))
    data = files.read_limited(path, MAX_MESSAGE_BYTES)
    if "\0" not in (content := text.decode(data)):
        return Attachment(name, content)
    try:
        return images.from_bytes(name, data)
    except images.NotAnImage:
        raise NotText(f"{path} is not a text file, or a PNG, JPEG, WebP or GIF image.") from None


def _has_image_suffix(name: str) -> bool:
    return name.lower().endswith(images.SUFFIXES)


def pasted_images(pasted: str) -> list[Path]:
    """The paths that a paste holds, if all of it names image files, as a terminal's drop does."""
    pasted = pasted.strip()
    if len(pasted) > _MAX_PASTED_PATHS or not _has_image_suffix(pasted.rstrip("\"'")):
        return []
    words = (unquote(w[7:]) if w.startswith("file://") else w for w in _words(pasted))
    names = list(words)
    are_images = all(_has_image_suffix(name) and _is_file(name) for name in names)
    return list(map(files.expand, names)) if are_images else []


def _words(names: str) -> list[str]:
    """One path, even with spaces, or several words as a shell would take them."""
    try:
        return [names] if _is_file(names) else shlex.split(names)
    except ValueError:
        return [names]


def _matches(pattern: str) -> list[File]:
    """The text files that match a glob, or the images if it ends in such a suffix."""
    if "\0" in pattern:
        return []
    found = filter(_is_file, glob.iglob(str(files.expand(pattern)), recursive=True))  # noqa: PTH207
    names = sorted(itertools.islice(found, MAX_FILES + 1))
    if len(names) > MAX_FILES:
        raise DeckError(f"{pattern} matches more than {MAX_FILES} files.")

    wants_images = _has_image_suffix(pattern)

    def wanted() -> Iterator[File]:
        for name in names:
            if _has_image_suffix(name) == wants_images:
                with contextlib.suppress(NotText):
                    if isinstance(file := read(Path(name)), Image) == wants_images:
                        yield file

    return _within_limit(wanted())


def _within_limit(attachments: Iterable[File]) -> list[File]:
    kept, size, image_count = [], 0, 0
    for attachment in attachments:
        size += len(attachment.text)
        image_count += isinstance(attachment, Image)
        if size > MAX_MESSAGE_BYTES:
            raise DeckError(
                f"The files are larger than the limit of {text.size(MAX_MESSAGE_BYTES)}."
            )
        check_image_count(image_count)
        kept.append(attachment)
    return list(dict.fromkeys(kept))


def check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise DeckError(f"That is more than the limit of {MAX_IMAGES} images in a message.")


def _is_glob(name: str) -> bool:
    return bool(re.search(r"[*?[]", name)) and not files.exists(files.expand(name))


def named(names: str) -> list[File]:
    """One path, even with spaces, or several paths and globs as a shell would take them."""

    def each() -> Iterator[File]:
        for word in _words(names):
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
