"""Having the idle engine prefill the chat and the message that is being typed."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from tui.base.errors import Cancelled, DeckError
from tui.decoding.events import PrefillProgress
from tui.engine.engine import Engine
from tui.engine.request import ReplyEvent
from tui.message.parts import Parts
from tui.session.chat.attachments import Attacher
from tui.session.chat.conversation import Conversation
from tui.session.snapshot import Snapshot
from tui.session.tasks import SessionTasks, background

_TYPING_PAUSE = 0.25
_LONGEST_WAIT = 1.0  # for a pause, so that a paste is read even if typing goes straight on


class ReadAhead:
    def __init__(
        self,
        tasks: SessionTasks,
        engine: Engine,
        conversation: Conversation,
        snapshot: Callable[[], Snapshot],
        enabled: bool,
    ) -> None:
        self.progress: PrefillProgress | None = None
        self._tasks = tasks
        self._engine = engine
        self._conversation = conversation
        self._snapshot = snapshot
        self._enabled = enabled
        self._inputs: object = None
        self._written_in: object = None  # the chat and the target of the last reply
        self._timer: asyncio.TimerHandle | None = None
        self._latest_start = 0.0
        self._started = 0  # how many readings have been started

    def follow(self, message: Parts) -> None:
        """Call it whenever the message, the chat or the models may have changed."""
        now = self._snapshot()
        target, settings = now.pairing.target, now.requested.settings
        place = (now.chat.key, target and target.key)
        if now.writing:
            self._written_in = place
        is_busy = now.busy or now.waiting or (now.serving and now.serving.requests)
        # After a reply, the cache stays as it is for a regeneration, until something is typed.
        is_wanted = bool(target) and not is_busy and bool(message or place != self._written_in)
        path, prompting = now.chat.tree.path, (settings.system, settings.prompt, now.tools)
        inputs = (message, now.box.edits, place, path, prompting, now.pairing.draft.key)
        if not (self._enabled and is_wanted):
            self._stop(forget=bool(now.writing) or not target)
        elif inputs != self._inputs:
            self._inputs, loop = inputs, asyncio.get_running_loop()
            if self._timer:
                self._timer.cancel()
            else:
                self._latest_start = loop.time() + _LONGEST_WAIT
            start = min(loop.time() + _TYPING_PAUSE, self._latest_start)
            self._timer = loop.call_at(start, self._start, message)

    def _stop(self, forget: bool) -> None:
        """Unless `forget`, the same inputs aren't read again, which would displace a client's."""
        if self._timer or forget:
            self._inputs = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.progress:
            self.progress = None
            self._tasks.changed()

    def _start(self, message: Parts) -> None:
        self._timer, self._started = None, self._started + 1
        self._tasks.spawn(self._read(message, self._started))

    async def _read(self, message: Parts, number: int) -> None:
        """A key that comes meanwhile doesn't stop it, or steady typing could starve it."""

        def show(event: ReplyEvent) -> None:
            if self._inputs is not None and isinstance(event, PrefillProgress):
                self.progress = event
                self._tasks.next_frame()

        with contextlib.suppress(DeckError, Cancelled):  # sending the message reports any error
            attacher = Attacher(self._engine.pairing.can_see)
            whole = await background(lambda: attacher.with_mentions(message))
            request = self._conversation.request_for(whole, self._snapshot().box.edits)
            if request and self._inputs is not None and number == self._started:
                job = self._engine.read_ahead(request, functools.partial(self._tasks.call, show))
                await asyncio.wrap_future(job.future)
