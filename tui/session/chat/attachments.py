"""Turning paths, folders, globs and @mentions into attached files."""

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
from tui.config.settings import MAX_MESSAGE_BYTES, LoadSettings
from tui.library import projectors
from tui.library.info import ModelInfo
from tui.message import documents, images, typed
from tui.message.documents import Span
from tui.message.parts import Attachment, Image, Mention, Part, Parts, Text
from tui.session.chat import folders
from tui.session.chat.secret_files import has_secret_name, holds_secret
from tui.session.snapshot import LeftOut

File = Attachment | Image

MAX_FILES = 200
MAX_IMAGES = 16  # in a message. With all at the limit of bytes, SQLite can still store it.
_MAX_PASTED_PATHS = 8192  # characters
_SPAN = re.compile(r":(\d{1,9})-(\d{1,9})(?![\d:-])")
_LIKE_A_PATH = re.compile(r"[^(]*(/[^(]*|\.[A-Za-z]{1,4})")


class NotText(DeckError):
    pass


class TooManyScans(DeckError):
    pass


def _is_file(name: str) -> bool:
    return os.path.isfile(files.expand(name))  # noqa: PTH113 (never raises)


def _is_folder(name: str) -> bool:
    return bool(name) and os.path.isdir(files.expand(name))  # noqa: PTH112 (never raises)


def _display_name(path: Path) -> str:
    """The path relative to the working folder or to `~` if it is inside, else as given."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    if whole.is_relative_to(Path.cwd()):
        return str(whole.relative_to(Path.cwd()))
    in_home = path.is_absolute() and whole.is_relative_to(Path.home())
    return str("~" / whole.relative_to(Path.home()) if in_home else path)


def can_see(model: ModelInfo | None, load: LoadSettings) -> bool:
    return bool(model and projectors.in_use(model, load))


class Attacher:
    """Reads the files of one message, and notes what it takes and leaves out.

    Of an image only the header is read. `decoded` does the rest, after the checks.
    """

    def __init__(self, can_see: bool = False) -> None:
        self.from_folders: list[str] = []  # the names of the files in them that were taken
        self.left_out: list[LeftOut] = []
        self._can_see = can_see

    def with_mentions(self, message: Parts) -> Parts:
        """Replace each mention that names files with them. Others, such as decorators, stay."""
        return typed.merged(
            piece
            for part in message
            for piece in (self._expanded(part) if isinstance(part, Mention) else [part])
        )

    def named(self, names: str) -> list[File]:
        """One path, even with spaces, or several paths and globs as a shell would take them."""

        def each() -> Iterator[File]:
            for word in _words(names):
                if not (found := self._matches(word) if _is_glob(word) else self.at(word)):
                    raise DeckError(f"{word} matches no text file.")
                yield from found

        return _within_limit(each())

    def at(self, name: str) -> list[File]:
        """A folder, a file, or some of a file's lines or pages, as in `main.py:40-90`."""
        if _is_folder(name):
            path = files.expand(name)
            folder = folders.read(path, text.wellformed(_display_name(path).rstrip("/") + "/"))
            self.from_folders += folder.taken
            self.left_out += folder.left_out
            return [folder.attachment]
        start, colon, end = name.rpartition(":")
        if not (found := _SPAN.fullmatch(colon + end)) or _is_file(name):
            return self._read(files.expand(name))
        first, last = int(found[1]), int(found[2])
        if not 1 <= first <= last:
            raise DeckError(f"{name} is no range. Count from 1, and put the smaller number first.")
        return self._read(files.expand(start), (first, last))

    def _read(self, path: Path, span: Span | None = None) -> list[File]:
        name = text.wellformed(_display_name(path))
        limit = documents.MAX_BYTES if span or documents.has_suffix(name) else MAX_MESSAGE_BYTES
        data = files.read_limited(path, images.MAX_BYTES if images.has_suffix(name) else limit)
        try:
            return self.from_bytes(name, data, span)
        except TooManyScans as error:
            raise DeckError(f"{error} Name some, as in {name}:1-{MAX_IMAGES}.") from None

    def from_bytes(self, name: str, data: bytes, span: Span | None = None) -> list[File]:
        """`name` is what the user calls the file."""
        if images.has_suffix(name):
            return [images.from_header(name, data)[0]]
        if documents.is_pdf(name, data):
            document = documents.read(name, data, span)
            return [Attachment(_with_span(name, span), document.text), *self._scans(document)]
        if documents.is_document(name, data):
            return [_lines(name, documents.read(name, data).text, span)]
        if "\0" not in (content := text.decode(data)):
            return [_lines(name, content, span)]
        try:
            return [images.from_header(name, data)[0]]
        except images.NotAnImage:
            kinds = "is not a text file, a PDF, a Word file or an image"
            raise NotText(f"{name} has NUL bytes, and {kinds}.") from None

    def _scans(self, document: documents.Document) -> list[Image]:
        name, scans = document.name, document.scans
        if self._can_see and len(scans) <= MAX_IMAGES:
            return document.pictures()
        if not document.is_all_scans:
            self.left_out += (LeftOut(f"{name} page {page}", folders.SCANNED) for page in scans)
            return []
        if not self._can_see:
            raise document.needs_eyes()
        raise TooManyScans(
            f"{name} has {len(scans)} scanned pages and no text. A model that sees takes "
            f"{MAX_IMAGES} at a time."
        )

    def _matches(self, pattern: str) -> list[File]:
        """The files with text that match a glob, or the images if it ends in such a suffix."""
        if "\0" in pattern:
            return []
        whole = str(files.expand(pattern))
        found = filter(_is_file, glob.iglob(whole, recursive=True))  # noqa: PTH207
        names = sorted(itertools.islice(found, MAX_FILES + 1))
        if len(names) > MAX_FILES:
            raise DeckError(f"{pattern} matches more than {MAX_FILES} files.")
        wants_images = images.has_suffix(pattern)
        base = Path(*itertools.takewhile(lambda part: not _is_glob(part), Path(whole).parts))
        paths = (Path(name) for name in names if images.has_suffix(name) == wants_images)
        return _within_limit(
            file for path in paths for file in self._matched(path, base.resolve(), wants_images)
        )

    def _matched(self, path: Path, base: Path, wants_images: bool) -> list[File]:
        real, reason = path.resolve(), folders.SECRET
        if not real.is_relative_to(base):
            reason = folders.LINK
        elif not (has_secret_name(str(path)) or has_secret_name(str(real))):
            try:
                found = self._read(path)
            except NotText:
                return []
            if not holds_secret(found[0].text):
                return found if isinstance(found[0], Image) == wants_images else []
        self.left_out.append(LeftOut(text.wellformed(_display_name(path)), reason))
        return []

    def _expanded(self, mention: Mention) -> list[Part]:
        whole = mention.text[1:]
        name, rest = (whole, "") if _is_file(whole) else typed.path_of(mention)
        found: list[File] = []
        if _is_file(name) and not images.has_suffix(name) and (span := _SPAN.match(rest)):
            found, rest = self.at(name + span[0]), rest[span.end() :]
        elif _is_file(name) or ("/" in name and _is_folder(name) and name.strip("/")):
            found = self.at(name)
        elif "*" in name and _is_glob(name) and re.search("[./]", name):
            found = self._matches(name)
        spaced: list[Part] = [part for file in found for part in (Text(" "), file)]
        return [*spaced[1:], Text(rest)] if found else [mention]


