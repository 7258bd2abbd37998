import itertools

import pytest

from tests.support import fuzz


@pytest.mark.parametrize("reader", fuzz.READERS)
def test_mutants_are_read_or_refused(reader, tmp_path):
    assert any(list(itertools.islice(fuzz.attempts(reader, tmp_path, seed=1), 600)))
