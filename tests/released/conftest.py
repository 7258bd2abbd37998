import os
import shutil
from pathlib import Path

import pytest

from tests.released import library


@pytest.fixture(params=["434dfa7", "2001514", "ba06861"])
def commit(request):
    """A test of one release overrides this by parametrizing it."""
    return request.param


@pytest.fixture
def release(commit, home, models, monkeypatch):
    """The release's folder. Its home is copied into the test's, which is the working folder."""
    folder = Path(__file__).parent / commit
    shutil.copytree(folder / "home", home.paths.data, dirs_exist_ok=True)
    for path in (home.paths.state, *home.paths.profiles.glob("*.toml")):
        path.write_text(os.path.expandvars(path.read_text()))
    library.write(home, models)
    monkeypatch.chdir(home.paths.data)
    return folder
