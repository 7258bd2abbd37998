"""Recording a reply's statistics, round by round."""

from collections.abc import Callable, Sequence

from tui.message.stats import Counts, Stats


class StatsRecorder:
    def __init__(self, prompt_tokens: int, clock: Callable[[], float]) -> None:
        self._prompt_evaluated = 0
        self._draft_seconds = self._target_seconds = self._plain_pass_seconds = 0.0
        self._prompt_tokens = prompt_tokens
        self._clock = clock
        self._started = clock()
        self._first_round: float | None = None
        self._last_round = 0.0
        self._timed_tokens = 0  # those after the first
        self._plain_seconds = 0.0  # what plain decoding would have taken for those
        self._by_position: list[Counts] = []
        self._by_source: dict[str, Counts] = {}

    def begin_prefill(self, tokens: int) -> None:
        """The time to the first token doesn't count the wait for a slot."""
        self._started, self._prompt_evaluated = self._clock(), tokens

    def record_pass(self, drafting: float, forward: float, plain_pass: float, pause: float) -> None:
        """`plain_pass` is what a pass with no draft would have taken.

        `pause` is the time of others' prompts, which would have held up plain decoding as long.
        """
        self._plain_seconds += pause
        self._draft_seconds += drafting
        self._target_seconds += forward
        self._plain_pass_seconds = plain_pass

    def record_round(self, sources: Sequence[str], accepted: int, picked: int) -> None:
        """`sources` has the drafter of each verified draft token. `picked` tokens were added."""
        self._last_round = self._clock()
        if self._first_round is None:
            self._first_round = self._last_round
            return
        self._timed_tokens += picked
        self._plain_seconds += picked * self._plain_pass_seconds
        self._by_position += [(0, 0)] * (len(sources) - len(self._by_position))
        for index, source in enumerate(sources):
            drafted, hits = self._by_position[index]
            self._by_position[index] = (drafted + 1, hits + (index < accepted))
            drafted, hits = self._by_source.get(source, (0, 0))
            self._by_source[source] = (drafted + 1, hits + (index < accepted))

    def read(self, tokens: int, exact: bool, stop_reason: str | None) -> Stats:
        first = self._first_round
        seconds = 0.0 if first is None else self._last_round - first
        drafted = sum(count for count, _ in self._by_position)
        spent = (self._draft_seconds, self._target_seconds)
        return Stats(
            tokens=tokens,
            drafted=drafted,
            accepted=sum(hits for _, hits in self._by_position),
            tokens_per_second=self._timed_tokens / seconds if seconds else 0.0,
            seconds_to_first_token=0.0 if first is None else first - self._started,
            speedup=self._plain_seconds / seconds if drafted and seconds else None,
            exact=exact,
            prompt_tokens=self._prompt_tokens,
            prompt_evaluated=self._prompt_evaluated,
            by_position=tuple(self._by_position),
            by_source=dict(self._by_source),
            stop_reason=stop_reason,
            seconds=(*spent, max(seconds - sum(spent), 0)) if seconds else (),
        )
