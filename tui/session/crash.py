"""What happens when native code takes the process down."""

import contextlib
import logging
import os
from collections.abc import Callable

from tui.base import text
from tui.session.session import Session

_STDERR = 2


def guard(session: Session, restore_terminal: Callable[[], int] = lambda: _STDERR) -> None:
    """`restore_terminal` gives the file descriptor to say the last words on."""
    from tui.native.crash import on_fatal

    def last_words(reason: str) -> None:
        logging.getLogger("draftdeck").critical("native failure: %s", reason)
        now, added = session.snapshot, ""
        with contextlib.suppress(Exception):
            if shortfall := session.rescue():
                added = f"{shortfall}\n"
            elif now.chat.messages:
                added = "The chat is saved, and --continue opens it. "
        if "RPC" in reason:
            workers = ", ".join(now.asked.settings.load.rpc)
            reason = f"the connection to a worker ({workers}) was lost"
        if now.pairing.target:
            session.home.suspect(now.pairing.target.model.path, True)
        message = f"draftdeck had to stop: {reason}. {added}The log is {session.home.paths.log}\n"
        os.write(restore_terminal(), text.printable(message).encode())

    on_fatal(last_words)
