"""Random actions on a session, after each of which no text may have been lost."""

import asyncio
import contextlib
import dataclasses
import itertools
import shutil

from tests.support.sessions import Driver, engine_held
from tests.support.tool_users import logged
from tui.base.errors import DeckError
from tui.engine.draft import LOOKUP, OFF, DraftModel
from tui.message import parts
from tui.selftest import pictures
from tui.store.chat import Chat
from tui.store.journal import InEditor, read_edited

WEIGHTS = {"send": 5, "queue": 2, "type": 3, "stop": 3, "regenerate": 2, "carry_on": 1}
WEIGHTS |= {"edit": 3, "step": 3, "recall": 2, "switch_draft": 2, "switch_target": 1}
WEIGHTS |= {"new_chat": 1, "hang_up": 2, "kill": 2, "paste": 1, "use_editor": 2}
WITH_IMAGES_AND_TOOLS = WEIGHTS | {"attach": 2, "ask_for_tool": 3, "answer_call": 5}
TOOL_WORD = "use the tool"
_CONTROL_SEQUENCES = ("\x1b[31m", "\x1b]8;;x\x07", "\x1b[201~", "\x03", "\r", "\x9b", "\u202e")


class Exercise:
    """Actions don't wait for each other, unless the dice say so.

    `reference` gives the plain reply of a target, by its label, to some turns with a seed and
    the tools. With `call_log`, the targets see images, and a server logs each call's word there.
    """

    def __init__(self, paths, targets, drafts, flags, rng, reference=None, call_log=None):
        self.paths, self.targets, self.flags, self.rng = paths, targets, flags, rng
        self.drafts = [OFF, LOOKUP, *map(DraftModel, drafts)]
        self.reference = reference
        self.call_log, self.weights = call_log, WITH_IMAGES_AND_TOOLS if call_log else WEIGHTS
        self.entered = set()  # words, each typed once
        self.images = set()
        self.discarded = set()  # parts
        self.allowed = []  # the arguments of the calls that the user has allowed
        self.written = {}  # the most that was seen of each reply, by its key
        self.parents = {}
        self.checked = set()  # replies that were compared with the reference
        self._words = (f"<{number}>" for number in itertools.count())

    async def start(self):
        discarded = "".join(part.text for part in self.discarded)
        self.entered = {word for word in self.entered if word not in discarded}
        self.images -= self.discarded
        flags = self.flags | {"target": self.rng.choice(self.targets).path}
        self.user = await Driver(self.paths, resume=self.rng.random() < 0.8, **flags).start()
        self.session = self.user.session

    async def step(self):
        (action,) = self.rng.choices(list(self.weights), list(self.weights.values()))
        with contextlib.suppress(DeckError):  # such as regenerating in mid-reply
            await getattr(self, f"_{action}")()
        pause = self.rng.choice((0, 0.002, 0.02, None, None))
        await (self._rest() if pause is None else asyncio.sleep(pause))
        self._note_replies()
        await self.check()
        return action

    @property
    def _call_waits(self):
        call = self.session.tool_runner.current
        return call is not None and not call.running

    async def _rest(self):
        await self.user.until(lambda: self._call_waits or not self.session._tasks._running)
        self.user.outbox.return_held_to_box()

    def _note_replies(self):
        for message in self.user.now.chat.tree.messages.values():
            if message.role == "assistant":
                assert message.content.startswith(self.written.get(message.key, ""))
                self.written[message.key], self.parents[message.key] = (
                    message.content,
                    message.parent,
                )

    async def check(self):
        """Only what a user can get at counts: the chats, the box, the queue and the history."""
        now, home = self.user.now, self.session.home
        history = list(self.user.outbox.history)
        self.session._autosave.flush(lock_timeout=10)
        stored = [home.chats.load(chat.id) for chat in home.chats.summaries()]
        messages = [m for chat in (now.chat, *stored) for m in chat.tree.messages.values()]
        unsent = (now.box, *now.waiting, *now.held, *history)
        everything = "".join(parts.content(text.parts) for text in (*messages, *unsent))
        assert not [word for word in self.entered if word not in everything]
        assert self.images <= {part for text in (*messages, *unsent) for part in text.parts}
        if self.call_log:
            self._check_calls(messages)
        for key, seen in self.written.items():
            assert any(
                m.parent == self.parents[key] and m.content.startswith(seen) for m in messages
            )
        assert not [told for told in self.user.told if "Unexpected" in told]
        if self.reference and not now.writing:
            self._compare(now.chat.messages)

    def _check_calls(self, messages):
        ran = logged(self.call_log)
        stored = "".join(call.arguments for m in messages for call in parts.calls(m.parts))
        assert len(ran) == len(set(ran))
        assert all(f'"{word}"' in stored and f'"{word}"' in "".join(self.allowed) for word in ran)

    def _compare(self, branch):
        for index, message in enumerate(branch):
            if parts.calls(message.parts):  # the prompt then holds the call's own tokens
                return
            # A reply may have been continued by another target.
            in_one_go = message.role == "assistant" and not message.details.continues
            if in_one_go and message.key not in self.checked:
                self.checked.add(message.key)
                details = message.details
                plain = self.reference(
                    details.model,
                    [m.turn for m in branch[:index]],
                    details.seed,
                    self.session.toolbox.toolset,
                )
                whole = details.stats.stop_reason == "max_tokens"
                assert plain == message.content if whole else plain.startswith(message.content)

    async def _type(self):
        self.entered.add(word := next(self._words))
        self.user.type(f"{self.rng.choice(['rain', 'owls', 'code', 'tea'])} {word}")

    def _add(self, part):
        self.user.outbox.type((*self.user.outbox.box.parts, part))

    async def _paste(self):
        self.entered.add(pasted := next(self._words).join(self.rng.sample(_CONTROL_SEQUENCES, 3)))
        self._add(parts.Paste(pasted))

    async def _attach(self):
        self.images.add(image := pictures.image(len(self.images)))
        self._add(image)
        await self.rng.choice([self._send, self._type])()

    async def _use_editor(self):
        """Sometimes the app is killed while the editor is open."""
        box, is_killed = self.user.outbox.box, self.rng.random() < 0.5
        labels = (("[all of it]", box.parts),) if box.parts else ()
        shown = "".join(label for label, _ in labels)
        with self.session.editor_file(InEditor(box.key, box.edits, labels), shown) as path:
            self.entered.add(word := next(self._words))
            path.write_text(f"{shown} {word}\n")
            left_behind = self._copy_files() if is_killed else None
            self.user.outbox.type(parts.expand_labels(read_edited(path), labels))
        if left_behind:
            await self._restart_with(left_behind)

    async def _ask_for_tool(self):
        await self._type()
        self.user.enter(TOOL_WORD)
        await self._rest()
        await self.rng.choice([self._answer_call] * 3 + [self._type])()

    async def _answer_call(self):
        answer, branch = self.rng.choice(["once", "once", "deny"]), self.user.now.chat.messages
        if self._call_waits and self.session.tool_runner.answer(answer) and answer == "once":
            self.allowed += [call.arguments for call in parts.calls(branch[-1].parts)]

    async def _send(self):
        await self._type()
        self.user.enter()

    async def _queue(self):
        with engine_held(self.session):
            await self._send()
            await self.rng.choice([self._send, self._edit])()
            await self.rng.choice([self._type, self._stop])()

    async def _stop(self):
        box = self.user.outbox.box
        self.session.stop()
        if self.user.outbox.box is not box:  # a cancelled edit lasts only as long as the process
            self.discarded |= set(box.parts)

    async def _regenerate(self):
        self.user.conversation.regenerate()

    async def _carry_on(self):
        self.user.conversation.continue_reply()

    async def _edit(self):
        if asked := [m for m in self.user.now.chat.messages if m.role == "user"]:
            self.user.conversation.edit(self.rng.choice(asked))
            await self.rng.choice([self._send, self._send, self._type])()

    async def _step(self):
        self.user.conversation.step_version(self.rng.choice((-1, 1)))

    async def _recall(self):
        for _ in range(self.rng.randrange(1, 4)):
            self.user.outbox.recall(self.rng.choice((-1, -1, 1)))

    async def _switch_draft(self):
        await self.session.draft_switcher.choose(self.rng.choice(self.drafts))

    async def _switch_target(self):
        self.session.target_switcher.choose(
            self.rng.choice(self.targets), self.rng.choice(self.drafts)
        )

    async def _new_chat(self):
        await self.user.conversation.open(Chat())

    async def _hang_up(self):
        self.session.save_for_exit()
        assert self.session.close() is None
        await self.start()

    async def _kill(self):
        await self._restart_with(self._copy_files())

    def _copy_files(self):
        """The files as a kill would leave them, just after an autosave."""
        autosave, last = self.session._autosave, self.paths.data
        copy = last.with_name(f"data-{next(self._words)}")
        with autosave._writing:
            autosave.flush(lock_timeout=10)
            copy.mkdir()
            for name in ("chats.db", "unsent"):
                if (last / name).exists():
                    (shutil.copytree if name == "unsent" else shutil.copy)(last / name, copy / name)
        return copy

    async def _restart_with(self, data):
        self.session.close()
        shutil.rmtree(self.paths.data, ignore_errors=True)
        self.paths = dataclasses.replace(self.paths, data=data)
        await self.start()
