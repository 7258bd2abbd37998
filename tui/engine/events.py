"""What the engine tells whoever is listening."""

from dataclasses import dataclass, field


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
    # (checked, accepted), by place in the round and by drafter
    by_position: tuple[tuple[int, int], ...] = ()
    by_source: dict[str, tuple[int, int]] = field(default_factory=dict)
    stop_reason: str | None = None  # end, stop_string, max_tokens, context_full or cancelled

    @property
    def acceptance(self) -> float | None:
        return self.accepted / self.drafted if self.drafted else None


@dataclass(frozen=True, slots=True)
class Token:
    id: int | None  # None for text that was held back until the end
    text: str
    source: str
    rejected: str = ""  # the guesses that this token overruled


@dataclass(frozen=True)
class Reading:
    """Progress through the part of the prompt that wasn't cached."""

    done: int
    total: int


@dataclass(frozen=True)
class Round:
    """New tokens. The last round of a reply has a stop reason in its statistics."""

    tokens: tuple[Token, ...]
    stats: Stats
