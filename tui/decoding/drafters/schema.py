"""Drafts the tokens that a JSON schema or a tool call's grammar forces, or makes very likely."""

from collections.abc import Sequence

from tui.decoding.constraint import Constraint
from tui.decoding.drafters.protocol import SCHEMA, Drafter, Proposal
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

_PRIOR_FORCED, _PRIOR_LIKELY, _PRIOR_REPEATED_VALUE = 7.0, 3.5, -1.5  # in log-odds


class SchemaDrafter(Drafter):
    source = SCHEMA

    def __init__(self) -> None:
        self._constraint: Constraint | None = None

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._constraint = sampler.constraint

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        if self._constraint is None:
            return []
        if (token := self._constraint.forced_after(tokens)) is not None:
            return [Proposal(token, SCHEMA, "forced", _PRIOR_FORCED)]
        token = self._constraint.likely_after(tokens)
        return [] if token is None else [Proposal(token, SCHEMA, "usual", _PRIOR_LIKELY)]

    def review(self, tokens: list[int], proposal: Proposal) -> Proposal | None:
        if self._constraint is None or proposal.source == SCHEMA:
            return proposal
        if not self._constraint.allows(tokens, proposal.token):
            return None
        # Records repeat their keys, so a long lookup match says little about the next value.
        if proposal.echo and self._constraint.at_value_start(tokens):
            return proposal._replace(
                kind="same value", prior=min(proposal.prior, _PRIOR_REPEATED_VALUE)
            )
        return proposal
