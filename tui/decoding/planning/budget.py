"""The time that speculation has really saved in this reply, as the estimates may be wrong."""

# Times are in plain passes, and tuned with `python -m benchmarks.replay`.
_INITIAL_CREDIT, _MAX_CREDIT = 2.0, 5.0
_CREDIT_PER_ROUND = 0.008  # so that an early loss doesn't hold drafting back for good
_MARGIN, _MARGIN_PER_LOST_PASS = 0.02, 0.15
_INITIAL_PREFILL, _MAX_PREFILL = 2.0, 16.0
_PREFILL_PER_REMAINING_TOKEN = 0.1


class SpeculationBudget:
    def __init__(self) -> None:
        self._saved = 0.0
        self._credit = _INITIAL_CREDIT

    def record(self, saved: float) -> None:
        """`saved` is the tokens that a round added, less its time in plain passes."""
        self._saved += saved
        self._credit = min(self._credit + saved + _CREDIT_PER_ROUND, _MAX_CREDIT)

    @property
    def margin(self) -> float:
        """The tokens that a draft must be expected to gain. It rises once time has been lost."""
        return _MARGIN + _MARGIN_PER_LOST_PASS * max(-self._credit, 0)

    def prefill_allowance(self, remaining: int) -> float:
        """How long the neural drafter's prefill may take, with `remaining` tokens left at most.

        The reply may end at any time, so most of the allowance is time that has been saved.
        """
        earned = _INITIAL_PREFILL + self._saved if self._credit > 0 else 0.0
        return max(min(earned, _PREFILL_PER_REMAINING_TOKEN * remaining, _MAX_PREFILL), 0.0)
