"""The target's next token: the sampler's, unless a reasoning budget or a grammar forces one."""

import numpy as np

from tui.decoding.constraint import CallRules, Constraint
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler
from tui.prompt.output_parser import OutputParser


class TokenPicker:
    """A grammar constrains only the answer. The model may reason first, but not end its turn."""

    def __init__(self, sampler: Sampler, parser: OutputParser, reasoning_budget: int) -> None:
        self._sampler = sampler
        self._parser = parser
        self._budget = reasoning_budget
        self._forced: list[int] = []  # the next tokens, whatever the logits say
        self._is_first = True
        self._just_reasoned = False

    @property
    def constraint(self) -> Constraint | None:
        return self._sampler.constraint

    @property
    def is_complete(self) -> bool:
        """Whether the grammar is satisfied and allows nothing more."""
        constraint, calls = self.constraint, self._parser.calls
        if constraint and constraint.calls and calls and calls.blocks:
            return not constraint.calls.parallel
        return constraint is not None and constraint.complete

    def pick(self, logits: Logits, history: list[int]) -> int:
        constraint, parser = self.constraint, self._parser
        is_free = constraint is None or constraint.start is None
        self._just_reasoned |= parser.in_reasoning
        if self._budget >= 0 and is_free and not self._forced:
            self._forced = parser.closing_tokens(self._budget)
        if (
            constraint
            and constraint.holds_answer
            and is_free
            and not (self._forced or parser.in_call)
        ):
            self._forced = self._tokens_before_answer(logits, history, constraint.calls)
            if not self._forced:
                constraint.begin(len(history))
                if parser.calls:
                    parser.calls.expect_call()
        if constraint and constraint.start is not None and not self._forced:
            wanted = int(logits.argmax())
            self._forced = constraint.respell(wanted, parser.marker(wanted), parser.json_so_far)
        self._is_first = False
        token = self._forced.pop(0) if self._forced else self._sampler.pick(logits, history)
        if constraint:
            constraint.push(token)
        return token

    def follow_calls(self, length: int) -> None:
        """After each token: hold a call that has opened, and release one that has ended."""
        constraint, calls = self.constraint, self._parser.calls
        if constraint is None or calls is None:
            return
        if constraint.start is None and calls.in_call:
            self._forced = []
            constraint.begin(length, calls.open_block())
        elif not (constraint.holds_answer or calls.in_call or calls.in_marker):
            constraint.release()

    def _tokens_before_answer(
        self, logits: Logits, history: list[int], calls: CallRules | None
    ) -> list[int]:
        """The next tokens, or none if the answer begins here."""
        parser, token = self._parser, self._sampler.pick(logits, history)
        must_call = calls is not None and calls.required
        if not parser.in_reasoning:
            may_be_blank, self._just_reasoned = self._just_reasoned, False
            if may_be_blank and parser.is_blank(token):  # one blank token may follow the reasoning
                return [token]
            return parser.opening_tokens(token, not must_call) if self._is_first else []
        if calls and must_call and token == calls.patterns.syntax.message_end_token:
            return []
        for _ in logits:
            if not parser.leaves_reasoning_early(token):
                break
            if closing := parser.closing_tokens(0):
                return closing
            logits = logits.copy()
            logits[token] = -np.inf
            token = self._sampler.pick(logits, history)
        return [token]
