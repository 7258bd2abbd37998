"""The target's next token: the sampler's, unless a reasoning budget or a JSON schema forces one."""

import numpy as np

from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler
from tui.prompt.output_parser import OutputParser


class TokenPicker:
    """A schema constrains only the answer. The model may reason first, but not end its turn."""

    def __init__(self, sampler: Sampler, parser: OutputParser, reasoning_budget: int) -> None:
        self._sampler = sampler
        self._parser = parser
        self._budget = reasoning_budget
        self._forced: list[int] = []  # the next tokens, whatever the logits say
        self._is_first = True
        self._just_reasoned = False

    @property
    def is_complete(self) -> bool:
        """Whether a schema is satisfied and allows no further token."""
        return self._sampler.constraint is not None and self._sampler.constraint.complete

    def pick(self, logits: Logits, history: list[int]) -> int:
        constraint = self._sampler.constraint
        self._just_reasoned |= self._parser.in_reasoning
        if self._budget >= 0 and not self._forced:
            self._forced = self._parser.closing_tokens(self._budget)
        if constraint and constraint.start is None and not self._forced:
            self._forced = self._tokens_before_answer(logits, history)
            constraint.start = None if self._forced else len(history)
        self._is_first = False
        token = self._forced.pop(0) if self._forced else self._sampler.pick(logits, history)
        if constraint:
            constraint.push(token)
        return token

    def _tokens_before_answer(self, logits: Logits, history: list[int]) -> list[int]:
        """Under a schema: the next tokens, or none if the answer begins here."""
        parser, token = self._parser, self._sampler.pick(logits, history)
        if not parser.in_reasoning:
            may_be_blank, self._just_reasoned = self._just_reasoned, False
            if may_be_blank and parser.is_blank(token):  # one blank token may follow the reasoning
                return [token]
            return parser.opening_tokens(token) if self._is_first else []
        for _ in logits:
            if not parser.leaves_reasoning_early(token):
                break
            if closing := parser.closing_tokens(0):
                return closing
            logits = logits.copy()
            logits[token] = -np.inf
            token = self._sampler.pick(logits, history)
        return [token]
