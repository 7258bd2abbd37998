"""The open chat: sending, editing, regenerating, continuing and stepping between versions."""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.engine.engine import Engine
from tui.engine.events import Notice
from tui.engine.jobs import Job
from tui.engine.request import Listener, Reply, Request
from tui.library import projectors
from tui.library.info import ModelInfo
from tui.message import parts, typed
from tui.message.parts import Parts, Text, ToolCall, Turn
from tui.message.stats import Stats
from tui.prompt.prompt import ChatOptions
from tui.session.chat.attachments import check_image_count
from tui.session.chat.autosave import Autosave
from tui.session.chat.outbox import Outbox
from tui.session.chat.turns import turns_of
from tui.session.chat.writer import ChatWriter, ContextWindow
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.snapshot import Writing
from tui.session.tasks import SessionTasks, background
from tui.session.tools.runner import ToolRunner, calls_to_run
from tui.session.tools.toolbox import Toolbox
from tui.store.chat import Chat
from tui.store.journal import MessageRef, editable
from tui.store.message import Message
from tui.store.title import UNTITLED, title_of
from tui.store.tree import Tree

ONE_VERSION = "There is one version so far. Regenerating or editing adds another."
_OUT_OF_TOKENS = (
    "The reply ran out of tokens while reasoning. /continue goes on, /think off answers at once, "
    "and `--reasoning-budget` limits the reasoning."
)


class _Turn(NamedTuple):
    writer: ChatWriter
    job: Job[Reply]
    task: asyncio.Task[None]


