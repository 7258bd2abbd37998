"""The features that work on files and run no model: chats and conversion."""

import functools
import random
from pathlib import Path

from benchmarks import common
from benchmarks.chat import CHATS_KEY, store_chats
from benchmarks.feature_sides import Sides, Timer
from benchmarks.screen import open_app, until
from tests.support import checkpoint
from tests.support.chats import store
from tests.support.hub import Hub
from tui.selftest import tiny
from tui.store.chats import Chats


@functools.cache
def _with_many_chats(side: Sides, count: int) -> Path:
    home = side.stack.enter_context(common.scratch())
    store_chats(home, side.choices, count)
    return home


@functools.cache
def _with_long_chat(side: Sides, messages: int) -> Path:
    home, words = side.stack.enter_context(common.scratch()), common.real_text(side.choices).split()
    texts = (" ".join(random.Random(n).choices(words, k=150)) for n in range(messages - 1))
    store(Chats(home / "chats.db"), *texts, "THEEND")
    return home


def _in_app(home: Path, listed: str, keys: str, awaited: str) -> float:
    """Seconds from the keys, in the list of chats."""
    with open_app(home, "-m", tiny.write(home / "tiny.gguf")) as app:
        app.wait_for("draft: lookup only")
        until(app, listed, CHATS_KEY)
        app.drain(0.3)
        return until(app, awaited, keys)


def exporting(side: Sides) -> Timer:
    return lambda size, _: side.command(
        "chats", "export", 1, DRAFTDECK_HOME=str(_with_long_chat(side, size))
    )


def opening(side: Sides) -> Timer:
    return lambda size, _: _in_app(_with_long_chat(side, size), f"{size} messages", "\r", "THEEND")


def searching(side: Sides) -> Timer:
    return lambda size, _: side.command(
        "chats", "search", "zebra", DRAFTDECK_HOME=str(_with_many_chats(side, size))
    )


def searching_in_app(side: Sides) -> Timer:
    return lambda size, _: _in_app(
        _with_many_chats(side, size), "4 messages", "zebra", "2 messages"
    )


def converting(side: Sides) -> Timer:
    """`pull`, of narrow layers from a hub on this machine."""
    hub = Hub()

    def timer(size: int, seed: int) -> float:
        hub.repos[f"trial/m{seed}"] = checkpoint.repository(num_hidden_layers=size)
        return side.command("pull", f"trial/m{seed}", HF_ENDPOINT=hub.url, no_proxy="127.0.0.1")

    return timer
