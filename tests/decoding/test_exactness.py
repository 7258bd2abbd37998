"""Probing, padding and the rollback check, on models whose rounding depends on the pass."""

import numpy as np
import pytest

from tests.support.scripted import CPU, Model, Vocab, babbler, decoder, write
from tui.config.settings import Speculation
from tui.decoding import probe
from tui.decoding.calibration import calibrate

WIDTHS = tuple(CPU)


class Words(Vocab):
    def encode(self, text):
        return [1 + ord(letter) % 11 for letter in text]


class Rounding(Model):
    """`kernel(start, width, place)` names the arithmetic for a token. Each gives other logits."""

    batch_invariant = False

    def __init__(self, kernel, window=0, **options):
        super().__init__(babbler(0), **{"n_ctx": 4096, **options})
        self.kernel, self.sliding_window = kernel, window

    def decode(self, tokens, start, outputs):
        logits, width = super().decode(tokens, start, outputs), len(tokens)
        for row, place in enumerate(range(width - outputs, width)):
            logits[row] += np.random.default_rng(self.kernel(start, width, place)).normal(size=12)
        return logits


def cells(start, width):
    return -(-(start + width) // 256)


KERNELS = {
    "by cells": lambda start, width, place: cells(start, width),
    "by width": lambda start, width, place: [width, cells(start, width)],
    "by place": lambda start, width, place: place,
}


def probed(model):
    return probe.Probe(model, Words(), CPU, paddings=[4]).run(lambda fraction: None)


@pytest.mark.parametrize(
    ("kernel", "found"),
    [("by cells", (WIDTHS, ())), ("by width", ((1,), (4,))), ("by place", ((1,), ()))],
)
@pytest.mark.parametrize("rollback", [0, 3])
def test_padding_is_found_where_only_it_is_exact(kernel, found, rollback):
    model = Rounding(KERNELS[kernel], rewindable=not rollback, rollback=rollback)
    assert probed(model)[:2] == found


@pytest.mark.parametrize("window", [128, 700, 1024])
def test_the_probe_crosses_a_sliding_window(window):
    model = Rounding(lambda start, width, place: place * (start + place >= window), window)
    assert probed(model)[:2] == ((1,), ()) and probe.checked_length(model) == model.n_ctx


def exact_rig(model, draft, exact=True):
    rig = decoder(model, draft and Model(babbler(0), 4096), fixed=3)
    rig.losslessness.note_probe(probed(model))
    model.truncate(0)
    rig.target.use(Speculation(exact=exact))
    return rig


@pytest.mark.parametrize("kernel", ["by cells", "by width"])
@pytest.mark.parametrize("rollback", [0, 3])
def test_a_reply_is_the_same_across_the_caches_padding_and_to_the_contexts_end(kernel, rollback):
    for length in range(240, 248):
        options = {"n_ctx": 300, "rewindable": not rollback, "rollback": rollback}
        rigs = (exact_rig(Rounding(KERNELS[kernel], **options), draft) for draft in (False, True))
        (plain, _, _), (drafted, _, stats) = (write(rig, [1] * length, length) for rig in rigs)
        assert drafted == plain and stats.accepted and stats.exact
        assert stats.stop_reason == "context_full"


@pytest.mark.parametrize("exact", [True, None])
def test_past_a_window_that_was_too_long_to_probe_nothing_is_claimed(exact):
    model = Rounding(lambda *_: 0, window=3000)
    _, _, stats = write(exact_rig(model, True, exact), [1] * 2990, max_tokens=40)
    assert stats.exact == bool(exact) and (max(model.passes[-20:]) == 1) == bool(exact)


def test_the_rollback_check_is_not_misled_by_rounding_that_depends_on_the_width():
    model = Rounding(lambda start, width, place: width, rewindable=False, rollback=3)
    assert calibrate(model, Words()).rolls_back


def test_the_rollback_check_finds_a_state_that_keeps_a_dropped_token():
    class Leaky(Model):
        def truncate(self, length):
            last = self.held[-1:]
            super().truncate(length)
            self.held[-1:] = last if length else []
            return True

    assert not calibrate(Leaky(babbler(0), rewindable=False, rollback=3), Words()).rolls_back
