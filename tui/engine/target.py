"""A loaded target with everything that belongs to it: prompts, decoder and measurements."""

import contextlib
import functools
import hashlib
import platform
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import OutOfMemory
from tui.config.settings import MAX_WIDTH, Speculation
from tui.decoding import probe
from tui.decoding.calibration import Calibration, calibrate
from tui.decoding.costs import CostCurve
from tui.decoding.decoder import Decoder
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.draft_value import SnapshotCost
from tui.decoding.planning.planner import Planner
from tui.engine.jobs import CancelToken
from tui.engine.loading import Resident, ResidentDraft
from tui.prompt.builder import PromptBuilder
from tui.prompt.template import ChatTemplate, Sandbox

if TYPE_CHECKING:
    from tui.native.model import NativeModel
    from tui.prompt.schema import Matchers

_MAX_TEMPLATE_BYTES = 1 << 20
_QUICK_PROBE_SECONDS = 1.0
_CORRECTION_KEPT = 0.5  # of what live timings say about the calibration, for the next start


class Target:
    """Everything here runs on the engine's thread."""

    def __init__(
        self,
        resident: Resident["NativeModel"],
        template: str,
        conditions: str,
        cache: Path,
        sandbox: Sandbox,
    ) -> None:
        """`conditions` names whatever else moves speed or rounding: the build, the devices."""
        self.resident = resident
        self.native = resident.native
        self.planner = Planner(CostCurve({1: 0.05}), (1,), AcceptanceModel())
        self.decoder = Decoder(self.native, self.native.vocab, self.planner)
        self._template = template
        self._sandbox = sandbox
        self._cache = cache / "measurements"
        self._conditions = (conditions, platform.node(), platform.machine())
        self._prompts: tuple[str | None, PromptBuilder] | None = None
        self._probe: tuple[NativeModel, probe.Probe] | None = None
        self.calibration: Calibration | None = None
        self._adopt(files.read_cache(self.file(), Calibration))

    @property
    def conditions(self) -> str:
        """Changes with anything that the content of its cache depends on, but for the tokens."""
        options = self.native.options
        return f"{self.file().stem} {options.cache_type} {options.n_ctx} {options.batch}"

    def file(self, *drafts: ResidentDraft) -> Path:
        """Where its measurements are kept, alone or with a draft."""
        options = self.native.options
        facts: list[object] = [self._conditions, options.hidden, options.rollback]
        for resident in (self.resident, *drafts):
            placed = resident.placement
            # A context too short for the long probe must not vouch for a longer one.
            facts += (
                resident.loaded.key,
                placed.layers,
                placed.cpu_experts,
                placed.ring,
                resident.threads,
                resident.loaded.kernels,
                min(placed.n_ctx, probe.CONTEXT),
            )
        return self._cache / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.json"

    def _adopt(self, calibration: Calibration | None) -> None:
        if calibration and 1 in calibration.seconds and min(calibration.seconds.values()) > 0:
            self.calibration = calibration
            self.planner.costs = CostCurve(calibration.seconds)
            if not calibration.rolls_back:
                self.native.rollback = 0
            if (snapshot := calibration.snapshot_seconds) is not None:
                self.planner.snapshots = SnapshotCost(snapshot, self.native.rollback)
            self.decoder.exact_widths = calibration.exact or (1,)

    def calibrate(self, cancel: CancelToken) -> None:
        """Time a few passes. If the exact widths are certain or quickly probed, find them too."""
        cancel.check()
        self.decoder.forget()
        calibration = calibrate(self.native, self.native.vocab)
        self._adopt(calibration)
        if self.native.invariant:
            self._set_exact(tuple(range(1, min(MAX_WIDTH, self.native.batch) + 1)))
        elif self.native.ring:  # its cells' order depends on the guesses, which no probe shows
            self._set_exact((1,))
        elif probe.expected_seconds(calibration.seconds) < _QUICK_PROBE_SECONDS:
            self.probe(cancel)
        files.write_cache(self.file(), self.calibration)

    def _set_exact(self, widths: tuple[int, ...]) -> None:
        assert self.calibration
        self.calibration = replace(self.calibration, exact=widths)
        self.decoder.exact_widths = widths

    @property
    def needs_probe(self) -> bool:
        known = self.calibration
        return known is not None and known.rewinds and known.exact is None

    def probe(
        self, cancel: CancelToken, report: Callable[[float], None] = lambda fraction: None
    ) -> None:
        """Find the exact widths, on a cache of its own so that the chat's stays as it is.

        If it is cancelled, the next call carries on.
        """
        assert self.calibration
        seconds = self.calibration.seconds

        def progress(fraction: float) -> None:
            cancel.check()
            report(fraction)

        if self._probe is None:
            with contextlib.suppress(OutOfMemory):
                twin = self.native.twin(min(self.native.n_ctx, probe.CONTEXT))
                self._probe = twin, probe.Probe(twin, twin.vocab, seconds)
        if self._probe:
            twin, running = self._probe
            with cancel.interrupting(twin.interrupt):
                self._set_exact(running.run(progress))
            self._end_probe()
        else:  # a full GPU has room for no second cache, but soon reads the chat again
            self.decoder.forget()
            try:
                self._set_exact(probe.Probe(self.native, self.native.vocab, seconds).run(progress))
            finally:
                self.native.truncate(0)
        files.write_cache(self.file(), self.calibration)

    def _end_probe(self) -> None:
        if self._probe:
            self._probe[0].close()
        self._probe = None

    def close(self) -> None:
        self._end_probe()
        self.native.close()

    def prompts(self, override: str | None) -> PromptBuilder:
        """`override` is a template's text or the path of one."""
        if self._prompts is None or self._prompts[0] != override:
            source = override or self._template
            if override and "{" not in override:
                source = text.decode(
                    files.read_limited(files.expand(override), _MAX_TEMPLATE_BYTES)
                )
            template = ChatTemplate(source, self.native.vocab, self._sandbox)
            self._prompts = override, PromptBuilder(self.native.vocab, template, self.native.n_ctx)
        return self._prompts[1]

    @functools.cached_property
    def matchers(self) -> "Matchers":
        from tui.prompt.schema import Matchers

        return Matchers(self.native.vocab)

    def why_plain(self, speculation: Speculation) -> str | None:
        """Why there can be no guessing, if that is so."""
        if self.calibration is None:
            return "it isn't calibrated; choosing a draft does that"
        if not self.calibration.rewinds:
            return "its cache can't be rewound"
        if self.needs_probe and speculation.exact is not False:
            return "exactness is yet to be checked"
        if speculation.exact and len(self.decoder.exact_widths) == 1:
            where = "on a ring cache" if self.native.ring else "on this machine"
            return f"no wider pass is exact {where}, and exact is insisted on"
        return None

    def widths(self, speculation: Speculation) -> tuple[int, ...]:
        if self.calibration is None or self.why_plain(speculation):
            return (1,)
        usual: Iterable[int] = sorted(self.calibration.seconds)
        if speculation.draft_tokens:
            usual = range(1, min(MAX_WIDTH, self.native.batch) + 1)
        exact = self.decoder.exact_widths
        if speculation.exact is False or len(exact) == 1:
            return tuple(usual)
        return tuple(width for width in usual if width in exact)

    def is_exact(self, speculation: Speculation) -> bool:
        return set(self.widths(speculation)) <= set(self.decoder.exact_widths)

    def remember_costs(self) -> None:
        if self.calibration:
            seconds = self.planner.costs.corrected(_CORRECTION_KEPT)
            files.write_cache(self.file(), replace(self.calibration, seconds=seconds))
