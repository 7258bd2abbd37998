"""Models without weights, behind the engine's own protocol, on a clock of their own."""

import dataclasses
import functools
import zlib

import numpy as np

from tests.support.machines import Steady
from tui.config.settings import Sampling
from tui.decoding.costs import CostCurve, DrafterCosts
from tui.decoding.decoder import Decoder
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.events import Round
from tui.decoding.kv_cache import KVCache
from tui.decoding.planning.draft_value import SnapshotCost
from tui.decoding.planning.planner import DraftSetup
from tui.message import parts
from tui.prompt.prompt import Prompt

END = 0
CPU = {1: 1.0, 2: 1.2, 3: 1.6, 4: 1.6, 6: 2.3, 8: 2.9, 16: 5.1}
SMALL = {1: 0.1, 2: 0.11, 4: 0.13, 32: 0.6}


class Vocab:
    """Token 0 ends the turn. The others are the given pieces, or else letters."""

    bos, eos, wants_bos, specials = None, END, False, {}
    adds_space_prefix = False

    def __init__(self, pieces=()):
        self._pieces = pieces

    def piece(self, token):
        return self._pieces[token] if self._pieces else bytes([96 + token % 27])

    def ends_turn(self, token):
        return token == END

    def is_control(self, token):
        return False


def babbler(seed, size=12, memory=2, error=0.0):
    """Logits that follow from the last few tokens. `error` is how often they are wrong."""

    def script(tokens):
        wrong = error > 0 and zlib.crc32(repr(tokens).encode()) % 1000 < 1000 * error
        return _random_logits(size, seed + wrong, *tokens[-memory:]).copy()

    return script


@functools.lru_cache(maxsize=10_000)
def _random_logits(size, *seed):
    row = 2 * np.random.default_rng(seed).normal(size=size)
    row[END] = -50
    return row


def reciter(text, size=64):
    """Writes `text`, prompt included, and then ends its turn."""
    return lambda tokens: 50.0 * (np.arange(size) == [*text, END][min(len(tokens), len(text))])


class Model:
    """It fails the test when it is used as a real cache can't be."""

    batch, sliding_window, swa_ring, batch_invariant = 32, 0, False, True

    def __init__(self, script, n_ctx=512, rewindable=True, costs=CPU, clock=None, rollback=0):
        self.script, self.n_ctx, self.rewindable = script, n_ctx, rewindable
        self.n_vocab, self.rollback_depth = len(script([1])), rollback
        self.costs, self.timing, self.clock = costs, Steady(costs), clock or [0.0]
        self.held, self.passes, self.snapshots = [], [], 0
        self._undoable = 0

    def decode(self, tokens, start, outputs):
        assert start == len(self.held) and 0 < len(tokens) <= self.batch
        assert start + len(tokens) <= self.n_ctx and max(tokens) < self.n_vocab
        self.held = self.held + list(tokens)
        self.passes.append(len(tokens))
        self._undoable = len(tokens) - 1 if len(tokens) <= self.rollback_depth + 1 else 0
        self.clock[0] += self.timing(tokens, self.clock[0])
        ends = range(len(self.held) - outputs + 1, len(self.held) + 1)
        return np.array([self.script(self.held[:end]) for end in ends], np.float32)

    def hidden(self):
        return np.empty((0, 0), np.float32)

    def truncate(self, length):
        assert self.rewindable or length == 0 or len(self.held) - length <= self._undoable
        self.held, self._undoable = self.held[:length], 0
        return True

    def snapshot(self):
        self.snapshots += 1
        return list(self.held)

    def restore(self, snapshot, length):
        assert len(snapshot) == length
        self.held, self._undoable = list(snapshot), 0
        return True


class Rig:
    """A decoder with one KV cache slot and a draft setup, as the engine holds them."""

    def __init__(self, target, vocab, fixed):
        self.target, self.cache = target, KVCache(target)
        self.decoder = Decoder(vocab, CostCurve(target.costs), lambda: target.clock[0])
        self.decoder.exact_widths = widths = sorted(target.costs)
        snapshot = None if target.rewindable else SnapshotCost(0.01, target.rollback_depth)
        self.setup = DraftSetup((), widths, fixed, snapshot)

    def use(self, drafters):
        """It takes effect in the next round."""
        self.setup = dataclasses.replace(self.setup, drafters=drafters)

    def generate(self, prompt, sampling, **options):
        self.sequence = self.decoder.new_sequence(
            prompt, sampling, self.cache, self.setup, **options
        )
        for event in self.decoder.generate(self.sequence):
            yield event
            if not self.sequence.planner.failure:
                self.sequence.planner.setup = self.setup


def decoder(target, draft=None, lookup=False, fixed=None, vocab=None):
    rig = Rig(target, vocab or Vocab(), fixed)
    free = [LookupDrafter(), TokenRecyclingDrafter()] if lookup else []
    rig.use([*free, drafter(draft, rig)] if draft else free)
    return rig


def drafter(draft, rig):
    draft.clock, draft.timing = rig.target.clock, Steady(SMALL)
    costs = DrafterCosts(SMALL, lambda: rig.decoder.costs.slowdown, lambda: draft.clock[0])
    return ModelDrafter(draft, rig.target.n_vocab, costs)


def write(rig, prompt, seed=0, each_round=lambda: None, **sampling):
    """The reply's tokens, its text and its statistics."""
    tokens = []
    for event in rig.generate(Prompt("", list(prompt)), Sampling(seed=seed, **sampling)):
        if isinstance(event, Round):
            tokens += (token.id for token in event.tokens if token.id is not None)
            each_round()
    return tokens, parts.content(event.parts), event.stats
