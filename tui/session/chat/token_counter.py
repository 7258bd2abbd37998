"""Counting the tokens of the message that is being typed."""

import asyncio
import contextlib

from tui.base.errors import DeckError
from tui.engine.thread import EngineThread
from tui.message import parts
from tui.message.parts import Attachment, Parts
from tui.session.chat.attachments import unmatched, with_mentions
from tui.session.snapshot import BoxSize
from tui.session.tasks import SessionTasks, background

_TYPING_PAUSE = 0.25


class TokenCounter:
    def __init__(self, tasks: SessionTasks, engine_thread: EngineThread) -> None:
        self.size: BoxSize | None = None
        self._tasks = tasks
        self._engine_thread = engine_thread
        self._inputs: object = None
        self._timer: asyncio.TimerHandle | None = None

    def measure(self, message: Parts) -> None:
        """Call it whenever the message or the model may have changed."""
        target = self._engine_thread.pairing.target
        if (inputs := (message, target and target.key)) == self._inputs:
            return
        self._inputs = inputs
        if self._timer:
            self._timer.cancel()
        if message and target:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_TYPING_PAUSE, self._start, message)
        elif self.size:
            self.size = None
            self._tasks.changed()

    def _start(self, message: Parts) -> None:
        inputs = self._inputs

        async def count() -> None:
            with contextlib.suppress(DeckError):  # sending the message reports the error
                whole = await background(lambda: with_mentions(message))
                content = parts.content(whole)
                job = self._engine_thread.submit(
                    lambda engine, _: engine.count_tokens(content), True
                )
                tokens = await self._tasks.result(job)
                if self._inputs is inputs:
                    files = sum(isinstance(part, Attachment) for part in whole)
                    self.size = BoxSize(tokens, files, tuple(unmatched(whole)))

        self._tasks.spawn(count())
