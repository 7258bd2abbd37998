"""A loaded target with all that belongs to it: its decoder, KV cache, template and measurements."""

import contextlib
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
from tui.decoding.kv_cache import Checkpoint, ImageDecoder
from tui.decoding.planning.draft_value import SnapshotCost
from tui.engine.jobs import CancelToken
from tui.engine.loading import Resident, ResidentDraft
from tui.engine.slots import Slot, slots_of
from tui.engine.vision import Vision
from tui.library.feature_heads import kept_rows
from tui.library.info import FeatureHead
from tui.prompt.builder import PromptBuilder
from tui.prompt.prompt import Prompt
from tui.prompt.template import ChatTemplate, Sandbox

if TYPE_CHECKING:
    from tui.native.model import NativeModel
    from tui.prompt.schema import Matchers

_MAX_TEMPLATE_BYTES = 1 << 20
_QUICK_PROBE_SECONDS = 1.0
# A GPU has width to spare. Where a CPU takes part, padding must not slow plain passes by much.
_GPU_PADDED_WIDTH, _CPU_PADDED_WIDTH, _MAX_PADDING_COST = 8, 4, 1.5
_CORRECTION_KEPT = 0.5  # the share of the live correction to the cost curve that is saved


class Target:
    """Everything here runs on the engine's thread."""

    def __init__(
        self,
        resident: Resident["NativeModel"],
        template: str,
        conditions: str,
        cache_folder: Path,
        sandbox: Sandbox,
        vision: Vision | None = None,
    ) -> None:
        """`conditions` names whatever else affects speed or rounding: the build, the devices."""
        self.resident = resident
        self.vision = vision
        self.info = resident.loaded.model
        self.native = resident.native
        self.decoder = Decoder(self.native.vocab, CostCurve({1: 0.05}))
        self.slots = slots_of(self.native)
        self.cache = self.slots[0].cache  # measurements use this slot, and empty the others
        self.calibration: Calibration | None = None
        self._template = template
        self.sandbox = sandbox
        self._measurements = cache_folder / "measurements"
        self._conditions = (conditions, platform.node(), platform.machine())
        self._builder: tuple[str | None, PromptBuilder] | None = None
        self._matchers: dict[frozenset[int], Matchers] = {}
        self._probe: tuple[NativeModel, probe.Probe] | None = None
        self._set_calibration(files.read_cache(self.measurements_file(), Calibration))

    @property
    def conditions(self) -> str:
        """Identifies all that the KV cache's content depends on, apart from its tokens."""
        options = self.native.options
        stem = self.measurements_file().stem
        return f"{stem} {options.cache_type} {options.n_ctx} {options.batch}"

    def measurements_file(self, *drafts: ResidentDraft) -> Path:
        """Where the target's measurements are stored, alone or with a draft."""
        options = self.native.options
        facts: list[object] = [self._conditions, options.hidden, options.rollback, probe.VERSION]
        for resident in (self.resident, *drafts):
            placed = resident.placement
            # The context size counts, as a probe on a short one says nothing about a longer one.
            facts += (
                resident.loaded.key,
                placed.layers,
                placed.cpu_experts,
                placed.swa_ring,
                resident.threads,
                resident.loaded.kernels,
                min(placed.n_ctx, probe.context_size(self.native)),
            )
        return self._measurements / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.json"

    def _set_calibration(self, calibration: Calibration | None) -> None:
        if calibration and 1 in calibration.seconds and min(calibration.seconds.values()) > 0:
            self.calibration = calibration
            self.decoder.costs, self.decoder.padded_width = CostCurve(calibration.seconds), None
            if not calibration.rolls_back:
                self.native.rollback_depth = 0
            self._set_exact(calibration.exact, calibration.padded_width)

    def keep_features_for(self, head: FeatureHead | None) -> None:
        """Expose the layers that this head reads. With None, no pass pays for features."""
        for slot in self.slots:
            slot.cache.keep_features(*((head.layers, kept_rows(head)) if head else ((), 0)))

    @property
    def keeps_idle_slots(self) -> bool:
        """Whether a lone sequence is as well off beside other slots' tokens as without them.

        They scatter its cells. That changes the rounding on llama.cpp's kernels, and lets cells
        that have left a sliding window be overwritten, which an edit would need.
        """
        return self.native.batch_invariant and not self.native.sliding_window

    def adopt(
        self, slot: Slot, tokens: list[int], checkpoints: list[Checkpoint], inexact_from: int | None
    ) -> None:
        """Note a saved KV cache in an emptied slot. Beside others, its cells may lie anywhere."""
        is_displaced = not self.native.batch_invariant and any(s.cache.tokens for s in self.slots)
        slot.cache.adopt(tokens, checkpoints, 0 if is_displaced else inexact_from)

    @property
    def snapshot_cost(self) -> SnapshotCost | None:
        """None for a target that needs no snapshots."""
        if self.calibration is None or self.calibration.snapshot_seconds is None:
            return None
        return SnapshotCost(self.calibration.snapshot_seconds, self.native.rollback_depth)

    @property
    def _every_width(self) -> tuple[int, ...]:
        return tuple(range(1, min(MAX_WIDTH, self.native.batch) + 1))

    def calibrate(self, cancel: CancelToken) -> None:
        """Time a few passes. If the exact widths are certain or quickly probed, find them too."""
        cancel.check()
        self.cache.clear()
        calibration = calibrate(self.native, self.native.vocab)
        self._set_calibration(calibration)
        if self.native.batch_invariant:
            self._set_exact(self._every_width)
        elif self.native.swa_ring:  # its cells' order depends on the drafts, which no probe shows
            self._set_exact((1,))
        elif probe.expected_seconds(calibration.seconds) < _QUICK_PROBE_SECONDS:
            self.probe(cancel)
        files.write_cache(self.measurements_file(), self.calibration)

    def _set_exact(self, widths: tuple[int, ...] | None, padded_width: int | None = None) -> None:
        """None means that they are yet to be probed."""
        assert self.calibration
        self.calibration = replace(self.calibration, exact=widths, padded_width=padded_width)
        self.decoder.exact_widths = widths or (1,)
        # A probe tests only some widths, so only batch invariance can cover them all.
        self.decoder.assumes_invariance = widths == self._every_width
        is_probed = not self.decoder.assumes_invariance
        self.decoder.probed_length = probe.checked_length(self.native) if is_probed else None

    @property
    def _width_to_pad_to(self) -> int:
        """0 where padding can't be used."""
        assert self.calibration
        placement, costs = self.resident.placement, CostCurve(self.calibration.seconds)
        width = min(
            _GPU_PADDED_WIDTH if placement.is_all_on_gpu else _CPU_PADDED_WIDTH, self.native.batch
        )
        if not self.native.rewindable:  # it must drop the filler in place
            width = min(width, self.native.rollback_depth + 1)
        is_cheap = placement.is_all_on_gpu or costs(width) <= _MAX_PADDING_COST * costs(1)
        return width if is_cheap else 0

    def _padded_width(self, speculation: Speculation) -> int | None:
        return self.calibration.padded_width if self.calibration and speculation.exact else None

    def pad_passes_for(self, speculation: Speculation) -> None:
        """With `--exact`, pad every pass if that is what makes speculation lossless here."""
        width = self._padded_width(speculation)
        if self.calibration and width != self.decoder.padded_width:
            costs = CostCurve(self.calibration.seconds)
            flat = CostCurve({1: costs(width), width: costs(width)}) if width else None
            self.decoder.costs, self.decoder.padded_width = flat or costs, width

    def check_invariance(self) -> bool:
        """True once, if a pass has met an operation that isn't batch-invariant.

        The exact widths that rested on invariance are then unknown, and need a probe.
        """
        if self.native.batch_invariant or not self.decoder.assumes_invariance:
            return False
        self._set_exact(None)
        files.write_cache(self.measurements_file(), self.calibration)
        return True

    @property
    def needs_probe(self) -> bool:
        known = self.calibration
        return known is not None and known.rewinds and known.exact is None

    def probe(
        self,
        cancel: CancelToken,
        report: Callable[[float], None] = lambda fraction: None,
        before_overwriting: Callable[[], None] = lambda: None,
    ) -> None:
        """Find the exact widths. If it is cancelled, the next call carries on.

        It runs on a second context, so that the chat's KV cache stays as it is. Where there is no
        memory for one, it calls `before_overwriting` and uses the target's own.
        """
        assert self.calibration
        seconds = self.calibration.seconds

        def progress(fraction: float) -> None:
            cancel.check()
            report(fraction)

        if self._probe is None:
            with contextlib.suppress(OutOfMemory):
                twin = self.native.with_new_context(probe.context_size(self.native))
                self._probe = twin, probe.Probe(twin, twin.vocab, seconds, self._width_to_pad_to)
        if self._probe:
            twin, running = self._probe
            with cancel.interrupting(twin.interrupt):
                self._set_exact(*running.run(progress))
            self._end_probe()
        else:
            before_overwriting()
            self.cache.clear()
            try:
                running = probe.Probe(
                    self.native, self.native.vocab, seconds, self._width_to_pad_to
                )
                self._set_exact(*running.run(progress))
            finally:
                self.native.truncate(0)
        for slot in self.slots:
            slot.cache.confirm_exact(self.decoder.exact_widths)
        files.write_cache(self.measurements_file(), self.calibration)

    def _end_probe(self) -> None:
        if self._probe:
            self._probe[0].close()
        self._probe = None

    def close(self) -> None:
        self._end_probe()
        if self.vision:
            self.vision.close()
        self.native.close()

    def prompt_builder(self, override: str | None) -> PromptBuilder:
        """`override` is a chat template's text or path, to use in place of the model's own."""
        if self._builder is None or self._builder[0] != override:
            source = override or self._template
            if override and "{" not in override:
                source = text.decode(
                    files.read_limited(files.expand(override), _MAX_TEMPLATE_BYTES)
                )
            template = ChatTemplate(source, self.native.vocab, self.sandbox)
            image_tokens = self.vision.tokens if self.vision else None
            builder = PromptBuilder(self.native.vocab, template, self.native.n_ctx, image_tokens)
            self._builder = override, builder
        return self._builder[1]

    def image_decoder(self, slot: Slot, prompt: Prompt, cancel: CancelToken) -> ImageDecoder | None:
        return self.vision.decoder(slot.native, prompt.images, cancel) if self.vision else None

    def matchers(self, markers: frozenset[int]) -> "Matchers":
        """`markers` are the special tokens of a notation for tool calls, if the grammar has one."""
        from tui.prompt.schema import Matchers

        if markers not in self._matchers:
            self._matchers[markers] = Matchers(self.native.vocab, markers)
        return self._matchers[markers]

    def why_plain(self, speculation: Speculation) -> str | None:
        """Why the target can't speculate, as a clause. None if it can."""
        if self.calibration is None:
            return "it isn't calibrated; choosing a draft does that"
        if not self.calibration.rewinds:
            return "its KV cache can't be rolled back"
        if self.needs_probe and speculation.exact:
            return "whether that is lossless is yet to be checked"
        if (
            speculation.exact
            and len(self.decoder.exact_widths) == 1
            and not self._padded_width(speculation)
        ):
            where = "with a ring-buffer KV cache" if self.native.swa_ring else "on this machine"
            return f"it isn't lossless {where}, and `--exact` requires that"
        return None

    def widths(self, speculation: Speculation) -> tuple[int, ...]:
        """The batch widths that the planner may choose from."""
        if self.calibration is None or self.why_plain(speculation):
            return (1,)
        if padded := self._padded_width(speculation):
            return tuple(range(1, padded + 1))
        usual: Iterable[int] = sorted(self.calibration.seconds)
        if speculation.draft_tokens:
            usual = self._every_width
        exact = self.decoder.exact_widths
        if speculation.exact is False or len(exact) == 1:
            return tuple(usual)
        return tuple(width for width in usual if width in exact)

    def is_exact(self, speculation: Speculation) -> bool:
        is_padded = bool(self._padded_width(speculation))
        return is_padded or set(self.widths(speculation)) <= set(self.decoder.exact_widths)

    def save_costs(self) -> None:
        if self.calibration and not self.decoder.padded_width:
            seconds = self.decoder.costs.corrected(_CORRECTION_KEPT)
            files.write_cache(self.measurements_file(), replace(self.calibration, seconds=seconds))
