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
from tui.message import images, typed
from tui.message.parts import Attachment, Image, Mention, Part, Parts, Text

File = Attachment | Image

MAX_FILES = 200
MAX_IMAGES = 16  # in a message. With all at the limit of bytes, SQLite can still store it.
_MAX_PASTED_PATHS = 8192  # characters
_LIKE_A_PATH = re.compile(r"[^(]*(/[^(]*|\.[A-Za-z]{1,4})")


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
    """Of an image only the header is read. `decoded` does the rest, after the checks."""
    name = text.wellformed(_display_name(path))
    if _has_image_suffix(path.name):
        return images.from_header(name, files.read_limited(path, images.MAX_BYTES))[0]
    data = files.read_limited(path, MAX_MESSAGE_BYTES)
    if "\0" not in (content := text.decode(data)):
        return Attachment(name, content)
    try:
        return images.from_header(name, data)[0]
    except images.NotAnImage:
        raise NotText(f"{path} is not a text file, or a PNG, JPEG, WebP or GIF image.") from None


def decoded(message: Parts) -> Parts:
    """Decode the images that `read` gave. It is slow, so check their count and the model first."""
    return tuple(
        images.decoded(part) if isinstance(part, Image) and not part.thumbnail else part
        for part in message
    )


def with_bad_bytes(message: Parts) -> list[str]:
    """The attached files in which bytes were replaced."""
    return [part.name for part in message if isinstance(part, Attachment) and "\ufffd" in part.text]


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
    """Replace each mention that names a file with that file. Others, such as decorators, stay."""
    return typed.merged(
        piece
        for part in message
        for piece in (_expanded(part) if isinstance(part, Mention) else [part])
    )


def unmatched(message: Parts) -> list[str]:
    """The mentions that look like paths but are still there after `with_mentions`."""
    paths = (typed.path_of(mention)[0] for mention in typed.mentions(message))
    return [path for path in paths if _LIKE_A_PATH.fullmatch(path)]


def untyped(message: Parts) -> list[str]:
    """The files that the message's plain text would name, if the user had typed it."""
    texts = tuple(part for part in message if isinstance(part, Text))
    mentions = typed.mentions(typed.with_marked_mentions(texts))
    return list(filter(_is_file, (typed.path_of(mention)[0] for mention in mentions)))


def _expanded(mention: Mention) -> list[Part]:
    whole = mention.text[1:]
    name, rest = (whole, "") if _is_file(whole) else typed.path_of(mention)
    is_glob = "*" in name and _is_glob(name) and bool(re.search("[./]", name))
    found = _matches(name) if is_glob else [read(files.expand(name))] if _is_file(name) else []
    spaced: list[Part] = [part for file in found for part in (Text(" "), file)]
    return [*spaced[1:], Text(rest)] if found else [mention]
