"""The target's pick: the sampler's, unless a reasoning budget or a JSON schema overrules it."""

import numpy as np

from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler
from tui.prompt.output_parser import OutputParser


class TokenPicker:
    """A schema binds the answer alone. Before that the model may reason, but not end its turn."""

    def __init__(self, sampler: Sampler, text: OutputParser, reasoning_budget: int) -> None:
        self._sampler = sampler
        self._text = text
        self._budget = reasoning_budget
        self._due: list[int] = []
        self._first = True
        self._has_reasoned = False

    def pick(self, logits: Logits, history: list[int]) -> int:
        constraint = self._sampler.constraint
        self._has_reasoned |= self._text.reasoning
        if self._budget >= 0 and not self._due:
            self._due = self._text.closing_due(self._budget)
        if constraint and constraint.start is None and not self._due:
            self._due = self._before_the_answer(logits, history)
            constraint.start = None if self._due else len(history)
        self._first = False
        token = self._due.pop(0) if self._due else self._sampler.pick(logits, history)
        if constraint:
            constraint.push(token)
        return token

    def _before_the_answer(self, logits: Logits, history: list[int]) -> list[int]:
        """The next tokens, or none if the answer begins here."""
        text, token = self._text, self._sampler.pick(logits, history)
        if not text.reasoning:
            may_pause, self._has_reasoned = self._has_reasoned, False
            if may_pause and text.is_blank(token):
                return [token]
            return text.opening_with(token) if self._first else []
        for _ in logits:
            if not text.escapes_reasoning(token):
                break
            if closing := text.closing_due(0):
                return closing
            logits = logits.copy()
            logits[token] = -np.inf
            token = self._sampler.pick(logits, history)
        return [token]
