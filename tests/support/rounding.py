"""Plain twins of how the kernels round their inputs. Both work in float32, as the kernels do."""

import numpy as np


def _step(values, limit):
    return np.maximum(np.abs(values).max(axis=-1, keepdims=True) / np.float32(limit), 1e-36)


def in_blocks(inputs, size):
    blocks = inputs.reshape(-1, size)
    step = _step(blocks, 127)
    return (np.rint(blocks * (1 / step)) * step.astype(np.float64)).reshape(inputs.shape)


def in_fours(inputs):
    """Of each 8 inputs, numbers 0, 1, 4 and 5 share a multiplier, and so do the others."""
    step = _step(inputs, 500_000)
    steps = (inputs * (1 / step)).reshape(-1, 2, 2, 2)
    sums = [
        np.maximum(side, 0).sum(axis=3, keepdims=True).sum(axis=1, keepdims=True)
        for side in (steps, -steps)
    ]
    multipliers = np.floor(np.maximum(*sums) * np.float32(1 / 126)) + 1
    whole = np.rint(steps / multipliers) * multipliers
    return whole.reshape(inputs.shape) * step.astype(np.float64)
