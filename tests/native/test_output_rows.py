import contextlib

import numpy as np
import pytest

from tests.support import cut_logits
from tui.native.model import NativeModel
from tui.native.output_rows import NativeOutputRows
from tui.native.weights import Options
from tui.selftest import tiny


@pytest.mark.parametrize("own_kernels", [True, False])
@pytest.mark.parametrize("written", [{}, {"quantized": True}, {"tensors_a_file": 3}])
def test_the_chosen_rows_have_the_whole_matrixs_logits(tmp_path, own_kernels, written):
    path = tiny.write(tmp_path / "m.gguf", spoken=None, **written)
    cut_logits.check(path, Options(64, 2, own_kernels=own_kernels))


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_kind_of_model_can_be_cut(tmp_path, kind):
    cut_logits.check(tiny.write(tmp_path / "m.gguf", kind, spoken=None), Options(64, 1))


def test_a_model_whose_file_has_gone_keeps_its_whole_vocabulary(tmp_path):
    path = tiny.write(tmp_path / "m.gguf")
    with contextlib.closing(NativeModel(path, Options(64, 1))) as model:
        path.unlink()
        rows = NativeOutputRows(model.context, 32)
        rows.use(True)
        assert np.isfinite(model.decode([101], 0, 1)).all() and not rows.saving
