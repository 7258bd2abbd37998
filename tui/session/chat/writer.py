"""One reply, written into a chat on the engine's thread."""

import dataclasses
import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round, Token
from tui.engine.engine import Engine, Listener
from tui.engine.events import Notice
from tui.engine.jobs import CancelToken
from tui.engine.request import Reply, Request, seeded
from tui.message import parts
from tui.message.parts import Notation
from tui.prompt.template import Turn
from tui.session.chat.autosave import Autosave
from tui.session.chat.earlier_replies import recalled
from tui.session.snapshot import Writing
from tui.session.tasks import SessionTasks
from tui.store.caches import ChatCaches
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.message import Details, Message, Span, new_key


@dataclass(frozen=True)
class Window:
    """How many messages the last prompt left out, to fit a context of this size."""

    dropped: int = 0
    n_ctx: int = 0


def as_turns(messages: Iterable[Message]) -> list[Turn]:
    return [Turn(message.role, message.content, _notation(message)) for message in messages]


def _notation(message: Message) -> Notation:
    thought = parts.reasoning(message.parts)
    return thought.notation if thought else Notation()


class ChatWriter:
    """It answers the branch's last message, or continues it if that is a reply.

    It hands each step straight to the autosave, so a screen that hangs holds nothing up. Until
    `kept` is set nothing has been stored, and the turn can be taken back.
    """

    def __init__(
        self,
        tasks: SessionTasks,
        autosave: Autosave,
        chats: Chats,
        caches: ChatCaches,
        chat: Chat,
        settings: Settings,
        window: Window,
        appends: bool,
    ) -> None:
        """A message that `appends` displaces nothing, so it is kept as soon as it fits."""
        self.chat = chat
        self.writing = Writing()
        self.window = window
        self.kept = False
        self._tasks = tasks
        self._autosave = autosave
        self._chats = chats
        self._caches = caches
        self._appends = appends
        self._last = chat.messages[-1]
        self._earlier = self._last if self._last.role == "assistant" else Message("assistant", ())
        self._reply = replace(self._earlier, key=new_key())
        self._text = self._earlier.content
        self._settings = seeded(settings, self._earlier.details.seed)

    def run(self, engine: Engine, cancel: CancelToken, also: Listener) -> Reply:
        loaded, messages = engine.target.resident.loaded, self.chat.messages
        dropped = self.window.dropped
        if self.window.n_ctx != loaded.n_ctx or dropped >= len(messages) - 1:
            dropped = 0  # the context has changed, or an edit has gone back past that point
        prompt = engine.prompt(Request(as_turns(messages), self._settings, dropped))
        self.window = Window(prompt.dropped, loaded.n_ctx)
        if prompt.dropped > dropped:
            outgrown = (
                f"The chat has outgrown the context of {loaded.n_ctx} tokens, so the model no "
                f"longer sees its first {prompt.dropped} messages. They stay in the chat."
            )
            self._warn(outgrown)
        if self._appends:
            self._keep()

        def listen(event: PrefillProgress | Round) -> None:
            if isinstance(event, PrefillProgress):
                self.writing = Writing(prefill=event)
            elif self.writing.stats or event.stats.stop_reason != "cancelled":
                self._extend(event, loaded.model.label, engine.pairing.draft.label)
                self.writing = Writing(
                    stats=self._reply.details.stats, draft_paused=event.draft_paused
                )
            self._tasks.next_frame()
            also(event)

        engine.restore_cache(self._caches, self.chat.key, prompt)
        others = recalled(self._chats, self.chat, self._warn)
        return engine.write(prompt, self._settings, listen, cancel, others)

    def _warn(self, text: str) -> None:
        self._tasks.call(self._tasks.emit, Notice(text))

    def _keep(self, *changed: Message) -> None:
        if not self.kept and self._last.role == "user":
            changed = (self._last, *changed)
        self._autosave.note(self.chat, changed)
        self.kept = True

    def _extend(self, event: Round, model: str, draft: str) -> None:
        before, markers = self._earlier.details, _notation(self._earlier)
        notation = Notation(
            markers.opening or event.notation.opening,
            markers.closing or event.notation.closing,
            markers.spelt + (0 if markers.closing else event.notation.spelt),
        )
        self._text += "".join(token.text for token in event.tokens)
        details = Details(
            model=model,
            draft=draft,
            stats=before.stats.continued_by(event.stats) if before.stats else event.stats,
            seed=self._settings.sampling.seed,
            spans=_spans(self._reply.details.spans, event.tokens),
            continues=self._last.key if self._earlier is self._last else None,
        )
        reply = replace(self._reply, parts=parts.of_reply(self._text, notation), details=details)
        tree = self.chat.tree
        if reply.key in tree.messages:
            tree = tree.updating(reply)
        else:
            tree = tree.up_to(self._last.parent if details.continues else self._last.key).adding(
                reply
            )
        self._reply = tree.messages[reply.key]
        self.chat = dataclasses.replace(self.chat, tree=tree, updated=time.time())
        self._keep(self._reply)


def _spans(earlier: tuple[Span, ...], tokens: Iterable[Token]) -> tuple[Span, ...]:
    spans = list(earlier[-1:])
    for token in tokens:
        if spans and spans[-1].source == token.source and not token.rejected:
            spans[-1] = spans[-1]._replace(length=spans[-1].length + len(token.text))
        else:
            spans.append(Span(len(token.text), token.source, token.rejected))
    return earlier[:-1] + tuple(spans)
