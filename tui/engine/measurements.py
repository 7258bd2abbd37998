"""Calibrating and probing a target, once for each set of conditions, and storing the results."""

import contextlib
import hashlib
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tui.base import files
from tui.base.errors import OutOfMemory
from tui.decoding import probe
from tui.decoding.calibration import Calibration, calibrate
from tui.engine.jobs import CancelToken
from tui.engine.loader import DraftHandle, TargetHandle
from tui.engine.target import Target

if TYPE_CHECKING:
    from tui.native.model import NativeModel

_QUICK_PROBE_SECONDS = 1.0
_CORRECTION_KEPT = 0.5  # the share of the live correction to the cost curve that is saved


class Measurements:
    def __init__(self, target: Target, handle: TargetHandle, cache_folder: Path) -> None:
        self._target = target
        self._handle = handle
        self._folder = cache_folder / "measurements"
        self._probe: tuple[NativeModel, probe.Probe] | None = None
        self._file = self.file_for()
        self._probe_file = self._file.with_suffix(".probe.json")
        known: Calibration | None = files.read_cache(self._file, Calibration)
        if known and 1 in known.seconds and min(known.seconds.values()) > 0:
            target.set_calibration(known)
            target.losslessness.probed = files.read_cache(self._probe_file, probe.Exactness)

    @property
    def conditions(self) -> str:
        """Identifies all that the KV cache's content depends on, apart from its tokens."""
        options = self._handle.native.options
        return f"{self._file.stem} {options.cache_type} {options.n_ctx} {options.batch}"

    def file_for(self, *drafts: DraftHandle) -> Path:
        """Where the target's measurements are stored, alone or with a draft."""
        native, machine = self._handle.native, (platform.node(), platform.machine())
        facts: list[object] = [self._handle.conditions, machine, probe.VERSION]
        facts += (native.options.hidden, native.options.rollback)
        for handle in (self._handle, *drafts):
            placed = handle.placement
            # The context size counts, as a probe on a short one says nothing about a longer one.
            facts += (handle.placed.key, placed.layers, placed.cpu_experts, placed.swa_ring)
            facts += (handle.threads, handle.placed.kernels)
            facts.append(min(placed.n_ctx, probe.context_size(native)))
        return self._folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.json"

    def calibrate(self, cancel: CancelToken) -> None:
        """Time a few passes in the first slot. If a probe is needed and quick, run that too."""
        target = self._target
        cancel.check()
        target.cache.clear()
        with cancel.interrupting(target.model.interrupt):
            calibration = calibrate(target.model, target.vocab)
        target.set_calibration(calibration)
        files.write_cache(self._file, calibration)
        is_quick = probe.expected_seconds(calibration.seconds) < _QUICK_PROBE_SECONDS
        if target.losslessness.needs_probe and is_quick:
            self.probe(cancel, lambda fraction: None, lambda: None)

    def probe(
        self,
        cancel: CancelToken,
        report: Callable[[float], None],
        before_overwriting: Callable[[], None],
    ) -> None:
        """Find the exact widths. If it is cancelled, the next call carries on.

        It runs on a second context, so that the chat's KV cache stays as it is. Where there is no
        memory for one, it calls `before_overwriting` and uses the target's own.
        """
        native, losslessness = self._handle.native, self._target.losslessness

        def new_probe(model: "NativeModel") -> probe.Probe:
            assert losslessness.calibration
            placed, seconds = self._handle.placement, losslessness.calibration.seconds
            paddings = losslessness.paddings_to_probe(placed.is_all_on_gpu)
            clock = self._target.clock if placed.on_gpu else None
            return probe.Probe(model, model.vocab, seconds, paddings, clock)

        def progress(fraction: float) -> None:
            cancel.check()
            report(fraction)

        if self._probe is None:
            with contextlib.suppress(OutOfMemory):
                twin = native.with_new_context(probe.context_size(native))
                self._probe = twin, new_probe(twin)
        if self._probe:
            with cancel.interrupting(self._probe[0].interrupt):
                found = self._probe[1].run(progress)
            self.close()
        else:
            before_overwriting()
            self._target.cache.clear()
            try:
                found = new_probe(native).run(progress)
            finally:
                native.truncate(0)
        losslessness.note_probe(found)
        files.write_cache(self._probe_file, found)

    def save_costs(self) -> None:
        target = self._target
        if target.calibration and not target.losslessness.padded_width:
            seconds = target.costs.corrected(_CORRECTION_KEPT)
            files.write_cache(self._file, replace(target.calibration, seconds=seconds))

    def close(self) -> None:
        if self._probe:
            self._probe[0].close()
        self._probe = None
