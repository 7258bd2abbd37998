"""Counting a reply as it is written."""

from collections.abc import Callable, Sequence

from tui.message.stats import Stats


class StatsRecorder:
    def __init__(self, prompt_tokens: int, clock: Callable[[], float]) -> None:
        self.prompt_evaluated = 0
        self.tokens = 0
        self.guessing_seconds = self.checking_seconds = 0.0
        self._prompt_tokens = prompt_tokens
        self._clock = clock
        self._started = clock()
        self._first: float | None = None
        self._last = 0.0
        self._timed = 0
        self._plain_seconds = 0.0
        self._by_position: list[tuple[int, int]] = []
        self._by_source: dict[str, tuple[int, int]] = {}

    def round(self, sources: Sequence[str], accepted: int, picks: int, plain: float) -> None:
        """`sources` are those of the checked guesses. `plain` is what one pick costs unaided."""
        self._last = self._clock()
        if self._first is None:
            self._first = self._last
            return
        self._timed += picks
        self._plain_seconds += picks * plain
        self._by_position += [(0, 0)] * (len(sources) - len(self._by_position))
        for index, source in enumerate(sources):
            checked, hits = self._by_position[index]
            self._by_position[index] = (checked + 1, hits + (index < accepted))
            checked, hits = self._by_source.get(source, (0, 0))
            self._by_source[source] = (checked + 1, hits + (index < accepted))

    def stats(self, exact: bool, stop_reason: str | None) -> Stats:
        seconds = self._last - self._first if self._first is not None else 0.0
        drafted = sum(checked for checked, _ in self._by_position)
        spent = (self.guessing_seconds, self.checking_seconds)
        return Stats(
            tokens=self.tokens,
            drafted=drafted,
            accepted=sum(hits for _, hits in self._by_position),
            tokens_per_second=self._timed / seconds if seconds else 0.0,
            seconds_to_first_token=0.0 if self._first is None else self._first - self._started,
            speedup=self._plain_seconds / seconds if drafted and seconds else None,
            exact=exact,
            prompt_tokens=self._prompt_tokens,
            prompt_evaluated=self.prompt_evaluated,
            by_position=tuple(self._by_position),
            by_source=dict(self._by_source),
            stop_reason=stop_reason,
            seconds=(*spent, max(seconds - sum(spent), 0)) if seconds else (),
        )