def check_size(message: str) -> None:
    if len(message.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        raise DeckError(f"The message is larger than the limit of {text.size(MAX_MESSAGE_BYTES)}.")


def _ended_in_reasoning(reply: Message) -> bool:
    stats = reply.details.stats
    is_cut = stats is not None and stats.stop_reason in ("max_tokens", "context_full")
    return is_cut and bool(parts.reasoning(reply.parts)) and not parts.answer(reply.parts)


class Conversation:
    """One turn runs at a time. If a turn ends before it is committed, the chat is unchanged.

    A reply with tool calls is followed by a message for each result, and then by another turn.
    """

    def __init__(
        self,
        tasks: SessionTasks,
        engine: Engine,
        autosave: Autosave,
        home: Home,
        outbox: Outbox,
        preferences: Preferences,
        toolbox: Toolbox,
        tool_runner: ToolRunner,
        target: Callable[[], ModelInfo],
        preparing: Callable[[], bool],
        interactive: bool,
    ) -> None:
        self._interactive = interactive
        self.exiting = False  # once set, no more messages are sent
        self.drafts_from_versions = True  # prompt lookup may copy other versions of a reply
        self._tasks = tasks
        self._engine = engine
        self._autosave = autosave
        self._home = home
        self._outbox = outbox
        self._preferences = preferences
        self._toolbox = toolbox
        self._tool_runner = tool_runner
        self._require_target = target
        self._preparing = preparing
        self._halting = 0
        self._chat = Chat()
        self._window = ContextWindow()
        self._latest_stats: Stats | None = None
        self._turn: _Turn | None = None
        self._last_job: Job[Reply] | None = None
        self._calling: asyncio.Task[bool] | None = None  # runs the last reply's tool calls

    @property
    def chat(self) -> Chat:
        if self._turn is None:
            return self._chat
        live = self._turn.writer.chat
        return replace(live, title=_given_title(self._chat) or live.title)

    @property
    def writing(self) -> Writing | None:
        if self._calling:
            return Writing(call=self._tool_runner.current)
        return self._turn.writer.writing if self._turn else None

    @property
    def latest_stats(self) -> Stats | None:
        """The stats of the latest reply that this process generated."""
        return self._turn.writer.writing.stats if self._turn else self._latest_stats

    def show(self, chat: Chat) -> None:
        """Make a chat the open one. No reply may be in progress."""
        self._chat, self._window = chat, ContextWindow()
        self._outbox.enter_chat(chat.key)
        self._preferences.enter_chat(chat.key, (chat.system or "") if chat.messages else None)
        if chat.damage:
            self._tasks.emit(Notice(chat.damage, "error"))

    async def open(self, chat: Chat) -> None:
        """Open another chat. Messages sent while the current reply stops go to the new chat."""
        await self.halt()
        if chat.key != self._chat.key:
            self.show(chat)
        self.send_next()

    async def halt(self) -> None:
        """`stop`, and wait for the turn to end. Nothing is sent meanwhile."""
        self.stop()
        self._halting += 1
        try:
            while running := (self._turn.task if self._turn else self._calling):
                self.stop_reply()
                await asyncio.wait([running])
        finally:
            self._halting -= 1

    def show_additions(self, tree: Tree) -> None:
        """Show the open chat with what another process has added. No reply may be in progress."""
        self._chat = replace(self._chat, tree=tree)
        self._tasks.changed()

    def follow_deletions(self) -> None:
        """Take out what another process has deleted. No reply may be in progress."""
        if self._chat.messages and (left := self._autosave.surviving(self._chat)) is not self._chat:
            what = "messages of this chat" if left.key == self._chat.key else "this chat"
            self.show_remainder(left)
            self._tasks.emit(Notice(f"Another draftdeck has deleted {what}."))

    def show_remainder(self, left: Chat) -> None:
        """Show what is left of the open chat after a deletion."""
        kept = left.tree.messages
        self._outbox.forget([m for key, m in self._chat.tree.messages.items() if key not in kept])
        if left.key == self._chat.key:
            self._chat, self._window = left, ContextWindow()
        else:
            self.show(left)
        self._tasks.changed()

    def retitle(self, chat: Chat, title: str) -> None:
        if chat.key == self.chat.key:
            self._chat = replace(self._chat, title=title)
            self._tasks.changed()

    def send(self, message: Parts) -> None:
        """Send the input box's content as `message`. It is queued if the model is busy."""
        check_size(parts.content(message))
        if reply := self._edited_reply(self._outbox.box.edits):
            self._amend(reply, typed.as_sent(message))
            return
        if not self._preparing():
            self._require_target()
        self.check_images(message)
        self._outbox.queue(message)
        self.send_next()

    def check_images(self, message: Parts) -> None:
        """Raise if the model couldn't take the message's images."""
        check_image_count(count := len(parts.images(message)))
        requested = self._preferences.requested
        if count and requested.target and not self._preparing():
            projectors.require(requested.target, requested.settings.load)

    def _edited_reply(self, edits: MessageRef | None) -> Message | None:
        edited = self._chat.tree.messages.get(edits.message) if edits else None
        return edited if edited and edited.role == "assistant" else None

    def _amend(self, reply: Message, answer: Parts) -> None:
        """Add a version of a reply with the user's own answer. Its reasoning stays."""
        self.require_idle()
        self.follow_deletions()
        tree = self._up_to(reply)
        kept = (part for part in reply.parts if not isinstance(part, Text | ToolCall))
        amended = Message(
            "assistant", (*kept, Text(parts.content(answer))), key=self._outbox.box.key
        )
        self._add(tree.up_to(tree.branch[-1].parent), amended)
        self._outbox.finish_edit()

    def send_next(self) -> None:
        """Send the oldest queued message, if the model is ready and idle."""
        if self.exiting:
            return
        self._toolbox.update()
        busy = self.writing or self._halting or self._preparing() or self._toolbox.starting
        if busy or not self._outbox.waiting:
            return
        if self._engine.pairing.target is None:
            self._outbox.hold_waiting()
            return
        self.follow_deletions()
        unsent, tree = self._outbox.next_to_send(), self._chat.tree
        edited = tree.messages.get(unsent.edits.message) if unsent.edits else None
        if edited:
            tree = tree.up_to(edited.parent)
        message = Message("user", typed.as_sent(unsent.parts), key=unsent.key)
        self._begin(tree.adding(message), appends=not edited)

    def request_for(self, message: Parts, edits: MessageRef | None) -> Request | None:
        """The request that sending this message would make. An edit of a reply makes none."""
        if self._edited_reply(edits):
            return None
        tree, loaded = self._chat.tree, self._engine.pairing.target
        if edited := tree.messages.get(edits.message) if edits else None:
            tree = tree.up_to(edited.parent)
        turns = [*turns_of(tree.branch), Turn("user", typed.as_sent(message))]
        dropped = self._window.dropped_from(len(turns), loaded.n_ctx if loaded else 0)
        settings, options = self._preferences.requested.settings, ChatOptions(self._toolbox.toolset)
        return Request(turns, settings, dropped=dropped, chat_key=self._chat.key, options=options)

    async def answer(self, message: Parts, listen: Listener) -> Reply:
        """For a front end with no input box: send a message, and wait for the last reply."""
        self.require_ready()
        turn = self._begin(self._chat.tree.adding(Message("user", message)), True, listen)
        await turn.task
        await self._tasks.finished()
        return (self._last_job or turn.job).future.result()

    def edit(self, message: Message) -> None:
        """Put a message in the input box. Sending it from there adds a version."""
        self._outbox.begin_edit(MessageRef(self.chat.key, message.key), editable(message))

    def regenerate(self, message: Message | None = None) -> None:
        """Answer a user message again: `message`, the one that it replies to, or else the last."""
        self.require_ready()
        tree = self._up_to(message) if message else self._chat.tree
        user_messages = [message for message in tree.branch if message.role == "user"]
        if not user_messages:
            raise DeckError("There is no message to answer yet.")
        self._begin(tree.up_to(user_messages[-1].key))

    def _up_to(self, message: Message) -> Tree:
        if message.key not in self._chat.tree.messages:
            raise DeckError("That message has been deleted.")
        return self._chat.tree.up_to(message.key)

    def continue_reply(self) -> None:
        """Continue the last reply from where it stopped."""
        self.require_ready()
        if not self._chat.messages:
            raise DeckError("There is no reply to continue yet.")
        self._begin(self._chat.tree)

    def step_version(self, step: int, message: Message | None = None) -> str | None:
        """Show the next (1) or previous (-1) version of a message, and return its key.

        With no `message`, it uses the last message that has such a version.
        """
        self.require_idle()
        tree = self._chat.tree
        if key := tree.neighbour(step, message):
            self.choose_version(key)
        elif tree.neighbour(-step, message):
            self._tasks.tell(f"This is the {'newest' if step > 0 else 'oldest'} version.")
        else:
            raise DeckError(ONE_VERSION)
        return key

    def choose_version(self, key: str) -> None:
        self.require_idle()
        self._chat, self._window = (
            replace(self._chat, tree=self._chat.tree.choosing(key)),
            ContextWindow(),
        )
        self._autosave.note(self._chat, self._chat.messages[-1:])
        self._tasks.changed()

    def require_idle(self) -> None:
        if self.writing:
            raise DeckError("A reply is being written. Esc stops it.")

    def require_ready(self) -> None:
        self.require_idle()
        if self._preparing():
            raise DeckError("The model is still loading.")
        if self._toolbox.starting:
            raise DeckError("The tool servers are still starting.")
        self._require_target()
        self.follow_deletions()

    def _begin(
        self, tree: Tree, appends: bool = False, listen: Listener = lambda _: None, step: int = 1
    ) -> _Turn:
        settings = self._preferences.requested.settings
        title = _given_title(self._chat) or title_of(tree.branch)
        chat = replace(
            self._chat, title=title, system=settings.system, tree=tree, updated=time.time()
        )
        writer = ChatWriter(
            self._tasks,
            self._autosave,
            self._home.chats,
            chat,
            settings,
            self._window,
            appends,
            self._toolbox.toolset,
        )
        job = self._last_job = writer.start(self._engine, listen, self.drafts_from_versions)
        task = self._tasks.spawn(self._await_reply(writer, job, listen, step))
        self._turn = _Turn(writer, job, task)
        self._preferences.remember_for_chat(chat.key, is_new=not self._chat.messages)
        self._tasks.changed()
        return self._turn

    async def _await_reply(
        self, writer: ChatWriter, job: Job[Reply], listen: Listener, step: int
    ) -> None:
        try:
            reply = await self._tasks.result(job)
        except Exception:
            self._outbox.hold_waiting()
            raise
        finally:
            if writer.committed:
                self._chat, self._window = self.chat, writer.window
            self._turn, self._latest_stats = None, writer.writing.stats
            self._outbox.finish_sending(writer.committed)
        if self._interactive and writer.committed and _ended_in_reasoning(writer.chat.messages[-1]):
            self._tasks.emit(Notice(_OUT_OF_TOKENS))
        if (calls := calls_to_run(reply)) and not (self.exiting or job.token.is_cancelled()):
            self._calling = self._tasks.spawn(self._run_calls(calls, step))
            self._calling.add_done_callback(functools.partial(self._after_calls, listen, step))
            return
        self.send_next()
        if writer.committed and not (self._turn or self.exiting):
            self._save_kv_cache(writer.chat)

    async def _run_calls(self, calls: list[ToolCall], step: int) -> bool:
        def add(result: Parts) -> None:
            self._add(self._chat.tree, Message("tool", result))

        await background(self._autosave.flush)  # a call is on record before it can take effect
        return await self._tool_runner.run(calls, self._chat.key, step, add)

    def _after_calls(self, listen: Listener, step: int, calling: asyncio.Task[bool]) -> None:
        self._calling = None
        is_stopped = calling.cancelled() or calling.cancelling() or calling.exception()
        if is_stopped or not calling.result() or self.exiting or self._preparing():
            self.send_next()
        else:
            self._begin(self._chat.tree, listen=listen, step=step + 1)
        self._tasks.changed()

    def _add(self, tree: Tree, message: Message) -> None:
        """Store a message that no model has to write, at the end of the tree's branch."""
        tree = tree.adding(message)
        self._chat = replace(self._chat, tree=tree, updated=time.time())
        self._autosave.note(self._chat, [tree.messages[message.key]])

    def _save_kv_cache(self, chat: Chat) -> None:
        """Submit the job at once, before a later job can fill the KV cache with another chat."""
        job = self._engine.save_chat_cache(chat.key)

        async def drop_if_deleted() -> None:
            """Whoever deleted some of the chat meanwhile may have found no cache to drop yet."""
            if saving := await self._tasks.result(job):
                await asyncio.wrap_future(saving)
            if await background(lambda: self._autosave.surviving(chat)) is not chat:
                await background(lambda: self._home.caches.drop(chat.key))

        self._tasks.spawn(drop_if_deleted())

    def stop_reply(self) -> None:
        if self._turn:
            self._turn.job.cancel()
        if self._calling:
            self._calling.cancel()

    def stop(self) -> None:
        """Stop the reply, and return the queued messages to the user."""
        self._outbox.hold_waiting()
        self.stop_reply()


def _given_title(chat: Chat) -> str:
    return "" if chat.title == UNTITLED else chat.title
