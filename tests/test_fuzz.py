import itertools

import pytest

from tests.support import fuzz


@pytest.mark.parametrize("reader", fuzz.READERS)
def test_mutants_are_read_or_refused(reader, tmp_path):
    read = list(itertools.islice(fuzz.attempts(reader, tmp_path, seed=1), 600))
    assert 10 <= sum(read) <= 590  # both outcomes are reached
