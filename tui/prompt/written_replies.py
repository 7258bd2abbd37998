"""Replies with tool calls, remembered token for token.

A chat template spells a past call in its own way, and may leave out the reasoning before it. When
a client sends such a reply back, the prompt starts with the tokens that the model really had, so
the KV cache still holds them.
"""

import contextlib
import functools
import hashlib
import json
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tui.message import parts
from tui.message.parts import Parts, Turn
from tui.prompt.history import arguments_of, last_user_turn

if TYPE_CHECKING:
    from tui.prompt.tools.detection import ToolSupport

_MAX_REPLIES = 64


class WrittenReply(NamedTuple):
    """A prompt and its reply, up to the end of the reply's last call."""

    tokens: Sequence[int]
    text: str
    has_reasoning: bool  # in this reply, or in an earlier one that the prompt repeated


def digests(setup: object, turns: Sequence[Turn]) -> list[str]:
    """For each length, a digest of that many turns and of `setup`: all else in the prompt."""
    running = hashlib.sha256(ascii(setup).encode())
    found = [running.hexdigest()]
    for turn in turns:
        running.update(ascii(turn).encode())
        found.append(running.hexdigest())
    return found


def _key(digest: str, reply: Parts) -> str:
    """Clients may change the white space of what they send back, and leave the reasoning out."""
    calls = [(call.id, call.name, arguments_of(call)) for call in parts.calls(reply)]
    return json.dumps([digest, parts.answer(reply).split(), calls], sort_keys=True)


class WrittenReplies:
    def __init__(self) -> None:
        self._replies: OrderedDict[str, WrittenReply] = OrderedDict()
        self._lock = threading.Lock()  # replies end on one thread, and prompts are built on another

    def add(self, digest: str, reply: Parts, written: WrittenReply) -> None:
        """`digest` is that of the turns before the reply."""
        key = _key(digest, reply)
        with self._lock:
            self._replies[key] = written._replace(tokens=array("i", written.tokens))
            if len(self._replies) > _MAX_REPLIES:
                self._replies.popitem(last=False)

    def latest(
        self,
        turns: Sequence[Turn],
        by_length: list[str],
        support: "ToolSupport",
        keeps_reasoning: Callable[[], bool],
    ) -> tuple[int, WrittenReply] | None:
        """The last of these turns that is remembered, and its index. `by_length` is `digests`.

        Once the user has spoken again, a reply is left to the template if that would drop its
        reasoning, or move the list of tools.
        """
        last_user, keeps = last_user_turn(turns), functools.cache(keeps_reasoning)
        for index in reversed(range(len(turns))):
            calls = parts.calls(reply := turns[index].parts)
            # Calls that the template shows apart have results between them.
            if calls and (len(calls) == 1 or support.shows_several_calls):
                key = _key(by_length[index], reply)
                written = self._replies.get(key)
                if written and (
                    index > last_user
                    or not (support.moves_tools or (written.has_reasoning and not keeps()))
                ):
                    with self._lock, contextlib.suppress(KeyError):
                        self._replies.move_to_end(key)
                    return index, written
        return None
