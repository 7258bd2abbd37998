import os
import time
from pathlib import Path

import psutil
import pytest

from tests.support.terminal import kill
from tui.instances import sockets


@pytest.fixture
def endless(models):
    """Flags for a reply that doesn't end."""
    return ("-m", models["big"], "-t", "1", "-c", "200000", "--temp", "0")


@pytest.fixture
def stored_reply(home):
    """Waits until the stored reply is longer than a given length, and gives it."""

    def read(longer_than=0):
        for _ in range(600):
            messages = home.chats.load(1).messages if home.chats.summaries() else []
            if len(messages) > 1 and len(messages[1].content) > longer_than:
                return messages[1].content
            time.sleep(0.1)
        raise AssertionError("no reply was stored")

    return read


@pytest.fixture(autouse=True)
def left(home):
    """Gives the home's sockets and their files. Whatever still runs after the test is killed."""
    folder = Path(f"/tmp/draftdeck-{os.geteuid()}")
    yield lambda: list(folder.glob(f"{sockets._prefix(home.paths.data)}-*"))
    for instance in sockets.reachable(home.paths.data):
        if instance.pid != os.getpid():
            kill(psutil.Process(instance.pid))
    assert not list(sockets.reachable(home.paths.data))
