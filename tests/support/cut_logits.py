"""Checking a cut output matrix against the whole one. As a program: MODEL WORKER."""

import contextlib
import sys
from pathlib import Path

import numpy as np

from tui.native import devices
from tui.native.model import NativeModel
from tui.native.output_rows import NativeOutputRows
from tui.native.weights import Options

SIZE = 96


def check(path, options):
    with contextlib.closing(NativeModel(path, options)) as model:

        def logits(width):
            model.truncate(0)
            model.decode([101, 102], 0, 0)
            return model.decode(list(range(110, 110 + width)), 2, width).copy()

        whole = {width: logits(width) for width in (1, 5)}
        rows, tokens = NativeOutputRows(model.context, SIZE), np.arange(SIZE)
        rows.use(True)
        for places, new in (([95], [200]), ([0, 40, 41], [model.n_vocab - 1, 150, 95])):
            tokens[places] = new
            rows.replace(np.array(places), np.array(new))
            for width in (1, 1, 5):
                cut = logits(width)
                error = np.abs(cut[:, tokens] - whole[width][:, tokens]).max()
                assert error < 0.1 * whole[width].std(), error  # other kernels may round it
                assert np.isfinite(cut).sum() == width * SIZE
        assert 0 < rows.saving < 1
        rows.use(False)
        assert np.array_equal(logits(5), whole[5])
        rows.use(True)
        assert np.isfinite(logits(1)).sum() == SIZE
        return model.buffers


if __name__ == "__main__":
    remote = tuple(device.handle for device in devices.remote(sys.argv[2], False))
    buffers = check(Path(sys.argv[1]), Options(64, 1, gpu_layers=99, devices=remote))
    assert any(device.startswith("RPC") for device, _ in buffers)
