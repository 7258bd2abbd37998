"""Made-up machines: how long a pass takes, for models that keep a clock of their own."""

import numpy as np


class Steady:
    """Linear between the given widths, with log-normal `noise`."""

    def __init__(self, seconds, noise=0.0):
        self.seconds, self._noise = seconds, noise
        self._rng = np.random.default_rng(0)

    def __call__(self, tokens, now):
        widths = sorted(self.seconds)
        usual = np.interp(len(tokens), widths, [self.seconds[width] for width in widths])
        usual *= max(len(tokens) / widths[-1], 1)
        return float(usual) * self._rng.lognormal(-(self._noise**2) / 2, self._noise)


class TurningBusy(Steady):
    """Every other `spell`, a pass takes twice as long, and its further tokens four times."""

    def __init__(self, seconds, noise, spell):
        super().__init__(seconds, noise)
        self._spell = spell
        busy = {width: 2 * seconds[1] + 4 * (s - seconds[1]) for width, s in seconds.items()}
        self._busy = Steady(busy, 2 * noise)

    def __call__(self, tokens, now):
        return self._busy(tokens, now) if now // self._spell % 2 else super().__call__(tokens, now)


class Stalling(Steady):
    """This `share` of the passes lose the processor for up to three plain passes' time."""

    def __init__(self, seconds, noise, share):
        super().__init__(seconds, noise)
        self._share = share

    def __call__(self, tokens, now):
        stall = self._rng.uniform(0.5, 3) * (self._rng.random() < self._share)
        return super().__call__(tokens, now) + stall * self.seconds[1]


class Capturing(Steady):
    """As CUDA: a pass at a new width builds a graph, the second captures it, the rest replay it."""

    def __init__(self, seconds, noise, building, capturing):
        super().__init__(seconds, noise)
        self._extra, self._width, self._run = (building, capturing, 0.0), 0, 0

    def __call__(self, tokens, now):
        self._run = min(self._run + 1, 2) if len(tokens) == self._width else 0
        self._width = len(tokens)
        return super().__call__(tokens, now) + self._extra[self._run] * self.seconds[1]


class Mixture(Steady):
    """Each token wakes 8 of 64 experts, by its id. They are half of a single pass's time."""

    def __call__(self, tokens, now):
        woken = {e for t in tokens for e in np.random.default_rng(t).choice(64, 8, replace=False)}
        return super().__call__(tokens, now) * (0.5 + len(woken) / 16)
