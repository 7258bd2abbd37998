"""Pausing a neural drafter that does badly, and retrying it."""

from tui.decoding.planning.acceptance import AcceptanceModel

# After this many misses in a row its quality is estimated afresh. Online updates alone would take
# hundreds of tokens to give up on it.
_MISS_STREAK = 12
_POOR_QUALITY = -0.7  # in log-odds
_RETRY_SHARE = 0.006  # of the decoding time, which retries may use
_RETRY_PROPOSALS = 10  # a retry ends after this many proposals
_RETRY_MISSES = 3  # or after this many, if all of them missed or only its speed is in doubt
_IDLE_ROUNDS = 6  # without being run, after which it counts as paused
_REST_ROUNDS = 4  # while no draft gains a token, a paused drafter is weighed once in this many


class DrafterBackoff:
    """Retries a paused drafter now and then, in case its acceptance or its speed has recovered.

    During a retry the drafter runs once in every round, whatever the expected gain.
    """

    def __init__(self) -> None:
        self._idle_rounds = 0
        self._plain_rounds = 0  # in a row, in which it was idle and no draft token was accepted
        self._retry_seconds = 0.0  # set aside for the next retry
        self._misses = 0
        self._retry: list[bool] | None = None  # the outcomes of the retry in progress
        self._is_retry_of_quality = False  # or else it only times the drafter again
        self._was_timed_again = False  # in this reply

    @property
    def paused(self) -> bool:
        return self._idle_rounds >= _IDLE_ROUNDS

    @property
    def rests(self) -> bool:
        """Whether to leave it out of this round. Even following the text costs a small target."""
        rounds = self._plain_rounds
        return self._retry is None and rounds >= _IDLE_ROUNDS and rounds % _REST_ROUNDS > 0

    def reset(self) -> None:
        """For a new reply, or another drafter."""
        self._idle_rounds, self._plain_rounds, self._retry = 0, 0, None
        self._was_timed_again = False

    def count_round(self, is_plain: bool) -> None:
        self._plain_rounds = self._plain_rounds + 1 if is_plain else 0

    def should_retry(self, quality: float, call_seconds: float, prefill_seconds: float) -> bool:
        """For a round that it may take part in. A retry starts once its time has been set aside."""
        needed = _RETRY_MISSES * call_seconds + prefill_seconds
        is_poor = quality < _POOR_QUALITY
        is_untimed = self._plain_rounds >= _IDLE_ROUNDS and not self._was_timed_again
        if self._retry is None and (is_poor or is_untimed) and self._retry_seconds >= needed:
            self._retry_seconds, self._retry = self._retry_seconds - prefill_seconds, []
            self._is_retry_of_quality, self._was_timed_again = is_poor, True
        if self._retry is not None:
            self._retry_seconds -= call_seconds
        return self._retry is not None

    def learn(
        self, acceptance: AcceptanceModel, source: str, outcomes: list[bool], seconds: float
    ) -> None:
        """`outcomes` says which of the drafter's proposals were right, in a round of `seconds`."""
        if (retry := self._retry) is not None:
            retry += outcomes
            is_poor = self._is_retry_of_quality
            if len(retry) >= (_RETRY_PROPOSALS if is_poor and any(retry) else _RETRY_MISSES):
                if is_poor:
                    acceptance.reassess(source, retry)
                self._retry = None
        elif not outcomes:
            self._idle_rounds += 1
            self._retry_seconds += _RETRY_SHARE * seconds
        else:
            self._idle_rounds, self._retry_seconds = 0, min(self._retry_seconds, 0)
            for hit in outcomes:
                self._misses = 0 if hit else self._misses + 1
                if self._misses and self._misses % _MISS_STREAK == 0:
                    acceptance.reassess(source, [False] * _MISS_STREAK)
