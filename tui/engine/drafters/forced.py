"""Guessing what a JSON schema leaves no choice about."""

from collections.abc import Sequence

from tui.engine.constraint import Constraint
from tui.engine.drafters.protocol import SCHEMA, Drafter, Proposal
from tui.engine.hidden import HiddenStates
from tui.engine.sampling import Sampler

_CERTAIN = 7.0  # in log-odds


class Forced(Drafter):
    source = SCHEMA

    def __init__(self) -> None:
        self._constraint: Constraint | None = None

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._constraint = sampler.constraint

    def commit(self, tokens: list[int]) -> None:
        pass

    def propose(self, tokens: list[int], ahead: Sequence[int] = ()) -> Proposal | None:
        token = self._constraint.forced_after(tokens) if self._constraint else None
        return None if token is None else Proposal(token, SCHEMA, "forced", _CERTAIN)
