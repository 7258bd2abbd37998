"""Counting the tokens of the message that is being typed."""

import asyncio
import contextlib

from tui import parts
from tui.errors import DeckError
from tui.parts import Attachment, Parts
from tui.runner.runner import Runner
from tui.session.attachments import unmatched, with_mentions
from tui.session.snapshot import BoxSize
from tui.session.work import Work, background

_TYPING_PAUSE = 0.25


class Meter:
    def __init__(self, work: Work, runner: Runner) -> None:
        self.size: BoxSize | None = None
        self._work = work
        self._runner = runner
        self._subject: object = None
        self._timer: asyncio.TimerHandle | None = None

    def measure(self, message: Parts) -> None:
        """Call it whenever the message or the model may have changed."""
        target = self._runner.pairing.target
        if (subject := (message, target and target.key)) == self._subject:
            return
        self._subject = subject
        if self._timer:
            self._timer.cancel()
        if message and target:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_TYPING_PAUSE, self._start, message)
        elif self.size:
            self.size = None
            self._work.changed()

    def _start(self, message: Parts) -> None:
        subject = self._subject

        async def count() -> None:
            with contextlib.suppress(DeckError):  # sending it will say what is wrong
                whole = await background(lambda: with_mentions(message))
                content = parts.content(whole)
                job = self._runner.submit(lambda engine, _: engine.count(content), True)
                tokens = await self._work.result(job)
                if self._subject is subject:
                    files = sum(isinstance(part, Attachment) for part in whole)
                    self.size = BoxSize(tokens, files, tuple(unmatched(whole)))

        self._work.spawn(count())
