"""Python's own time a token, with models that take no time and have 150,000 tokens."""

import itertools
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.common import Choices
from tests.support.scripted import Rig, Weightless
from tui.config.settings import Sampling
from tui.decoding.costs import CostCurve, DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.earlier_replies import EarlierRepliesDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.schema import SchemaDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.events import Round
from tui.prompt.prompt import Prompt

_VOCABULARY, _ROWS, _TOKENS = 150_000, 32, 600
_TARGET = {1: 1.0, 2: 1.2, 3: 1.5, 4: 1.6, 6: 2.3, 8: 2.9, 12: 4.0, 16: 5.1}
_DRAFT = {1: 0.1, 2: 0.15, 32: 0.9}


class _Instant(Weightless):
    """Random logits with a clear winner, taken from a text. `spent` is the time in here."""

    n_ctx, n_vocab, batch, adds_space_prefix = 32768, _VOCABULARY, 128, False

    def __init__(self, text: np.ndarray, costs: dict[int, float], clock: list[float]) -> None:
        self.spent = 0.0
        self._text, self._costs, self.costs, self.clock = text, CostCurve(costs), costs, clock
        self._noise = np.random.default_rng(0).normal(0, 2, (_ROWS, _VOCABULARY)).astype("f4")
        self.offset = 0

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> np.ndarray:
        started, end = time.perf_counter(), self.offset + start + len(tokens)
        self.clock[0] += self._costs(len(tokens))
        logits = self._noise[:outputs].copy()
        logits[np.arange(outputs), self._text[end - outputs + 1 : end + 1]] = 20
        self.spent += time.perf_counter() - started
        return logits

    def piece(self, token: int) -> bytes:
        return b"word "

    def ends_turn(self, token: int) -> bool:
        return False

    def is_control(self, token: int) -> bool:
        return False


def _milliseconds(context: int, temperature: float, drafts: bool) -> float:
    rng, clock = np.random.default_rng(1), [0.0]
    text = rng.zipf(1.3, context + 2 * _TOKENS) % _VOCABULARY
    target: Any = _Instant(text, _TARGET, clock)
    small: Any = _Instant(np.where(rng.random(len(text)) < 0.75, text, 7), _DRAFT, clock)
    drafter = ModelDrafter(small, _VOCABULARY, DrafterCosts(_DRAFT, lambda: 1, lambda: clock[0]))
    drafters = [
        SchemaDrafter(),
        LookupDrafter(),
        EarlierRepliesDrafter(),
        TokenRecyclingDrafter(),
        *([drafter] if drafts else []),
    ]
    rig = Rig(target, target)
    rig.use(drafters)
    sampling = Sampling(temperature=temperature, max_tokens=_TOKENS, seed=0)
    # The draft skips most of a long prompt, and its script has to skip with it.
    decode = small.decode

    def shifted(*arguments: Any) -> np.ndarray:
        small.offset = drafter.skipped
        return decode(*arguments)

    small.decode = shifted
    marks = []
    for event in rig.generate(Prompt("", text[:context].tolist()), sampling):
        if isinstance(event, Round):
            marks.append((event.stats.tokens, time.perf_counter() - target.spent - small.spent))
    (first, started), (last, ended) = marks[1], marks[-1]  # indexing the prompt is done by then
    return 1000 * (ended - started) / (last - first)


def overhead(choices: Choices) -> None:
    rows = []
    for drafts, temperature in itertools.product((False, True), (0.0, 0.8)):
        common.progress("overhead")
        runs = [[_milliseconds(n, temperature, drafts) for n in (1600, 16000)] for _ in range(5)]
        short, long = map(statistics.median, zip(*runs, strict=True))
        rows.append(
            ("draft and lookup" if drafts else "lookup", temperature, f"{short:.2f}", f"{long:.2f}")
        )
    head = ("Drafters", "temperature", "ms at 1,600 tokens", "ms at 16,000")
    common.table("Python's time a token", head, rows)
