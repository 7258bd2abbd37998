"""What a protocol gives for a request, and what the protocols' answers share."""

import time
import uuid
from abc import ABC, abstractmethod
from typing import NamedTuple

from tui.decoding.events import Round
from tui.message import deltas, parts
from tui.message.deltas import Delta, ReasoningDelta, ReasoningEnd, ReasoningStart, Spacing
from tui.message.parts import Parts
from tui.message.stats import Stats
from tui.prompt.prompt import Prompt
from tui.server.errors import HttpError, Json, openai_error
from tui.session.serving import ClientRequest


class Event(NamedTuple):
    """A server-sent event."""

    data: Json | str
    name: str | None = None


def new_id(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex}"


class ChoiceSoFar:
    """One reply, as far as it has come. A partial reply that it continues is not part of it."""

    def __init__(self) -> None:
        self.parts: Parts = ()
        self.stats = Stats()
        self.stop_string: str | None = None
        self._in_reasoning = False

    def add(self, event: Round) -> list[Delta]:
        """The round's deltas without spacing, in which all reasoning has a start and some text."""
        self.stats, self.stop_string = event.stats, event.stop_string
        passed: list[Delta] = []
        for delta in event.deltas:
            if isinstance(delta, ReasoningDelta) and not self._in_reasoning:
                self._in_reasoning = True
                passed.append(ReasoningStart(None))
            if isinstance(delta, ReasoningEnd):
                passed += [delta] if self._in_reasoning else []
                self._in_reasoning = False
            elif not isinstance(delta, Spacing | ReasoningStart):
                passed.append(delta)
        self.parts = deltas.apply(self.parts, passed)
        return passed

    @property
    def is_cut_off(self) -> bool:
        has_open_call = any(not call.closed for call in parts.calls(self.parts))
        return has_open_call or self.stats.stop_reason not in ("end", "stop_string")

    @property
    def cached_tokens(self) -> int:
        return self.stats.prompt_tokens - self.stats.prompt_evaluated

    def timings(self) -> Json:
        """Under the names that llama.cpp's server uses."""
        stats, prefill = self.stats, self.stats.seconds_to_first_token
        return {
            "cache_n": self.cached_tokens,
            "prompt_n": stats.prompt_evaluated,
            "prompt_ms": 1000 * prefill,
            "prompt_per_second": stats.prompt_evaluated / prefill if prefill else 0.0,
            "predicted_n": stats.tokens,
            "predicted_ms": 1000 * sum(stats.seconds),
            "predicted_per_second": stats.tokens_per_second,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
            "lossless": stats.exact,
        }


class Writer(ABC):
    """Turns rounds into a stream's events. The whole answer is made from the same state."""

    def __init__(self, choices: int = 1) -> None:
        self.model = ""
        self.prompt: Prompt | None = None  # once it is built
        self.choices = [ChoiceSoFar() for _ in range(choices)]
        self.has_enough = False  # the rest of the reply isn't wanted
        self._created = int(time.time())

    @abstractmethod
    def start(self) -> list[Event]: ...

    @abstractmethod
    def heartbeat(self) -> list[Event]:
        """An event with no news. Some clients don't count a comment as a sign of life."""

    @abstractmethod
    def add(self, index: int, event: Round) -> list[Event]: ...

    @abstractmethod
    def finish(self) -> list[Event]: ...

    @abstractmethod
    def whole(self) -> Json:
        """Call it after `finish`."""

    def failure(self, error: HttpError) -> list[Event]:
        """Ends a stream that has begun."""
        return [Event(openai_error(error))]


class Exchange(NamedTuple):
    request: ClientRequest
    writer: Writer
    stream: bool
