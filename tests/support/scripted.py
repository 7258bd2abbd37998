"""Models without weights, behind the engine's own protocol, on a clock of their own."""

import copy
import dataclasses
import functools
import zlib
from concurrent.futures import Future

import numpy as np

from tests.support.machines import Steady
from tui.config.settings import Prompting, Sampling, Settings, Speculation
from tui.decoding.calibration import Calibration
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.events import Round
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.draft_value import SnapshotCost
from tui.decoding.planning.planner import DraftSetup
from tui.engine.disk_cache import CacheLimits
from tui.engine.jobs import Job
from tui.engine.prompt_cache import PromptCache
from tui.engine.request import Request
from tui.engine.runner import Runner
from tui.engine.scheduler import Scheduler
from tui.engine.sequence import Sequence
from tui.engine.target import Target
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


class Weightless:
    """What a model of one sequence needs beside `decode`, if its cache holds nothing."""

    seq_id, cache_kind, sliding_window, swa_ring, rollback_depth = 0, "full", 0, False, 0
    batch_invariant = True

    def decode_batch(self, passes):
        return [model.decode(*part) for model, *part in passes]

    def hidden(self):
        return np.empty((0, 0), np.float32)

    def truncate(self, length):
        return True

    def interrupt(self, stop):
        pass


class Model(Weightless):
    """It fails the test when it is used as a real cache can't be."""

    batch = 32

    def __init__(self, script, n_ctx=512, rewindable=True, costs=CPU, clock=None, rollback=0):
        self.script, self.n_ctx, self.rewindable = script, n_ctx, rewindable
        self.cache_kind = "full" if rewindable else "recurrent"
        self.n_vocab, self.rollback_depth = len(script([1])), rollback
        self.costs, self.timing, self.clock = costs, Steady(costs), clock or [0.0]
        self.held, self.passes, self.snapshots = [], [], 0
        self._undoable = 0

    def sequence(self, seq_id):
        other = copy.copy(self)
        other.seq_id, other.held = seq_id, []
        return other

    def decode_batch(self, passes):
        tokens = [token for _, own, _, _ in passes for token in own]
        assert len(tokens) <= self.batch
        self.passes.append(len(tokens))
        self.clock[0] += self.timing(tokens, self.clock[0])
        return super().decode_batch(passes)

    def decode(self, tokens, start, outputs):
        assert start == len(self.held) and 0 < len(tokens) <= self.batch
        assert start + len(tokens) <= self.n_ctx and max(tokens) < self.n_vocab
        self.held = self.held + list(tokens)
        self._undoable = len(tokens) - 1 if len(tokens) <= self.rollback_depth + 1 else 0
        ends = range(len(self.held) - outputs + 1, len(self.held) + 1)
        return np.array([self.script(self.held[:end]) for end in ends], np.float32)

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
    """The real scheduler and runner, with a draft setup for each slot."""

    def __init__(self, model, vocab, fixed=None, slots=1, on_gpu=False):
        models = [model, *(model.sequence(index) for index in range(1, slots))]
        self.model, self.target = model, Target(models, vocab, lambda: model.clock[0], on_gpu)
        self.target.set_calibration(Calibration(model.costs, 0.01, True, (), (), True))
        self.target.use(Speculation(exact=False))
        self.losslessness = self.target.losslessness
        self.scheduler = Scheduler(self.target, PromptCache(self.target, CacheLimits()))
        self.runner = Runner(self.target)
        snapshot = SnapshotCost(0.01, self.target.cache.rollback_depth)
        acceptance = AcceptanceModel()
        self.setups = [DraftSetup((), fixed, snapshot, acceptance) for _ in models]

    @property
    def setup(self):
        return self.setups[0]

    def use(self, drafters, slot=0):
        """It takes effect in the next round."""
        self.setups[slot] = dataclasses.replace(self.setups[slot], drafters=drafters)

    def add(self, prompt, sampling, listen, reasoning_budget=-1, constraint=None, **options):
        settings = Settings(sampling=sampling, prompt=Prompting(reasoning_budget=reasoning_budget))
        request = Request("", settings, **options)
        self.sequence = Sequence(self.target, request, prompt, listen, Job(), constraint)
        self.scheduler.add(self.sequence)
        return self.sequence

    def step(self):
        plan = self.scheduler.schedule()
        for sequence, _ in plan.work:
            if not sequence.planner.failure:
                sequence.planner.use(self.setups[sequence.slot.index])
        self.runner.step(plan)
        for sequence in self.scheduler.take_ended():
            sequence.finish()
            sequence.job.result()

    def generate(self, prompt, sampling, **options):
        events = []
        job = self.add(prompt, sampling, events.append, **options).job
        while not job.future.done():
            self.step()
            yield from events
            events.clear()


def decoder(target, draft=None, lookup=False, fixed=None, vocab=None):
    rig = Rig(target, vocab or Vocab(), fixed)
    free = [LookupDrafter(), TokenRecyclingDrafter()] if lookup else []
    rig.use([*free, drafter(draft, rig)] if draft else free)
    return rig


def drafter(draft, rig):
    draft.clock, draft.timing = rig.model.clock, Steady(SMALL)
    costs = DrafterCosts(SMALL, lambda: rig.target.costs.slowdown, lambda: draft.clock[0])
    return ModelDrafter(draft, rig.model.n_vocab, costs)


def own_prompt(prompt):
    """For a drafter with another tokenizer."""
    (built := Future()).set_result([1])
    return built


def write(rig, prompt, seed=0, each_round=lambda: None, **sampling):
    """The reply's tokens, its text and its statistics."""
    tokens = []
    for event in rig.generate(Prompt("", list(prompt)), Sampling(seed=seed, **sampling)):
        if isinstance(event, Round):
            tokens += (token.id for token in event.tokens if token.id is not None)
            each_round()
    return tokens, parts.content(event.parts), event.stats
