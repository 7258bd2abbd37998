"""Counting the tokens of the message that is being typed."""

import asyncio
import contextlib

from tui.base.errors import DeckError
from tui.engine.engine import Engine
from tui.message import parts
from tui.message.parts import Attachment, Parts, Text
from tui.session.chat.attachments import Attacher, unmatched
from tui.session.snapshot import BoxSize
from tui.session.tasks import SessionTasks, background

_TYPING_PAUSE = 0.25
_CHARACTERS_A_TOKEN = 4


class TokenCounter:
    def __init__(self, tasks: SessionTasks, engine: Engine) -> None:
        self.size: BoxSize | None = None
        self._tasks = tasks
        self._engine = engine
        self._inputs: object = None
        self._timer: asyncio.TimerHandle | None = None

    def measure(self, message: Parts) -> None:
        """Call it whenever the message or the model may have changed."""
        target = self._engine.pairing.target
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

    async def count_texts(self, texts: list[str]) -> list[int]:
        """With no model loaded, the counts are rough."""
        if self._engine.pairing.target:
            with contextlib.suppress(DeckError):
                job = self._engine.count_tokens([(Text(text),) for text in texts])
                return await self._tasks.result(job)
        return [len(text) // _CHARACTERS_A_TOKEN for text in texts]

    def _start(self, message: Parts) -> None:
        inputs = self._inputs

        async def count() -> None:
            with contextlib.suppress(DeckError):  # the model has gone
                size = await self._size_of(message)
                if self._inputs is inputs:
                    self.size = size

        self._tasks.spawn(count())

    async def _size_of(self, message: Parts) -> BoxSize:
        attacher = Attacher(self._engine.pairing.can_see)
        try:
            whole = await background(lambda: attacher.with_mentions(message))
        except DeckError as error:
            return BoxSize(0, 0, problem=str(error))
        (tokens,) = await self._tasks.result(self._engine.count_tokens([whole]))
        files = sum(isinstance(part, Attachment) and part.name[-1:] != "/" for part in whole)
        return BoxSize(
            tokens,
            files + len(attacher.from_folders),
            tuple(unmatched(whole)),
            len(parts.images(whole)),
            tuple(attacher.from_folders),
            tuple(attacher.left_out),
        )
