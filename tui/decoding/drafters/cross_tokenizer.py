"""Drafting with a small model that has another tokenizer than the target.

The draft model gets the chat in its own template and tokens. Its likeliest continuations are
turned into text, and each text into the target token that it would start with. Three things keep
that accurate where the two tokenizers cut text differently:

- Token healing. The text may end inside what the draft model would write as one token, so the
  tokens that extend its last few are candidates too.
- A continuation that would have merged with the target's last token is ruled out, since the target
  would then have written the longer token.
- A candidate that may be only the start of a target token, such as one digit, is extended by
  another pass. The next position usually needs that pass anyway.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

import numpy as np

from tui.config.settings import Sampling
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.protocol import (
    DRAFT,
    DraftCost,
    Drafter,
    DraftPass,
    Proposal,
    neural_proposal,
)
from tui.decoding.drafters.rejected_logits import RejectedLogits
from tui.decoding.drafters.retokenizer import MAX_TAIL_TOKENS, TAIL_TOKENS, PieceTable, Retokenizer
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, Model
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt

_MAX_CANDIDATES, _MIN_SHARE = 6, 0.05  # of one pass: how many, and how likely beside the best
_MAX_EXTENSIONS = 5  # further passes for one proposal
_EXTEND_WORDS_FROM = 0.8  # a less likely word usually ends the draft, which would waste the pass
_MAX_HEALED = 3  # of the draft model's last tokens
_READY_COST = 0.5  # of a pass: the share of proposals that are extended
# The mean of passes for a proposal follows the recent ones. It also decays in every round, so that
# a drafter that was too dear for one kind of text is tried again.
_PROPOSAL_WEIGHT, _ROUND_DECAY = 0.15, 0.98
_CACHED_PASSES, _KEY_TOKENS = 24, 12
_END = b"\xff"  # stands for the end of the turn, as no text holds this byte

Probabilities = np.ndarray
Tokens = tuple[int, ...]


class _Candidate(NamedTuple):
    """A way for the text to go on."""

    text: bytes
    tail: tuple[int, ...]  # the draft model's tokens after the fixed ones, up to the text's end
    probability: float
    extended: bool = False


class CrossTokenizerDrafter(Drafter):
    source = DRAFT
    neural = reads_ahead = True
    call_seconds = 0.0012

    def __init__(
        self,
        model: Model,
        draft_table: PieceTable,
        target_table: PieceTable,
        draft_prompt: Callable[[Prompt], Future[list[int]]],
        costs: DrafterCosts,
    ) -> None:
        """`draft_prompt` has another thread build the draft model's own prompt."""
        self._model = ModelDrafter(model, model.n_vocab, costs, unstable_tail=MAX_TAIL_TOKENS)
        self._draft, self._target = draft_table, target_table
        self._draft_prompt = draft_prompt
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._prompt = Prompt("", [])
        self._own_prompt: Future[list[int]] = Future()
        self._text = Retokenizer(draft_table, [])
        self._rejected = RejectedLogits()
        self._committed = 0  # in the target's tokens
        # The probabilities after recent texts, by the text's length and its last tokens.
        self._passes: OrderedDict[Tokens, Probabilities] = OrderedDict()
        self._passes_per_proposal = 1.0

    def prepare(self, prompt: Prompt, seconds: float | None = 0) -> bool:
        if prompt is not self._prompt:
            self._prompt, self._own_prompt = prompt, self._draft_prompt(prompt)
        return bool(wait([self._own_prompt], seconds).done)

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler = sampler
        self._rejected.begin(tokens, sampler)
        self._passes.clear()
        self._passes_per_proposal = 1.0
        self._text = Retokenizer(self._draft, self._own_prompt.result() or [0])
        self._text.append(self._target.text(tokens[len(self._prompt.tokens) :]))
        self._committed = len(tokens)
        self._model.begin(self._committed_tokens(), sampler, hidden)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        self._rejected.observe(verified, logits)

    def commit(self, tokens: list[int]) -> None:
        self._rejected.commit(tokens)
        self._text.append(self._target.text(tokens[self._committed :]))
        self._committed = len(tokens)
        self._passes_per_proposal *= _ROUND_DECAY
        self._model.commit(self._committed_tokens())

    def _committed_tokens(self) -> list[int]:
        """A recurrent draft model can't roll back past these, so it gets only the fixed ones."""
        return [*self._text.fixed, *(self._text.tail() if self._model.rewinds_freely else ())]

    def _tail(self, tokens: Sequence[int], more: Sequence[int] = ()) -> Tokens:
        """The draft model's tokens after the fixed ones, for these tokens of the target's."""
        return self._text.tail(self._target.text([*tokens[self._committed :], *more]))

    def prefill_seconds(self, allowance: float | None) -> float:
        return self._model.prefill_seconds(allowance)

    def prefill(self, allowance: float, seconds: float) -> bool:
        return self._model.prefill(allowance, seconds)

    def cost(self, tokens: list[int]) -> DraftCost:
        """If an extension has made this position's pass already, the next extension is the cost.

        Where the draft model spells out what is one token to the target, as a small English
        vocabulary does with Chinese, a proposal takes several passes.
        """
        tail, passes = self._tail(tokens), max(self._passes_per_proposal, 1.0)
        cost = self._model.cost([*self._text.fixed, *tail])
        first = _READY_COST * cost.next if self._key(tail) in self._passes else cost.now
        return DraftCost(
            first + (passes - 1) * cost.next, passes * cost.next, passes * cost.per_lookahead
        )

    def next_pass(self, tokens: list[int], lookahead: Sequence[int]) -> DraftPass | None:
        """None where healing needs an earlier position first, which would undo the pass."""
        tail, expected = self._tail(tokens), self._tail(tokens, lookahead)
        if self._key(tail) in self._passes or self._key(tail[:-1]) not in self._passes:
            return None
        more = expected[len(tail) :] if expected[: len(tail)] == tail else ()
        return self._model.next_pass([*self._text.fixed, *tail], more)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        before = self._model.passes_run
        proposals = self._propose(tokens, lookahead)
        passes = self._model.passes_run - before
        self._passes_per_proposal += _PROPOSAL_WEIGHT * (passes - self._passes_per_proposal)
        return proposals

    def _propose(self, tokens: list[int], lookahead: Sequence[int]) -> list[Proposal]:
        fixed, tail = self._text.fixed, self._tail(tokens)
        expected = self._tail(tokens, lookahead)
        if expected[: len(tail)] != tail:
            expected = tail
        if not self._model.rewinds_freely and len(tokens) == self._committed:
            self._model.next_logits(fixed)  # so that its rollback point moves there
        context = self._context(tokens)
        candidates, unhealed = self._healed(tail, expected)
        if unhealed > _MIN_SHARE:
            candidates += self._continuations(_Candidate(b"", tail, unhealed), expected)
        for extensions in range(_MAX_EXTENSIONS + 1):
            chosen = self._choose(candidates, tokens, context)
            if chosen is None:
                return []
            token, confidence, best = chosen
            if extensions == _MAX_EXTENSIONS or not self._needs_extension(best, confidence):
                break
            candidates.remove(best)
            longer = self._continuations(best, expected)
            # The rest of the probability, which no candidate has, is taken to end the token here.
            rest = best.probability - sum(candidate.probability for candidate in longer)
            candidates += [*longer, best._replace(probability=rest, extended=True)]
        return [neural_proposal(token, confidence, partial=bool(self._model.skipped))]

    def _healed(self, tail: Tokens, expected: Tokens) -> tuple[list[_Candidate], float]:
        """Candidates in which one longer token replaces the last few, and the chance of none."""
        candidates, unhealed = [], 1.0
        for start in range(max(len(tail) - _MAX_HEALED, 0), len(tail)):
            replaced = self._draft.text(tail[start:])
            longer = self._draft.extensions(replaced) if replaced else np.array([], np.intp)
            if not len(longer) or (known := self._probabilities(tail[:start], expected)) is None:
                continue
            if not (total := float(known[longer].sum() + known[tail[start]])) > 0:
                continue
            for token in longer[_likeliest(known[longer])].tolist():
                if (probability := unhealed * float(known[token]) / total) > _MIN_SHARE:
                    text = self._draft.pieces[token][len(replaced) :]
                    candidates.append(_Candidate(text, (*tail[:start], token), probability))
            unhealed *= float(known[tail[start]]) / total
            if unhealed <= _MIN_SHARE:
                break
        return candidates, unhealed

    def _continuations(self, start: _Candidate, expected: Tokens) -> list[_Candidate]:
        """`start` with each of the draft model's likeliest next tokens."""
        if (known := self._probabilities(start.tail, expected)) is None:
            return []
        pieces, ends_turn = self._draft.pieces, self._draft.vocab.ends_turn
        return [
            _Candidate(
                start.text + (_END if ends_turn(token) else pieces[token]),
                (*start.tail, token),
                start.probability * float(known[token]),
            )
            for token in _likeliest(known).tolist()
        ]

    def _probabilities(self, tail: Tokens, expected: Tokens) -> Probabilities | None:
        """The draft model's distribution after this tail. None if its context is full.

        If the tail is the start of the `expected` one, the pass covers the rest of that too.
        """
        if (key := self._key(tail)) not in self._passes:
            lookahead = expected[len(tail) :] if expected[: len(tail)] == tail else ()
            if (logits := self._model.next_logits([*self._text.fixed, *tail], lookahead)) is None:
                return None
            self._passes[key] = _softmax(logits[: len(self._draft.pieces)])
            if len(self._passes) > _CACHED_PASSES:
                self._passes.popitem(last=False)
        return self._passes[key]

    def _key(self, tail: Tokens) -> Tokens:
        """It stays the same when tokens move from the tail to the fixed ones."""
        fixed = self._text.fixed
        return (len(fixed) + len(tail), *(*fixed[-_KEY_TOKENS:], *tail)[-_KEY_TOKENS:])

    def _choose(
        self, candidates: list[_Candidate], tokens: list[int], context: Tokens
    ) -> tuple[int, float, _Candidate] | None:
        """The sampler's target token, its confidence, and the likeliest candidate behind it."""
        by_token: dict[int, list[_Candidate]] = defaultdict(list)
        possible = 1.0
        for candidate in candidates:
            if (token := self._first_token(candidate, context)) is None:
                possible -= candidate.probability
            elif candidate.probability > 0:
                by_token[token].append(candidate)
        totals = {token: sum(c.probability for c in some) for token, some in by_token.items()}
        uncovered = max(possible - sum(totals.values()), 0.0)
        ids = np.array(list(totals), np.intp)
        weights = np.array(list(totals.values())) * np.exp(self._rejected.bias(tokens, totals))
        drafted = self._sampler.draft_among(ids, np.log(weights).astype(np.float32), tokens)
        if drafted is None:
            return None
        token, confidence = drafted
        coverage = weights.sum() / (weights.sum() + uncovered)
        return token, confidence * coverage, max(by_token[token], key=lambda c: c.probability)

    def _context(self, tokens: list[int]) -> Tokens:
        """The reply's last few tokens, as far back as the tokenizer would cut their text alike."""
        recent = tuple(tokens[max(len(self._prompt.tokens), len(tokens) - TAIL_TOKENS) :])
        while recent and self._target.encode(self._target.text(recent)) != recent:
            recent = recent[1:]
        return recent

    def _first_token(self, candidate: _Candidate, context: Tokens) -> int | None:
        """The target token that a candidate starts with. None if it would merge with `context`."""
        target = self._target
        if candidate.text == _END:
            return target.vocab.eos
        text = candidate.text.removesuffix(_END)
        tokens = target.encode(target.text(context) + text)
        if tokens[: len(context)] == context:
            return next(iter(tokens[len(context) :]), None)
        if text.isspace() and not candidate.extended:  # what follows may split it off again
            return next(iter(target.encode(text)), None)
        return None

    def _needs_extension(self, candidate: _Candidate, confidence: float) -> bool:
        """Whether the draft model's next token could still change the target token."""
        text = candidate.text
        if candidate.extended or text.endswith(_END):
            return False
        if text.isspace():  # how white space is cut depends on what follows it
            return True
        if not len(self._target.extensions(text)):
            return False
        return confidence >= _EXTEND_WORDS_FROM or not text[-1:].isalpha()


def _softmax(logits: Logits) -> Probabilities:
    weights = logits - logits.max()
    np.exp(weights, out=weights)
    weights /= weights.sum()
    return np.asarray(weights)


def _likeliest(probabilities: Probabilities) -> np.ndarray:
    """The indices of the few that are likely enough to be candidates."""
    indices = np.flatnonzero(probabilities > _MIN_SHARE * probabilities.max())
    return indices[np.argsort(-probabilities[indices], kind="stable")[:_MAX_CANDIDATES]]
