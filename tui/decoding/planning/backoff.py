"""Whether a drafter that costs time is still worth it."""

from tui.decoding.planning.acceptance import AcceptanceModel

_LOSING_STREAK = 12  # small steps would take hundreds of tokens to give up on it
_POOR = -0.7
_RETRIAL_SHARE = 0.006  # of the time, spent on seeing whether a poor one has got better
_RETRIAL_GUESSES, _RETRIAL_MISSES = 10, 3
_RESTING_ROUNDS = 6


class DrafterBackoff:
    """A drafter that is never asked can't show that the text has turned its way.

    So a poor one gets a retrial now and then: one guess a round, whatever that seems worth.
    """

    def __init__(self) -> None:
        self._idle_rounds = 0
        self._saved = 0.0  # seconds, towards a retrial
        self._misses = 0
        self._retrial: list[bool] | None = None

    @property
    def draft_paused(self) -> bool:
        return self._idle_rounds >= _RESTING_ROUNDS

    def begin(self) -> None:
        self._idle_rounds, self._retrial = 0, None

    def on_retrial(self, standing: float, guess_seconds: float, reading_seconds: float) -> bool:
        least = _RETRIAL_MISSES * guess_seconds + reading_seconds
        if self._retrial is None and standing < _POOR and self._saved >= least:
            self._saved, self._retrial = self._saved - reading_seconds, []
        if self._retrial is not None:
            self._saved -= guess_seconds
        return self._retrial is not None

    def learn(
        self, odds: AcceptanceModel, source: str, outcomes: list[bool], seconds: float
    ) -> None:
        """`outcomes` are those of a round's answers."""
        if (retrial := self._retrial) is not None:
            retrial += outcomes
            if len(retrial) >= (_RETRIAL_GUESSES if any(retrial) else _RETRIAL_MISSES):
                odds.reassess(source, retrial)
                self._retrial = None
            return
        self._idle_rounds = 0 if outcomes else self._idle_rounds + 1
        self._saved = min(self._saved, 0) if outcomes else self._saved + _RETRIAL_SHARE * seconds
        for hit in outcomes:
            self._misses = 0 if hit else self._misses + 1
            if self._misses and self._misses % _LOSING_STREAK == 0:
                odds.reassess(source, [False] * _LOSING_STREAK)
