"""What happens when native code takes the process down."""

import contextlib
import logging
import os
from collections.abc import Callable

from tui import text
from tui.runner.home import Home
from tui.runner.runner import Runner


def guard(home: Home, runner: Runner, rescue: Callable[[], str]) -> None:
    """`rescue` saves what it can and restores the terminal. It gives a sentence to add."""
    from tui.native.crash import on_fatal

    def last_words(reason: str) -> None:
        logging.getLogger("draftdeck").critical("native failure: %s", reason)
        added = ""
        with contextlib.suppress(Exception):
            added = rescue()
        if "RPC" in reason:
            workers = ", ".join(runner.load_settings.rpc)
            reason = f"the connection to a worker ({workers}) was lost"
        if runner.pairing.target:
            with home.state.remember() as state:
                state.suspects = [*{*state.suspects, runner.pairing.target.model.path}]
        message = f"draftdeck had to stop: {reason}. {added}The log is {home.paths.log}\n"
        os.write(2, text.printable(message).encode())

    on_fatal(last_words)
