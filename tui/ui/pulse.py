"""Redrawing by the clock: often while a reply is written, and once a second for the gauges.

Drawing takes time from the model's own threads, so it doesn't follow the tokens' pace.
"""

import itertools
import time
from typing import TYPE_CHECKING

from textual.timer import Timer

from tui.monitor.readings import Gpu
from tui.monitor.watcher import Watcher

if TYPE_CHECKING:
    from tui.ui.app import DeckApp

_FRAME, _GAUGES = 0.125, 1.0
_STATUS_FRAMES = 4
_SWAP_NOTICE_PAUSE = 300


class Pulse:
    def __init__(self, app: "DeckApp") -> None:
        self._app = app
        self._watcher: Watcher | None = None
        self._frames: Timer | None = None
        self._count = itertools.count()
        self._warned = -float(_SWAP_NOTICE_PAUSE)

    def start(self) -> None:
        self._watcher = Watcher(self._gpus, _GAUGES)
        self._frames = self._app.set_interval(_FRAME, self._frame)
        self._app.set_interval(_GAUGES, self._read)
        self._app.set_timer(_FRAME, self._read)

    def adjust(self) -> None:
        if self._frames and self._app.workspace.active:
            self._frames.resume()

    def _frame(self) -> None:
        app = self._app
        if not app.workspace.active and self._frames:
            self._frames.pause()
        if app.workspace.scanning or not app.workspace.active:
            app.sync()
        elif (
            next(self._count) % _STATUS_FRAMES
            and app.workspace.conversation.stats
            and not app.workspace.tasks
        ):
            app.main.chat.transcript.sync()
        else:
            app.main.sync_chat()

    def _gpus(self) -> list[Gpu]:
        runner, ours = self._app.workspace.runner, dict[str, int]()
        for loaded in (runner.pairing.target, *runner.pairing.drafts):
            for device, size in loaded.devices.items() if loaded else ():
                ours[device] = ours.get(device, 0) + size
        return runner.hardware.gauges(ours)

    def _read(self) -> None:
        app = self._app
        if self._watcher:
            app.workspace.readings = self._watcher.read()
        if app.workspace.readings.swapping and time.monotonic() > self._warned + _SWAP_NOTICE_PAUSE:
            self._warned = time.monotonic()
            app.tell("The machine has begun to swap. A smaller model or context helps.", "warning")
        app.main.gauges.sample()
        app.main.sync_gauges()

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
