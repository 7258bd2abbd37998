"""Every version of a chat's messages, and the branch that is chosen."""

import dataclasses
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tui.store.message import Message


@dataclass(frozen=True, eq=False)
class Tree:
    """An immutable tree of messages, which loses text only when the user deletes it.

    The chosen branch leads to the leaf that was shown last. So choosing a branch changes only one
    message, and each version remembers the branch that last followed it.
    """

    messages: Mapping[str, Message] = field(default_factory=dict)  # parents come first
    children: Mapping[str | None, list[str]] = field(default_factory=dict)
    path: tuple[str, ...] = ()

    @classmethod
    def of(cls, messages: Iterable[Message]) -> "Tree":
        by_key: dict[str, Message] = {}
        children: dict[str | None, list[str]] = defaultdict(list)
        for message in _without_superseded(list(messages)):
            if message.parent is not None and message.parent not in by_key:
                message = replace(message, parent=None)
            by_key[message.key] = message
            children[message.parent].append(message.key)
        tree = cls(by_key, dict(children))
        return tree.up_to(tree._last_shown(None)) if by_key else tree

    @functools.cached_property
    def branch(self) -> tuple[Message, ...]:
        return tuple(self.messages[key] for key in self.path)

    def versions(self, message: Message) -> list[str]:
        """The keys of a message and its other versions, oldest first."""
        return self.children[message.parent]

    def _last_shown(self, under: str | None) -> str:
        leaves, waiting = [], list(self.children[None]) if under is None else [under]
        while waiting:
            key = waiting.pop()
            if key in self.children:
                waiting += self.children[key]
            else:
                leaves.append(key)
        return max(leaves, key=lambda key: self.messages[key].shown)

    def _marked_shown(self, message: Message) -> Message:
        latest = max((other.shown for other in self.messages.values()), default=0.0)
        return replace(message, shown=max(time.time(), latest + 0.001))

    def up_to(self, key: str | None) -> "Tree":
        """The same messages, with the branch ending at this one."""
        path = []
        while key is not None:
            path.append(key)
            key = self.messages[key].parent
        return dataclasses.replace(self, path=tuple(reversed(path)))

    def adding(self, message: Message) -> "Tree":
        """The tree with a new message at the end of the branch."""
        message = replace(message, parent=self.path[-1] if self.path else None)
        return Tree.of([*self.messages.values(), self._marked_shown(message)])

    def updating(self, message: Message) -> "Tree":
        return dataclasses.replace(self, messages={**self.messages, message.key: message})

    def merging(self, messages: Iterable[Message]) -> "Tree":
        return Tree.of({**self.messages, **{m.key: m for m in messages}}.values())

    def choosing(self, key: str) -> "Tree":
        """The tree with the branch through this message, down to its last shown leaf."""
        leaf = self.messages[self._last_shown(key)]
        return self.updating(self._marked_shown(leaf)).up_to(leaf.key)

    def answer_from(self, key: str) -> tuple[Message, ...]:
        """This reply, and the results and replies that last followed it up to the next question."""
        branch = self.up_to(self._last_shown(key)).branch
        later = itertools.dropwhile(lambda message: message.key != key, branch)
        return tuple(itertools.takewhile(lambda message: message.role != "user", later))

    def descendants(self, key: str) -> set[str]:
        """The keys of this message and of every message under it."""
        found = {key}
        for message in self.messages.values():
            if message.parent in found:
                found.add(message.key)
        return found

    def turn_of(self, key: str) -> set[str]:
        """The keys of the branch's turn that holds this message: a question and all its answer.

        It is empty if the answer has other versions, which would be left with no question.
        """
        asks = [index for index, message in enumerate(self.branch) if message.role == "user"]
        at = self.path.index(key)
        start = max((index for index in asks if index <= at), default=0)
        turn = self.path[start : min((index for index in asks if index > at), default=None)]
        has_versions = any(len(self.versions(self.messages[key])) > 1 for key in turn[1:])
        return set() if has_versions else set(turn)

    def with_answers(self, keys: Iterable[str]) -> set[str]:
        """These keys, and those of the replies and results under them, up to the next questions."""
        found = set(keys)
        for message in self.messages.values():
            if message.parent in found and message.role != "user":
                found.add(message.key)
        return found

    def without(self, keys: Collection[str]) -> "Tree":
        """What followed one of these messages then follows its nearest ancestor that is left."""

        def nearest(key: str | None) -> str | None:
            while key is not None and key in keys:
                key = self.messages[key].parent
            return key

        kept = (m for m in self.messages.values() if m.key not in keys)
        return Tree.of(replace(m, parent=nearest(m.parent)) for m in kept)

    def hidden_match(self, words: Iterable[str]) -> str | None:
        """The newest message that has one of the words, if the chosen branch lacks that word."""
        for word in map(str.casefold, words):
            keys = [key for key, m in self.messages.items() if word in m.content.casefold()]
            if keys and set(keys).isdisjoint(self.path):
                return keys[-1]
        return None

    def neighbour(self, step: int, of: Message | None = None) -> str | None:
        """The next version (1) or the previous (-1) of a message, or of the last that has one."""
        for message in [of] if of else reversed(self.branch):
            versions = self.versions(message)
            place = versions.index(message.key) + step
            if 0 <= place < len(versions):
                return versions[place]
        return None


def _without_superseded(messages: list[Message]) -> list[Message]:
    """Drop each reply that has no children and is a prefix of its continuation.

    A continuation is stored as a new message, since two processes may each continue one reply.
    """
    longer = {m.details.continues: m for m in messages if m.details.continues}
    parents = {m.parent for m in messages}
    return [
        m
        for m in messages
        if m.key not in longer
        or m.key in parents
        or not longer[m.key].content.startswith(m.content)
    ]
