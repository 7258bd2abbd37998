"""Loading a pairing for a command that has no screen."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

from tui import layers, settings
from tui.cli import options
from tui.cli.output import Status
from tui.errors import Cancelled, DeckError, UsageError
from tui.hub.transfer import Transfer
from tui.library import placement
from tui.library.pairing import require_compatible
from tui.runner import crash
from tui.runner.events import Draft, Event, Notice, Progress
from tui.runner.fetch import find_draft, find_model
from tui.runner.runner import Runner


class Headless:
    def __init__(self, values: dict[str, Any]) -> None:
        self._flags = options.flags_layer(values)
        self.home = options.open_home()
        self.status = Status()
        self.warnings: list[str] = []
        self.interrupted = False
        _, start = self.home.starting_point(self._flags, values["profile"])
        self.layer = layers.merge(self.home.config_layer, start, self._flags)
        self.settings = layers.build(self.layer)
        if self.settings.target is None:
            raise UsageError("No model is chosen. Name one with -m; `draftdeck models` lists them.")
        self._job = Transfer(self.status.transfer)
        self.target = find_model(
            self.home, self.settings.target, "target" not in self._flags, self._job
        )
        if not self.target.usable:
            raise DeckError(self.target.clause())

    def draft(self, name: str | None) -> Draft:
        draft = find_draft(self.home, name, "draft" not in self._flags, self._job)
        if not isinstance(draft, str):
            require_compatible(self.target, draft)
        return draft

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)
        self.status.say(f"warning: {warning}")

    def _hear(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.warn(event.text)
        elif isinstance(event, Progress) and event.fraction is None:
            self.status.clear()
        elif isinstance(event, Progress):
            self.status.show(event.what, event.fraction)

    def prepare_next_run(self, runner: Runner) -> None:
        """Once the reply is out, do the slow check that lets later ones guess. Ctrl+C skips it."""
        needless = runner.pairing.wanted == settings.OFF or self.settings.speculation.exact is False
        if self.interrupted or needless:
            return
        sys.stdout.flush()
        with contextlib.suppress(Cancelled):
            runner.submit(runner.probe).result()
        self.interrupted = False

    @contextlib.contextmanager
    def running(self, draft: Draft, probed: bool = False) -> Iterator[Runner]:
        """A runner with the pairing loaded. In the block, Ctrl+C stops its work.

        With `probed`, it first waits for the target's exact widths, however long that takes.
        """
        runner = Runner(self.home, self._hear)
        crash.guard(self.home, runner, lambda: "")

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one ends the process
            runner.stop()

        usual = signal.signal(signal.SIGINT, interrupt)
        try:
            runner.submit(lambda: runner.hardware.survey(self.settings.load.rpc)).result()
            plan = runner.plan(self.target, draft, self.settings.load)
            if not plan.fits:
                self.warn(f"{placement.shortfall(plan)} A smaller context (-c) needs less.")
            runner.load(self.target, draft, self.settings.load, self.settings.speculation).result()
            if self.interrupted:
                raise KeyboardInterrupt
            if probed:
                runner.submit(runner.probe).result()
            if runner.pairing.why_plain:
                self.warn(f"Speculation is off for this target: {runner.pairing.why_plain}.")
            yield runner
        finally:
            runner.close()
            self.status.clear()
            signal.signal(signal.SIGINT, usual)
        if self.interrupted:
            raise KeyboardInterrupt
