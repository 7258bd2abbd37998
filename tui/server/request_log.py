"""One line for each request. It never holds the text of a message or of a reply."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tui.base import text
from tui.message.stats import Stats
from tui.server.body import shortened
from tui.server.errors import HttpError

_NOTES_KEPT, _NOTES_PER_REQUEST = 1000, 20


@dataclass
class RequestRecord:
    """What the parts of the server have learned about one request."""

    status: int | None = None
    error: HttpError | None = None
    left: bool = False  # the client disconnected before the answer's end
    stats: Sequence[Stats] = ()  # for each choice
    notes: Sequence[str] = ()
    store: bool = True  # if not, the log file gets no error or note, which may quote a field

    def summary(self) -> str:
        facts = []
        if written := [stats for stats in self.stats if stats.prompt_tokens]:
            first, tokens = written[0], sum(stats.tokens for stats in written)
            cached = first.prompt_tokens - first.prompt_evaluated
            facts.append(f"{first.prompt_tokens} prompt tokens ({cached} cached)")
            facts.append(f"{tokens} written at {first.tokens_per_second:.1f} tok/s")
            if first.acceptance is not None:
                facts.append(f"{first.acceptance:.0%} accepted")
            facts += [first.stop_reason.replace("_", " ")] if first.stop_reason else []
        if self.left:
            facts.append("the client left")
        return ", ".join(facts)


def record_of(scope: Scope) -> RequestRecord:
    record: RequestRecord = scope.setdefault("draftdeck.record", RequestRecord())
    return record


class RequestLog:
    """Lines go to the log file, and to `say`. A note about a request is made only once."""

    def __init__(self, app: ASGIApp, say: Callable[[str], None]) -> None:
        self._app = app
        self._say = say
        self._noted: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, started = record_of(scope), time.monotonic()

        async def watch(message: Message) -> None:
            record.status = message.get("status", record.status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            self._note(record.notes, record.store)
            request = f"{scope['method']} {shortened(scope['path'])} {record.status or '-'}"
            summary = record.summary()
            line = f"{request} in {time.monotonic() - started:.2f} s{summary and ': '}{summary}"
            whole = f"{line}{', ' if summary else ': '}{record.error}" if record.error else line
            self._write(whole, whole if record.store else line)

    def _note(self, notes: Iterable[str], store: bool) -> None:
        if len(self._noted) > _NOTES_KEPT:
            self._noted.clear()
        for note in [n for n in dict.fromkeys(notes) if n not in self._noted][:_NOTES_PER_REQUEST]:
            self._noted.add(note)
            self._write(f"note: {note}", f"note: {note}" if store else None)

    def write(self, line: str) -> None:
        self._write(line, line)

    def _write(self, said: str, logged: str | None) -> None:
        if logged:
            logging.getLogger("draftdeck.server").info("%s", text.one_line(logged))
        self._say(f"{time.strftime('%H:%M:%S')} {text.one_line(said)}")
