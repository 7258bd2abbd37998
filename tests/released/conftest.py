import os
import shutil
from pathlib import Path

import pytest

from tests.released import reasoners


@pytest.fixture(params=["434dfa7", "2001514"])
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
    for path in models.values():
        os.utime(path, ns=(1, 1))  # race results are stored by a model's size and time
    reasoners.write_all(home.paths.data / "reasoners")  # in the library of 2001514's home only
    monkeypatch.chdir(home.paths.data)
    return folder
