"""Writing one reply into a chat, on the engine's threads."""

import dataclasses
import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round, Token
from tui.engine.engine import Engine
from tui.engine.events import Notice, PlacedModel
from tui.engine.jobs import Job
from tui.engine.request import Listener, Priority, PromptBuilt, Reply, ReplyEvent, Request, seeded
from tui.message import deltas, parts
from tui.prompt.prompt import ChatOptions, Prompt
from tui.prompt.tools.toolset import Toolset
from tui.session.chat.autosave import Autosave
from tui.session.chat.earlier_replies import earlier_replies
from tui.session.chat.turns import turns_of
from tui.session.snapshot import Writing
from tui.session.tasks import SessionTasks, start_thread
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.message import Details, Message, Span, new_key


@dataclass(frozen=True)
class ContextWindow:
    """How many messages the last prompt left out, to fit a context of this size."""

    dropped: int = 0
    n_ctx: int = 0

    def dropped_from(self, messages: int, n_ctx: int) -> int:
        """None are dropped again if the context has changed, or an edit has gone back past them."""
        return self.dropped if n_ctx == self.n_ctx and self.dropped < messages - 1 else 0


class ChatWriter:
    """Answers the branch's last message, or continues it if that is a reply with no calls.

    Each round goes straight to the autosave, so a hung screen doesn't delay saving. Until
    `committed` is set nothing has been stored, and the turn can be undone.
    """

    def __init__(
        self,
        tasks: SessionTasks,
        autosave: Autosave,
        chats: Chats,
        chat: Chat,
        settings: Settings,
        window: ContextWindow,
        appends: bool,
        toolset: Toolset | None,
    ) -> None:
        """With `appends`, the user's message hides no other version, so it is committed as soon as
        the prompt is known to fit.
        """
        self.chat = chat
        self.writing = Writing()
        self.window = window
        self.committed = False
        self._tasks = tasks
        self._autosave = autosave
        self._chats = chats
        self._appends = appends
        self._model = self._quantization = ""
        self._last = chat.messages[-1]
        self._options = ChatOptions(toolset)
        continues = self._last.role == "assistant" and not parts.calls(self._last.parts)
        self._partial = self._last if continues else Message("assistant", ())
        self._reply = replace(self._partial, key=new_key())
        self._settings = seeded(settings, self._partial.details.seed)

    def start(self, engine: Engine, on_event: Listener, with_versions: bool) -> Job[Reply]:
        """`on_event` gets every event, after the chat has been updated."""
        chat, turns = self.chat, turns_of(self.chat.messages)
        earlier = start_thread(
            lambda: earlier_replies(self._chats, chat, with_versions, self._warn)
        )

        def request_for(loaded: PlacedModel) -> Request:
            self._model, self._quantization = loaded.model.label, loaded.model.quantization
            self.window = ContextWindow(
                self.window.dropped_from(len(turns), loaded.n_ctx), loaded.n_ctx
            )
            return Request(
                turns,
                self._settings,
                Priority.INTERACTIVE,
                dropped=self.window.dropped,
                chat_key=chat.key,
                earlier_replies=earlier.result,
                options=self._options,
            )

        def listen(event: ReplyEvent) -> None:
            if isinstance(event, PromptBuilt):
                self._note_image_tokens(event.prompt)
                self._begin(ContextWindow(event.prompt.dropped, self.window.n_ctx))
            elif isinstance(event, PrefillProgress):
                self.writing = Writing(prefill=event)
            elif self.writing.stats or event.stats.stop_reason != "cancelled":
                self._extend(event, engine.pairing.draft.label)
                stats = self._reply.details.stats
                self.writing = Writing(stats=stats, draft_paused=event.draft_paused)
            self._tasks.next_frame()
            on_event(event)

        return engine.start(request_for, [listen])[0]

    def _note_image_tokens(self, prompt: Prompt) -> None:
        by_digest = {image.digest: tokens for image, tokens in prompt.images.items()}
        if counts := tuple(by_digest.get(i.digest, 0) for i in parts.images(self._last.parts)):
            self._last = replace(self._last, details=Details(image_tokens=counts))
            self.chat = dataclasses.replace(self.chat, tree=self.chat.tree.updating(self._last))

    def _begin(self, window: ContextWindow) -> None:
        before, self.window = self.window, window
        if window.dropped > before.dropped:
            self._warn(
                f"The chat has outgrown the context of {window.n_ctx} tokens, so the model no "
                f"longer sees its first {window.dropped} messages. They stay in the chat."
            )
        if self._appends:
            self._commit()

    def _warn(self, text: str) -> None:
        self._tasks.call(self._tasks.emit, Notice(text))

    def _commit(self, *changed: Message) -> None:
        if not self.committed and self._last.role == "user":
            changed = (self._last, *changed)
        self._autosave.note(self.chat, changed)
        self.committed = True

    def _extend(self, event: Round, draft: str) -> None:
        earlier_stats = self._partial.details.stats
        details = Details(
            model=self._model,
            quantization=self._quantization or None,
            draft=draft,
            stats=earlier_stats.continued_by(event.stats) if earlier_stats else event.stats,
            seed=self._settings.sampling.seed,
            spans=_spans(self._reply.details.spans, event.tokens),
            continues=self._last.key if self._partial is self._last else None,
        )
        reply, tree = replace(self._reply, parts=event.parts, details=details), self.chat.tree
        if reply.key in tree.messages:
            tree = tree.updating(reply)
        else:
            parent = self._last.parent if details.continues else self._last.key
            tree = tree.up_to(parent).adding(reply)
        self._reply = tree.messages[reply.key]
        self.chat = dataclasses.replace(self.chat, tree=tree, updated=time.time())
        self._commit(self._reply)


def _spans(earlier: tuple[Span, ...], tokens: Iterable[Token]) -> tuple[Span, ...]:
    spans = list(earlier[-1:])
    for token in tokens:
        length = len(deltas.content(token.deltas))
        if spans and spans[-1].source == token.source and not token.rejected:
            spans[-1] = spans[-1]._replace(length=spans[-1].length + length)
        else:
            spans.append(Span(length, token.source, token.rejected))
    return earlier[:-1] + tuple(spans)
