"""Saying why a server failed, from the client's error and from what the server wrote."""

import os
import re
import tempfile
from urllib.parse import urlsplit

import httpx2
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from tui.base import text
from tui.base.child_process import tail
from tui.mcp.variables import Resolved

_MAX_REASON, _LINES_SHOWN, _TAIL_BYTES = 300, 5, 16 << 10
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Of Python's and Node's tracebacks, and npm's advice.
_NOISE = re.compile(r"\s+(at|File) |\W*$|Traceback |Node\.js v|npm (warn|notice)|.*complete log of")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b.*:")
_NPM_ERROR = re.compile(r"npm (error|ERR!) (?!code |errno |syscall )")
_STAND_INS = ("Server returned an error response", "Not Found")  # the client's, for a bare status
_KEY_HINT = ". It may need a key in its `headers`, since OAuth isn't supported"


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class Evidence:
    """What a server has said since `clear`, apart from its messages."""

    def __init__(self, resolved: Resolved) -> None:
        self.stderr = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.status: int | None = None  # of the last request over HTTP, if it was refused
        self._server, self._secrets = resolved.server, resolved.secrets

    def clear(self) -> None:
        self.stderr.truncate(0)
        self.status = None

    async def note_response(self, response: httpx2.Response) -> None:
        # The client asks for a stream of notifications with GET, which a server may refuse.
        if response.request.method == "POST":
            self.status = response.status_code if response.is_error else None

    async def note_message(self, message: object) -> None:
        """A line on stdout that isn't JSON comes as an error."""
        if isinstance(message, ValidationError) and self._server.command:
            first = message.errors()[0]
            if first["type"] == "json_invalid":
                line = f"{first['input'][:_MAX_REASON]}\n"
                os.write(self.stderr.fileno(), line.encode(errors="replace"))

    def status_of(self, error: BaseException) -> int | None:
        cause = innermost(error).__cause__ or innermost(error)
        return (
            cause.response.status_code if isinstance(cause, httpx2.HTTPStatusError) else self.status
        )

    def _hidden(self, words: str) -> str:
        for secret in self._secrets:
            words = words.replace(secret, "•••")
        return words

    def _lines(self) -> list[str]:
        lines = self._hidden(_COLOUR.sub("", tail(self.stderr, _TAIL_BYTES))).splitlines()
        return [line[:_MAX_REASON] for line in lines if not _NOISE.match(line)]

    @property
    def output(self) -> str:
        return "\n".join(self._lines()[-_LINES_SHOWN:])

    def _last_words(self) -> str:
        """The line that most likely names the cause, in brackets."""
        lines = self._lines()
        likely = (
            *filter(_EXCEPTION.match, lines[::-1]),
            *filter(_NPM_ERROR.match, lines),
            *lines[::-1],
        )
        return f" ({likely[0].strip().rstrip('.')})" if likely else ""

    def reason(self, error: BaseException) -> str:
        error, status = innermost(error), self.status_of(error)
        cause = error.__cause__ or error
        if isinstance(error, TimeoutError):
            return f"it gave no answer in time{self._last_words()}"
        if isinstance(error, ConnectionClosedError) and self._server.command:
            return f"it exited{self._last_words()}"
        if isinstance(cause, ValidationError):
            first = cause.errors()[0]
            where = ".".join(map(str, first["loc"]))
            return f"its answer breaks the protocol ({where}: {first['msg']})"[:_MAX_REASON]
        # The client's own words for the rest may quote the URL or a header, which may hold a key.
        if isinstance(cause, httpx2.LocalProtocolError):
            return "one of its headers is not valid"
        words = self._hidden(text.wellformed(str(cause) or type(cause).__name__))
        words = words.rstrip(".")[:_MAX_REASON]
        if isinstance(cause, httpx2.ConnectError):
            url = urlsplit(self._server.url)
            return f"{url.netloc.rpartition('@')[2] or url.path} can't be reached ({words})"
        if status:
            is_own = isinstance(cause, httpx2.HTTPStatusError) or words in _STAND_INS
            hint = _KEY_HINT if status in (401, 403) else ""
            return f"it answered with HTTP status {status}{'' if is_own else f' ({words})'}{hint}"
        return words

    def close(self) -> None:
        self.stderr.close()
