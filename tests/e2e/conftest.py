import time

import pytest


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
