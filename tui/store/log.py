"""The log file, which keeps llama.cpp's output off the screen."""

import logging
import logging.handlers
from pathlib import Path

_MAX_BYTES = 4 << 20


def start(path: Path) -> None:
    """If the file can't be opened, the program runs without a log."""
    handler: logging.Handler
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.handlers.RotatingFileHandler(
            path, maxBytes=_MAX_BYTES, backupCount=1, encoding="utf-8", errors="replace"
        )
    except OSError:
        handler = logging.NullHandler()
    logging.raiseExceptions = False
    layout = "%(asctime)s %(process)d %(name)s: %(message)s"
    logging.basicConfig(handlers=[handler], format=layout, force=True)
    logging.getLogger("draftdeck").setLevel(logging.INFO)
    logging.captureWarnings(True)
