"""The target's log probabilities, before any bias, penalty, filter or grammar."""

from typing import NamedTuple

import numpy as np

from tui.decoding.model import Logits
from tui.prompt.vocab import Vocab

_FLOOR = -9999.0  # stands for an impossible token, since JSON has no infinity


class Logprob(NamedTuple):
    piece: bytes
    value: float


class TokenLogprobs(NamedTuple):
    chosen: Logprob
    top: tuple[Logprob, ...]  # the likeliest first


class LogprobReader(NamedTuple):
    vocab: Vocab
    alternatives: int

    def read(self, logits: Logits, token: int) -> TokenLogprobs:
        best = float(logits.max())
        log_total = best + float(np.log(np.exp(logits - best).sum(dtype=np.float64)))
        count = min(self.alternatives, len(logits))
        top = np.argpartition(-logits, count - 1)[:count].tolist() if count else []

        def of(each: int) -> Logprob:
            return Logprob(self.vocab.piece(each), max(float(logits[each]) - log_total, _FLOOR))

        return TokenLogprobs(of(token), tuple(map(of, sorted(top, key=lambda t: (-logits[t], t)))))
