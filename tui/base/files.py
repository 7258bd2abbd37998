"""Size-limited reads, atomic writes and file locks."""

import contextlib
import json
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tui.base import text
from tui.base.errors import DeckError, os_reason

_LOCK_SECONDS = 10


def expand(path: str) -> Path:
    """Expand `~`.

    Unlike `Path.expanduser`, this leaves an unknown `~user` as is and doesn't raise.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def exists(path: Path) -> bool:
    """Whether anything has this name, a broken link included. Never raises."""
    return os.path.lexists(path)


def read_limited(path: Path, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    try:
        # Opening a named pipe would wait for a writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise DeckError(f"{path} is not a regular file.")
        with path.open("rb") as handle:
            data = handle.read(limit + 1)
    except OSError as error:
        raise DeckError(f"Can't read {path}: {os_reason(error)}.") from error
    except ValueError as error:
        raise DeckError(f"Can't read {path}: the name is not valid.") from error
    if len(data) > limit:
        raise DeckError(f"{path} is larger than the limit of {text.size(limit)}.")
    return data


def read_text(path: Path, limit: int) -> str:
    """For settings and the like, in which a replaced character would go unseen."""
    try:
        return text.decode(read_limited(path, limit), errors="strict")
    except UnicodeDecodeError as error:
        raise DeckError(_not_text(path, error)) from None


def _not_text(path: Path, error: UnicodeDecodeError) -> str:
    line = error.object.count(b"\n", 0, error.start) + 1
    return f"{path} has a byte in line {line} that can't be read as text. Save it as UTF-8."


def read_json(path: Path, limit: int) -> Any:
    """Parse a JSON file of at most `limit` bytes."""
    try:
        return json.loads(read_limited(path, limit))
    except (ValueError, RecursionError) as error:
        raise DeckError(f"{path} is not valid JSON.") from error


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o600, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` only if the block succeeds.

    The file's permissions are `mode` with the umask applied. Unless it is `durable`, a power
    cut may leave it damaged.
    """
    try:
        real = Path(os.path.realpath(path))
        real.parent.mkdir(parents=True, exist_ok=True)
        temporary = real.with_name(f".{os.urandom(6).hex()}.part")
        descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        try:
            yield temporary
            if durable:
                os.fsync(descriptor)
            temporary.replace(real)
        finally:
            os.close(descriptor)
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise DeckError(f"Can't write {path}: {os_reason(error)}.") from error


def write_atomic(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_new(path: Path, content: str) -> None:
    """Save text to a new file. Raises if the path exists."""
    if exists(path):
        raise DeckError(f"{path} already exists. Choose another name.")
    with replacing(path, 0o666) as temporary:
        temporary.write_bytes(text.wellformed(content).encode())


def encoded_like(path: Path, old: bytes, content: str) -> bytes:
    """`content` in the encoding and line endings of the file that holds `old`, with no loss."""
    try:
        return text.encode_like(old, content)
    except UnicodeDecodeError as error:
        raise DeckError(f"Nothing was written: {_not_text(path, error)}") from None
    except UnicodeEncodeError as error:
        raise DeckError(
            f"Nothing was written: the encoding of {path} has no {error.object[error.start]!r}. "
            "Save it as UTF-8."
        ) from None


def overwrite(path: Path, old: bytes, new: bytes) -> None:
    """Replace a file only if it still holds `old`. Its permissions are kept."""
    if not os.access(path, os.W_OK):
        raise DeckError(f"Can't write {path}: permission denied.")
    if read_limited(path, len(old) + (1 << 20)) != old:
        raise DeckError(f"{path} has changed since it was compared. Nothing was written.")
    with replacing(path) as temporary:
        temporary.write_bytes(new)
        temporary.chmod(stat.S_IMODE(path.stat().st_mode))


def lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextlib.contextmanager
def locked(path: Path, seconds: float = _LOCK_SECONDS) -> Iterator[None]:
    """Keep other draftdeck processes from changing `path` during the block."""
    from filelock import FileLock, Timeout  # slow to import, and not needed for the first frame

    lock = FileLock(lock_file(path), timeout=seconds, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise DeckError(f"{path} is locked by another draftdeck. Try again later.") from error
    except OSError as error:
        raise DeckError(f"Can't write {path}: {os_reason(error)}.") from error
    try:
        yield
    finally:
        lock.release()


def read_cache(path: Path, shape: Any) -> Any:
    """A cached value of type `shape`, or None if it is missing or damaged."""
    try:
        stored = read_limited(path, 1 << 28)
        checksum, value = msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])
        return msgspec.json.decode(value, type=shape) if zlib.crc32(value) == checksum else None
    except (DeckError, msgspec.MsgspecError, ValueError, RecursionError):
        return None


def write_cache(path: Path, value: object) -> None:
    """Store a value that can be recomputed, so a failed write is ignored."""
    with contextlib.suppress(DeckError, UnicodeError), replacing(path, durable=False) as temporary:
        encoded = msgspec.json.encode(value)
        temporary.write_bytes(b"[%d,%s]" % (zlib.crc32(encoded), encoded))
