"""Progress reporting and cancellation for downloads and conversions."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tui.base.errors import Cancelled


@dataclass
class Transfer:
    report: Callable[[str, int, int], None] = lambda stage, done, total: None
    cancel: threading.Event = field(default_factory=threading.Event)
    fetched: list[Path] = field(default_factory=list)  # the files that this transfer created
    # Records files as a model's before they are complete, so that a kill leaves none unknown.
    claim: Callable[[list[Path]], None] = lambda paths: None
    warn: Callable[[str], None] = lambda warning: None

    def step(self, stage: str, done: int, total: int) -> None:
        if self.cancel.is_set():
            raise Cancelled
        self.report(stage, done, total)
