"""What guessing has really gained in this reply, since the odds and the costs may both be wrong."""

# All in plain passes, and tuned with `python -m benchmarks.replay`.
_OPENING_CREDIT, _MOST_CREDIT = 2.0, 5.0
_INTEREST = 0.008  # granted in each round, so that a debt is forgiven in time
_MARGIN, _DEBT_MARGIN = 0.02, 0.15
_FIRST_READING, _MOST_READING = 1.5, 16.0
_READING_GAIN = 0.1  # for each token that is left to write


class SpeculationBudget:
    def __init__(self) -> None:
        self._saved = 0.0
        self._credit = _OPENING_CREDIT

    def enter(self, saved: float) -> None:
        """A round's tokens, less its time."""
        self._saved += saved
        self._credit = min(self._credit + saved + _INTEREST, _MOST_CREDIT)

    @property
    def margin(self) -> float:
        """The tokens that guessing must be expected to gain. Debt makes the planner choosy."""
        return _MARGIN + _DEBT_MARGIN * max(-self._credit, 0)

    def allowance(self, room: int) -> float:
        """How long a drafter may read. A reply's length can't be known, so it has to earn that."""
        earned = _FIRST_READING + self._saved if self._credit > 0 else 0.0
        return max(min(earned, _READING_GAIN * room, _MOST_READING), 0.0)