def _with_span(name: str, span: Span | None) -> str:
    return f"{name}:{span[0]}-{span[1]}" if span else name


def _lines(name: str, content: str, span: Span | None) -> Attachment:
    if span is None:
        return Attachment(name, content)
    (first, last), lines = span, content.removesuffix("\n").split("\n")
    if first > len(lines):
        raise DeckError(f"{name} has only {text.counted(len(lines), 'line')}.")
    taken = "\n".join(lines[first - 1 : last]) + "\n"
    return Attachment(_with_span(name, (first, min(last, len(lines)))), taken)


def decoded(message: Parts) -> Parts:
    """Decode the images of an `Attacher`. It is slow, so check their count and the model first."""
    return tuple(
        images.decoded(part) if isinstance(part, Image) and not part.thumbnail else part
        for part in message
    )


def with_bad_bytes(message: Parts) -> list[str]:
    """The attached files in which bytes were replaced."""
    return [part.name for part in message if isinstance(part, Attachment) and "\ufffd" in part.text]


def pasted_images(pasted: str) -> list[Path]:
    """The paths that a paste holds, if all of it names image files, as a terminal's drop does."""
    pasted = pasted.strip()
    if len(pasted) > _MAX_PASTED_PATHS or not images.has_suffix(pasted.rstrip("\"'")):
        return []
    words = (unquote(w[7:]) if w.startswith("file://") else w for w in _words(pasted))
    names = list(words)
    are_images = all(images.has_suffix(name) and _is_file(name) for name in names)
    return list(map(files.expand, names)) if are_images else []


def _words(names: str) -> list[str]:
    """One path, even with spaces, or several words as a shell would take them."""
    try:
        return [names] if _is_file(names) else shlex.split(names)
    except ValueError:
        return [names]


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


def unmatched(message: Parts) -> list[str]:
    """The mentions that look like paths but are still there after `with_mentions`."""
    paths = (typed.path_of(mention)[0] for mention in typed.mentions(message))
    return [path for path in paths if _LIKE_A_PATH.fullmatch(path)]


def untyped(message: Parts) -> list[str]:
    """The files that the message's plain text would name, if the user had typed it."""
    texts = tuple(part for part in message if isinstance(part, Text))
    mentions = typed.mentions(typed.with_marked_mentions(texts))
    return list(filter(_is_file, (typed.path_of(mention)[0] for mention in mentions)))
