"""A reply's statistics, and the words for them in the app and on the command line."""

import itertools
from dataclasses import dataclass, field

from tui.base.text import counted

Counts = tuple[int, int]  # draft tokens verified, and accepted

_ENDINGS = {
    "max_tokens": "token limit reached",
    "context_full": "context full",
    "cancelled": "stopped",
}


@dataclass(frozen=True)
class Stats:
    tokens: int = 0
    drafted: int = 0
    accepted: int = 0
    tokens_per_second: float = 0.0
    seconds_to_first_token: float = 0.0
    speedup: float | None = None  # an estimate, from the running cost of a plain pass
    exact: bool = True
    prompt_tokens: int = 0
    prompt_evaluated: int = 0
    by_position: tuple[Counts, ...] = ()  # by position in the draft
    by_source: dict[str, Counts] = field(default_factory=dict)
    stop_reason: str | None = None  # end, stop_string, max_tokens, context_full or cancelled
    seconds: tuple[float, ...] = ()  # spent drafting, in the target's passes, and on all else

    @property
    def acceptance(self) -> float | None:
        return self.accepted / self.drafted if self.drafted else None

    @property
    def is_cut_short(self) -> bool:
        """Whether the reply would have gone on, or is still being written."""
        return self.stop_reason not in ("end", "stop_string")

    def continued_by(self, more: "Stats") -> "Stats":
        """The stats of a reply and its continuation. Prefill figures are the first part's."""
        timed = [part for part in (self, more) if part.tokens_per_second and part.tokens]
        seconds = sum(part.tokens / part.tokens_per_second for part in timed)
        plain_seconds = sum(p.tokens / p.tokens_per_second * (p.speedup or 1) for p in timed)
        positions = itertools.zip_longest(self.by_position, more.by_position, fillvalue=(0, 0))
        return Stats(
            tokens=self.tokens + more.tokens,
            drafted=self.drafted + more.drafted,
            accepted=self.accepted + more.accepted,
            tokens_per_second=sum(part.tokens for part in timed) / seconds if timed else 0.0,
            seconds_to_first_token=self.seconds_to_first_token,
            speedup=plain_seconds / seconds if any(part.speedup for part in timed) else None,
            exact=self.exact and more.exact,
            prompt_tokens=self.prompt_tokens,
            prompt_evaluated=self.prompt_evaluated,
            by_position=tuple(itertools.starmap(_add, positions)),
            by_source={
                source: _add(self.by_source.get(source, (0, 0)), more.by_source.get(source, (0, 0)))
                for source in self.by_source | more.by_source
            },
            stop_reason=more.stop_reason,
            seconds=tuple(map(sum, itertools.zip_longest(self.seconds, more.seconds, fillvalue=0))),
        )

    def summary(self) -> list[str]:
        """The speed-up is marked with ~, since the plain speed behind it is a running estimate."""
        parts = [f"{self.tokens_per_second:.1f} tok/s"] if self.tokens_per_second else []
        if self.speedup is not None and self.acceptance is not None:
            parts += (f"~{self.speedup:.1f}× speed-up", f"{self.acceptance:.0%} accepted")
            parts.append(exactness(self.exact))
        elif self.tokens_per_second:
            parts.append("no guesses")
        parts.append(counted(self.tokens, "token"))
        if self.stop_reason in _ENDINGS:
            parts.append(_ENDINGS[self.stop_reason])
        return parts


def _add(first: Counts, second: Counts) -> Counts:
    return first[0] + second[0], first[1] + second[1]


def exactness(exact: bool) -> str:
    return "lossless" if exact else "equal up to rounding"
