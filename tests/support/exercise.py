"""Random actions on a session, after each of which no text may have been lost."""

import asyncio
import contextlib
import dataclasses
import itertools
import shutil

from tests.support.sessions import Driver, engine_held
from tui.base.errors import DeckError
from tui.engine.draft import LOOKUP, OFF, DraftModel
from tui.message import parts
from tui.store.chat import Chat

WEIGHTS = {"send": 5, "queue": 2, "type": 3, "stop": 3, "regenerate": 2, "carry_on": 1}
WEIGHTS |= {"edit": 3, "step": 3, "recall": 2, "switch_draft": 2, "switch_target": 1}
WEIGHTS |= {"new_chat": 1, "hang_up": 2, "kill": 2}


class Exercise:
    """Actions don't wait for each other, unless the dice say so.

    `reference` gives the plain reply of a target, by its label, to some turns with a seed.
    """

    def __init__(self, paths, targets, drafts, flags, rng, reference=None):
        self.paths, self.targets, self.flags, self.rng = paths, targets, flags, rng
        self.drafts = [OFF, LOOKUP, *map(DraftModel, drafts)]
        self.reference = reference
        self.entered = set()  # words, each typed once
        self.written = {}  # the most that was seen of each reply, by its key
        self.parents = {}
        self.checked = set()  # replies that were compared with the reference
        self._words = (f"<{number}>" for number in itertools.count())

    async def start(self):
        flags = self.flags | {"target": self.rng.choice(self.targets).path}
        self.user = await Driver(self.paths, resume=self.rng.random() < 0.8, **flags).start()
        self.session = self.user.session

    async def step(self):
        (action,) = self.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        with contextlib.suppress(DeckError):  # such as regenerating in mid-reply
            await getattr(self, f"_{action}")()
        pause = self.rng.choice((0, 0.002, 0.02, None, None))
        await (self.user.rest() if pause is None else asyncio.sleep(pause))
        self._note_replies()
        await self.check()
        return action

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
        for key, seen in self.written.items():
            assert any(
                m.parent == self.parents[key] and m.content.startswith(seen) for m in messages
            )
        assert not [told for told in self.user.told if "Unexpected" in told]
        if self.reference and not now.writing:
            self._compare(now.chat.messages)

    def _compare(self, branch):
        for index, message in enumerate(branch):
            # A reply may have been continued by another target.
            in_one_go = message.role == "assistant" and not message.details.continues
            if in_one_go and message.key not in self.checked:
                self.checked.add(message.key)
                details = message.details
                plain = self.reference(
                    details.model, [m.turn for m in branch[:index]], details.seed
                )
                whole = details.stats.stop_reason == "max_tokens"
                assert plain == message.content if whole else plain.startswith(message.content)

    async def _type(self):
        self.entered.add(word := next(self._words))
        self.user.type(f"{self.rng.choice(['rain', 'owls', 'code', 'tea'])} {word}")

    async def _send(self):
        await self._type()
        self.user.enter()

    async def _queue(self):
        with engine_held(self.session):
            await self._send()
            await self.rng.choice([self._send, self._edit])()
            await self.rng.choice([self._type, self._stop])()

    async def _stop(self):
        self.session.stop()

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
        self.session.loading.choose(self.rng.choice(self.targets), self.rng.choice(self.drafts))

    async def _new_chat(self):
        await self.user.conversation.open(Chat())

    async def _hang_up(self):
        self.session.save_for_exit()
        assert self.session.close() is None
        await self.start()

    async def _kill(self):
        """Go on with the files as they are just after an autosave."""
        autosave, last = self.session._autosave, self.paths.data
        copy = last.with_name(f"data-{next(self._words)}")
        with autosave._writing:
            autosave.flush(lock_timeout=10)
            copy.mkdir()
            for name in ("chats.db", "unsent"):
                if (last / name).exists():
                    (shutil.copytree if name == "unsent" else shutil.copy)(last / name, copy / name)
        self.session.close()
        shutil.rmtree(last, ignore_errors=True)
        self.paths = dataclasses.replace(self.paths, data=copy)
        await self.start()
