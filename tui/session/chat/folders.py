"""A project's files as one attachment, without what is ignored, secret or not text."""

import functools
import itertools
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.message import documents, images, parts
from tui.message.parts import Attachment
from tui.session.chat.gitignore import Ignored
from tui.session.chat.secret_files import has_secret_name, holds_secret
from tui.session.snapshot import LeftOut

MAX_ENTRIES = 20_000
_MAX_FILE_BYTES = 1 << 20
_MAX_DOCUMENTS = 50
_NOT_THE_PROJECT = (".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".DS_Store")
SECRET, LINK, SCANNED = "secret", "link", "scanned"
_UNREADABLE, _TOO_LARGE, _NOT_TEXT, _IGNORED = "unreadable", "too large", "not text", "ignored"
# What the user is most likely to miss comes first.
REASONS = (SCANNED, SECRET, _UNREADABLE, _TOO_LARGE, LINK, _NOT_TEXT, _IGNORED)
_reading = threading.Lock()  # so that threads share one reading


class Folder(NamedTuple):
    attachment: Attachment
    taken: tuple[str, ...]
    left_out: tuple[LeftOut, ...]


class _File(NamedTuple):
    name: str
    path: str
    size: int
    changed: int


def read(path: Path, name: str) -> Folder:
    """`name` is what the user calls it, and ends in a slash."""
    with _reading:
        found, left_out = _walk(path.resolve(), name)
        folder = _read_files(name, tuple(found), tuple(left_out))
    if not folder.taken:
        why = f" Left out: {listed(folder.left_out, 3)}." if folder.left_out else ""
        raise DeckError(f"{name} has no file to attach.{why}")
    return folder


def listed(left_out: Iterable[LeftOut], most: int) -> str:
    """By reason, with up to `most` names for each."""
    ordered = sorted(left_out, key=lambda each: REASONS.index(each.reason))
    groups = itertools.groupby(ordered, lambda each: each.reason)
    return "; ".join(f"{some([each.name for each in run], most)} ({why})" for why, run in groups)


def some(names: list[str] | tuple[str, ...], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return text.one_line(", ".join(names[:most])) + more


def _walk(root: Path, name: str) -> tuple[list[_File], list[LeftOut]]:
    """No file is opened but git's rules, so that a huge folder is refused at once."""
    top = os.path.join(root, "")  # noqa: PTH118
    found, left_out, room = [], [], MAX_ENTRIES
    pending = [(top, Ignored.above(root))]

    def shown(path: str) -> str:
        return text.wellformed(name.removeprefix("./") + path[len(top) :])

    while pending:
        folder, ignored = pending.pop()
        try:
            with os.scandir(folder) as scan:
                entries = sorted(itertools.islice(scan, room + 1), key=lambda entry: entry.name)
            ignored = ignored.adding(folder, Path(folder, ".gitignore"))
        except (OSError, DeckError):
            left_out.append(LeftOut(shown(folder) or name, _UNREADABLE))
            continue
        if (room := room - len(entries)) < 0:
            raise DeckError(f"{name} has more than {MAX_ENTRIES:,} files. Name a folder inside it.")
        inner = []
        for entry in entries:
            path = entry.path + ("/" if entry.is_dir(follow_symlinks=False) else "")
            try:
                if reason := _why_not(entry, path, ignored):
                    left_out.append(LeftOut(shown(path), reason))
                elif path.endswith("/"):
                    inner.append((path, ignored))
                else:
                    status = entry.stat()
                    found.append(_File(shown(path), path, status.st_size, status.st_ctime_ns))
            except OSError:
                left_out.append(LeftOut(shown(path), _UNREADABLE))
        pending += reversed(inner)
    return found, left_out


def _why_not(entry: os.DirEntry[str], path: str, ignored: Ignored) -> str | None:
    if has_secret_name(path):
        return SECRET
    if entry.name in _NOT_THE_PROJECT or ignored.has(path):
        return _IGNORED
    if entry.is_symlink():  # it leads outside, or to a file that is judged under its own name
        return LINK
    if path.endswith("/"):
        return _IGNORED if files.exists(Path(path, "pyvenv.cfg")) else None
    if not entry.is_file() or images.has_suffix(entry.name):
        return _NOT_TEXT
    limit = documents.MAX_BYTES if documents.has_suffix(entry.name) else _MAX_FILE_BYTES
    return _TOO_LARGE if entry.stat().st_size > limit else None


@functools.lru_cache(maxsize=4)  # a mentioned folder is read again at each pause in typing
def _read_files(name: str, found: tuple[_File, ...], skipped: tuple[LeftOut, ...]) -> Folder:
    if sum(documents.has_suffix(file.name) for file in found) > _MAX_DOCUMENTS:
        raise DeckError(f"{name} has more than {_MAX_DOCUMENTS} PDF and Word files. Name fewer.")
    taken, left_out, size = [], list(skipped), 0
    for file in found:
        if isinstance(result := _read_file(file), LeftOut):
            left_out.append(result)
            continue
        taken.append(result)
        if (size := size + len(result.text)) > MAX_MESSAGE_BYTES:
            raise DeckError(
                f"{name} has more text than the limit of {text.size(MAX_MESSAGE_BYTES)}. "
                "Name a folder inside it."
            )
    whole = Attachment(name, parts.content(taken))
    return Folder(whole, tuple(each.name for each in taken), tuple(left_out))


def _read_file(file: _File) -> Attachment | LeftOut:
    try:
        # An empty file isn't opened, since some of the kernel's would wait for ever.
        data = files.read_limited(Path(file.path), file.size + 4096) if file.size else b""
        if documents.is_document(file.name, data):
            document = documents.read(file.name, data)
            if document.is_all_scans:
                return LeftOut(file.name, SCANNED)
            content = document.text
        elif "\0" in (content := text.decode(data)):
            return LeftOut(file.name, _NOT_TEXT)
    except DeckError:
        return LeftOut(file.name, _UNREADABLE)
    return LeftOut(file.name, SECRET) if holds_secret(content) else Attachment(file.name, content)
