"""Failures that the user can act on. Each message is a sentence with the cause and the remedy."""

import errno


class DeckError(Exception):
    """A failure that is shown as its message, never as a traceback."""

    exit_code = 1


class UsageError(DeckError):
    """A flag or an argument is wrong."""

    exit_code = 2


class OutOfMemory(DeckError):
    """An allocation failed, so a smaller request may succeed."""


class KVCacheFull(DeckError):
    """A context has no free cells for a pass."""


class BadSchema(DeckError):
    """A JSON schema can't be read or enforced."""


class BadTool(BadSchema):
    """A strict tool's schema can't be enforced in full."""


class Cancelled(Exception):
    """The user stopped the work."""


def os_reason(error: OSError) -> str:
    """Why a file operation failed, as a clause."""
    match error.errno:
        case errno.ENOSPC | errno.EDQUOT:
            return "the disk is full"
        case errno.EROFS:
            return "the file system is read-only"
        case errno.EACCES | errno.EPERM:
            return "permission denied"
        case errno.ENOMEM:
            return "out of memory"
    return (error.strerror or str(error)).lower()


def explain(error: BaseException) -> str:
    """One sentence for any exception."""
    if isinstance(error, DeckError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, or choose a smaller model or context."
    if isinstance(error, OSError):
        subject = f"Can't use {error.filename}" if error.filename else "A system call failed"
        return f"{subject}: {os_reason(error)}."
    return f"Unexpected {type(error).__name__}: {error}. The log has the details."
