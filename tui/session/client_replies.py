"""What is known of the replies to clients: each one in progress, and sums over the ended ones."""

import itertools
from dataclasses import dataclass, field, replace

from tui.config.settings import Sampling
from tui.decoding.events import PrefillProgress
from tui.engine.events import Pairing
from tui.message.stats import Stats


@dataclass(frozen=True)
class ClientReply:
    """A reply to a client that is in progress."""

    number: int  # of its request, counted from the server's start
    slot: int  # the lowest that no other reply had when it began
    pairing: Pairing
    sampling: Sampling
    prefill: PrefillProgress
    began: float  # its prefill, by `time.monotonic`
    stats: Stats | None = None  # from the first token on

    @property
    def prefill_seconds(self) -> float:
        """That the tokens done have taken."""
        return self.prefill.at - self.began

    @property
    def prefill_speed(self) -> float:
        return self.prefill.done / self.prefill_seconds if self.prefill_seconds else 0.0

    @property
    def tokens(self) -> int:
        return self.stats.tokens if self.stats else 0

    @property
    def context_used(self) -> int:
        return self.prefill.cached + self.prefill.done + self.tokens

    def after(self, prefill: PrefillProgress) -> "ClientReply":
        """A prefill that was set aside begins again."""
        return replace(self, prefill=prefill, began=self.began if prefill.done else prefill.at)


@dataclass(frozen=True)
class Totals:
    """Of the replies that have ended, in whatever way."""

    prompt_evaluated: int = 0
    prompt_cached: int = 0
    prefill_seconds: float = 0.0
    most_context_used: int = 0
    stats: Stats = field(default_factory=Stats)

    def plus(self, reply: ClientReply) -> "Totals":
        stats = reply.stats or Stats()
        return Totals(
            self.prompt_evaluated + reply.prefill.done,
            self.prompt_cached + reply.prefill.cached,
            self.prefill_seconds + reply.prefill_seconds,
            max(self.most_context_used, reply.context_used),
            self.stats.continued_by(stats),
        )


_Key = tuple[int, int]  # a request's number, and a choice


class ClientReplies:
    def __init__(self) -> None:
        self.in_progress: dict[_Key, ClientReply] = {}
        self.totals = Totals()

    def note_prefill(
        self, key: _Key, prefill: PrefillProgress, pairing: Pairing, sampling: Sampling
    ) -> None:
        if known := self.in_progress.get(key):
            self.in_progress[key] = known.after(prefill)
        else:
            taken = {reply.slot for reply in self.in_progress.values()}
            slot = next(slot for slot in itertools.count() if slot not in taken)
            self.in_progress[key] = ClientReply(
                key[0], slot, pairing, sampling, prefill, prefill.at
            )

    def note_round(self, key: _Key, stats: Stats) -> None:
        if known := self.in_progress.get(key):
            self.in_progress[key] = replace(known, stats=stats)
        if stats.stop_reason:
            self.end(key)

    def end(self, key: _Key) -> None:
        if reply := self.in_progress.pop(key, None):
            self.totals = self.totals.plus(reply)
