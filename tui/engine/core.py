"""One loaded target with its drafts, and the step that serves its sequences."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

from tui.engine.disk_cache import CacheLimits
from tui.engine.draft import OFF
from tui.engine.events import Event, Pairing
from tui.engine.jobs import CancelToken, reporting
from tui.engine.loader import TargetHandle
from tui.engine.measurements import Measurements
from tui.engine.prompt_cache import PromptCache
from tui.engine.runner import Runner
from tui.engine.scheduler import Scheduler
from tui.engine.speculator import Speculator
from tui.engine.target import Target
from tui.engine.vision import Vision


class Core:
    """Once it has been made, only the engine's thread uses it."""

    def __init__(
        self,
        handle: TargetHandle,
        vision: Vision | None,
        cache_folder: Path,
        limits: CacheLimits,
        emit: Callable[[Event], None],
        publish: Callable[[Pairing], None],
    ) -> None:
        native, self.handle, self.vision = handle.native, handle, vision
        models = list(map(native.sequence, range(native.options.sequences)))
        self.target = Target(models, native.vocab, on_gpu=handle.placement.on_gpu)
        self.measurements = Measurements(self.target, handle, cache_folder)
        self.prompt_cache = PromptCache(self.target, limits, self.measurements.conditions)
        self.scheduler = Scheduler(self.target, self.prompt_cache)
        self.runner = Runner(self.target)
        budget = handle.load.draft_memory_mb << 20
        self.speculator = Speculator(self.target, self.measurements, budget, emit)
        self.probes_when_idle = self.calibrates_when_idle = False
        self.last_used = time.monotonic()
        self._emit = emit
        self._publish = publish

    @property
    def is_busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def step(self, has_company: bool) -> int:
        """At most one pass of the target. Gives the number of sequences in it."""
        was_invariant, changed, count = self.target.losslessness.is_invariant, False, 0
        try:
            self._finish_ended()
            plan = self.scheduler.schedule(has_company)
            for sequence, _ in plan.work:
                with sequence.isolated():
                    self.speculator.equip(sequence)
            self.runner.step(plan)
            count = len(plan.work)
            for sequence, _ in plan.work:
                changed |= self.speculator.check(sequence)
            if changed or was_invariant != self.target.losslessness.is_invariant:
                self.publish()
        except BaseException as error:  # no single sequence's, so all of them must end
            for sequence in (*self.scheduler.running, *self.scheduler.waiting):
                sequence.error = error
        self._finish_ended()
        self.last_used = time.monotonic()
        return count

    def _finish_ended(self) -> None:
        for sequence in self.scheduler.take_ended():
            with sequence.isolated():
                self.speculator.save()
            sequence.finish()

    def refresh(self) -> None:
        self.speculator.refresh()
        self.publish()

    def publish(self) -> None:
        losslessness, draft = self.target.losslessness, self.speculator.draft
        why_plain = None if draft == OFF else losslessness.why_plain
        self._publish(
            Pairing(
                target=self.handle.placed,
                load=self.handle.load,
                draft=OFF if why_plain else draft,
                speculation=self.speculator.speculation,
                drafts=self.speculator.in_memory,
                slots=len(self.target.slots),
                can_see=self.vision is not None,
                projector=self.vision.placed if self.vision else None,
                calibrated=losslessness.calibration is not None,
                exact=draft == OFF or losslessness.is_promised,
                why_plain=why_plain,
            )
        )

    def measure(self, cancel: CancelToken) -> None:
        """Calibrate and probe the target, as far as the next reply can't do without that."""
        losslessness = self.target.losslessness
        if self.speculator.draft != OFF or losslessness.awaits_probe:
            self.calibrate(cancel)
        if losslessness.awaits_probe:
            self.probe(cancel)

    def calibrate(self, cancel: CancelToken) -> None:
        """Time the target's passes, as speculation needs, unless that has been done."""
        if self.target.calibration is None:
            self.prompt_cache.save_before_measurement()
            try:
                with reporting(f"Calibrating {self.handle.placed.model.label} (once)", self._emit):
                    self.measurements.calibrate(cancel)
            finally:
                self.refresh()

    def probe(self, cancel: CancelToken, quietly: bool = False) -> None:
        """Find the target's exact batch widths, unless they are known."""
        if self.target.losslessness.needs_probe:
            what = f"Checking where {self.handle.placed.model.label} is lossless (once)"
            with reporting(what, (lambda event: None) if quietly else self._emit) as report:
                self.measurements.probe(cancel, report, self.prompt_cache.save_before_measurement)
            self.refresh()

    @property
    def idle_work(self) -> Callable[[CancelToken], None] | None:
        """A measurement that no reply waits for."""
        if self.speculator.draft == OFF and not self.target.losslessness.awaits_probe:
            return None
        if self.calibrates_when_idle and self.target.calibration is None:
            return lambda _: self.calibrate(CancelToken())  # cancelled, it might never end
        if self.probes_when_idle and self.target.losslessness.needs_probe:
            return functools.partial(self.probe, quietly=True)
        return None

    def close(self) -> None:
        self.prompt_cache.close()
        self.speculator.close()
        self.measurements.close()
        if self.vision:
            self.vision.close()
        self.handle.native.close()
