"""Guessing what a JSON schema leaves little or no choice about."""

from collections.abc import Sequence

from tui.decoding.constraint import Constraint
from tui.decoding.drafters.protocol import SCHEMA, Drafter, Proposal
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

_CERTAIN, _USUAL, _SAME_VALUE = 7.0, 3.5, -1.5  # in log-odds


class SchemaDrafter(Drafter):
    source = SCHEMA

    def __init__(self) -> None:
        self._constraint: Constraint | None = None

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._constraint = sampler.constraint

    def commit(self, tokens: list[int]) -> None:
        pass

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        if self._constraint is None:
            return []
        if (token := self._constraint.forced_after(tokens)) is not None:
            return [Proposal(token, SCHEMA, "forced", _CERTAIN)]
        token = self._constraint.likely_after(tokens)
        return [] if token is None else [Proposal(token, SCHEMA, "usual", _USUAL)]

    def review(self, tokens: list[int], proposal: Proposal) -> Proposal | None:
        if self._constraint is None or proposal.source == SCHEMA:
            return proposal
        if not self._constraint.allows(tokens, proposal.token):
            return None
        # Records repeat their keys. However long that makes a match, it says little of the value.
        if proposal.echo and self._constraint.at_value_start(tokens):
            return proposal._replace(kind="same value", prior=min(proposal.prior, _SAME_VALUE))
        return proposal
