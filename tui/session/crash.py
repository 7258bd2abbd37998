"""Saves the user's text and prints an explanation when native code crashes the process."""

import contextlib
import logging
import os

from tui.base import text
from tui.session.session import Session

_STDERR = 2


def guard(session: Session) -> None:
    from tui.native.crash import on_fatal

    def report_crash(reason: str) -> None:
        logging.getLogger("draftdeck").critical("native failure: %s", reason)
        now, added = session.snapshot, ""
        with contextlib.suppress(Exception):
            if warning := session.save_for_exit():
                added = f"{warning}\n"
            elif now.chat.messages:
                added = "The chat is saved, and --continue opens it. "
        if "RPC" in reason:
            workers = ", ".join(now.requested.settings.load.rpc)
            reason = f"the connection to a worker ({workers}) was lost"
        if now.pairing.target:
            session.home.set_crash_suspect(now.pairing.target.model.path, True)
        message = f"draftdeck had to stop: {reason}. {added}The log is {session.home.paths.log}\n"
        os.write(_STDERR, text.printable(message).encode())

    on_fatal(report_crash)
