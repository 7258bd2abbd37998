"""A reply's statistics in words, the same in the app and on the command line."""

from tui.engine.events import Stats

_ENDINGS = {
    "max_tokens": "token limit reached",
    "context_full": "context full",
    "cancelled": "stopped",
}


def exactness(exact: bool) -> str:
    return "exact" if exact else "equal up to rounding"


def summary(stats: Stats) -> list[str]:
    """The speed-up is marked with ~, since the plain speed behind it is a running estimate."""
    parts = [f"{stats.tokens_per_second:.1f} tok/s"] if stats.tokens_per_second else []
    if stats.speedup is not None and stats.acceptance is not None:
        parts += (f"~{stats.speedup:.1f}×", f"{stats.acceptance:.0%} accepted")
        parts.append(exactness(stats.exact))
    elif stats.tokens_per_second:
        parts.append("no guesses")
    parts.append(f"{stats.tokens} token{'s' * (stats.tokens != 1)}")
    if stats.stop_reason in _ENDINGS:
        parts.append(_ENDINGS[stats.stop_reason])
    return parts
