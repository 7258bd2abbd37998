"""Running tiny models through the real runner."""

import contextlib
import random
from dataclasses import dataclass

from tui.prompt.template import Turn
from tui.runner.conversation import Conversation
from tui.runner.reply import Request
from tui.runner.runner import Runner
from tui.settings import LOOKUP, OFF, Load, Sampling, Settings, Speculation


@contextlib.contextmanager
def running(home, target, draft=OFF, speculation=None, probe_when_idle=False, **load):
    """The runner has its events in `heard`."""
    heard = []
    runner = Runner(home, heard.append, probe_when_idle)
    runner.heard = heard
    try:
        found = draft if isinstance(draft, str) else home.catalog.find(str(draft))
        chosen = Load(**{"threads": 1, **load})
        runner.load(
            home.catalog.find(str(target)), found, chosen, speculation or Speculation()
        ).result()
        yield runner
    finally:
        runner.close()


def settings(**sampling):
    return Settings(sampling=Sampling(**{"seed": 1, "max_tokens": 48, **sampling}))


def ask(runner, *texts, listen=lambda event: None, **sampling):
    turns = [Turn(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]
    return runner.reply(Request(turns, settings(**sampling)), listen).result()


@dataclass
class Exercise:
    """Random actions on a conversation. `reference` says what a reply to given turns must be."""

    home: object
    runner: Runner
    targets: list
    drafts: list
    load: Load
    speculation: Speculation
    rng: random.Random
    max_tokens: int
    reference: object = None

    def __post_init__(self):
        self.conversation = Conversation(self.runner, self.home.chats, lambda event: None)
        self.expected = []
        self.switch_target()

    def switch_target(self):
        self.target = self.rng.choice(self.targets)
        self.runner.load(self.target, self._draft(), self.load, self.speculation).result()

    def _draft(self):
        return self.rng.choice([OFF, LOOKUP, *self.drafts])

    def switch_draft(self):
        self.runner.set_draft(self._draft())

    def step(self):
        action = self.rng.choice(
            ["send"] * 5 + ["stop", "regenerate", "edit", "switch_draft"] * 3 + ["switch_target"]
        )
        if action.startswith("switch"):
            getattr(self, action)()
        else:
            self._turn(action if self.expected else "send")
        self.conversation.autosave.flush()
        if self.expected:
            stored = self.home.chats.load(self.conversation.chat.id).messages
            assert [Turn(message.role, message.content) for message in stored] == self.expected
        return action

    def _turn(self, action):
        rng, conversation = self.rng, self.conversation
        chosen = settings(seed=rng.randrange(99), max_tokens=self.max_tokens)
        asked = [index for index, turn in enumerate(self.expected) if turn.role == "user"]
        text = f"Tell me about {rng.choice(['rain', 'owls', 'code', 'tea'])} {rng.randrange(99)}."
        if action == "regenerate":
            turns, future = self.expected[: asked[-1] + 1], conversation.regenerate(chosen)
        else:
            place = rng.choice(asked) if action == "edit" else None
            turns = [*self.expected[:place], Turn("user", text)]
            future = conversation.send(text, chosen, place)
        if action == "stop":
            with contextlib.suppress(TimeoutError):
                future.result(rng.choice((0, 0.002, 0.01, 0.3)))
            self.runner.stop()
        elif rng.random() < 0.3:
            self.switch_draft()
        reply = future.result()
        stopped = reply.stats.stop_reason == "cancelled"
        if self.reference:
            plain = self.reference(self.target, turns, chosen)
            assert plain.startswith(reply.text) if stopped else plain == reply.text
        self.expected = turns + [Turn("assistant", reply.text)] * (
            bool(reply.tokens) or not stopped
        )
