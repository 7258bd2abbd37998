"""Which passes are allowed, and whether a reply may claim to be lossless.

A reply is lossless if all its logits equal those of plain decoding, alone, bit for bit. That holds
for any pass while the model is batch-invariant. Otherwise it holds only for the passes that a probe
has found exact, in a cache that has had no company. On a GPU, passes are padded and requests take
turns by default where that is cheap. Only the probe's stored timings decide that, never the draft.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tui.config.settings import LOSSLESS_COST, MAX_WIDTH, Speculation
from tui.decoding import probe, reply_costs
from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.calibration import Calibration
from tui.decoding.costs import CostCurve
from tui.decoding.probe import CACHE_PADDING, Exactness

# A GPU has width to spare. Where a CPU takes part, padding must not slow plain passes by much.
_PADDINGS, _MAX_PADDING_COST = (2, 3, 4, 6, 8), 1.5
_USUAL_WIDTH = 4  # of a pass with a draft
_TURNS = 1.5  # the mean time of two replies that take turns, in replies
_CHEAP_TOKENS = 64
_NO_WIDTH = 0  # stands for any cause of rounding but a pass's width


@dataclass
class _Rounding:
    """A cache may differ from plain decoding's from this position on."""

    start: int
    widths: set[int] = field(default_factory=set)  # of the passes that caused it


@functools.cache
def _padding(found: Exactness, by_default: bool, is_required: bool) -> int | None:
    """The best of the cheap widths, or else the best of all, if losslessness needs one."""
    if not found.paddings:
        return None
    curve, has_exact = CostCurve(dict(found.seconds)), len(found.widths) > 1
    costs = {width: curve(width) for width in range(1, _PADDINGS[-1] + 1)}
    unpadded = {width: curve(width) for width in found.widths} if has_exact else costs
    options = {width: reply_costs.padded(costs, width) for width in found.paddings}
    seconds = {width: reply_costs.mixed_seconds(options[width], costs[1]) for width in options}
    cheap = [
        width
        for width in options
        if by_default and reply_costs.share_lost(options[width], unpadded) < LOSSLESS_COST
        if not has_exact or seconds[width] < reply_costs.mixed_seconds(unpadded, costs[1])
    ]
    widths = cheap or (found.paddings if is_required and not has_exact else ())
    return min(widths, key=seconds.__getitem__, default=None)


@functools.cache
def _sharing_pays(found: Exactness, width_alone: int) -> bool:
    costs = CostCurve(dict(found.seconds))
    together = costs(2 * min(width_alone, _USUAL_WIDTH)) / costs(width_alone)
    return 1 - together / _TURNS >= LOSSLESS_COST


class Losslessness:
    def __init__(self, caches: Sequence[KVCache], on_gpu: bool = False) -> None:
        self.has_company = False  # several sequences are running
        self.speculation = Speculation()  # `exact`: True requires losslessness, and None prefers it
        self.calibration: Calibration | None = None
        self.probed: Exactness | None = None
        self._caches, self._on_gpu = caches, on_gpu
        self._model = caches[0].model
        self._every_width = tuple(range(1, min(MAX_WIDTH, self._model.batch) + 1))
        self._rounding: dict[KVCache, _Rounding] = {}

    @property
    def is_invariant(self) -> bool:
        """It ends for good when a pass meets an operation that isn't batch-invariant."""
        return self._model.batch_invariant

    @property
    def exactness(self) -> Exactness | None:
        """None until a probe has told."""
        if self.probed:
            return self.probed
        if self.is_invariant:
            return Exactness(self._every_width)
        # No probe shows an order of cells that depends on the drafts.
        return None if self._caches[0].keeps_order else Exactness((1,))

    @property
    def _exact_widths(self) -> tuple[int, ...]:
        return known.widths if (known := self.exactness) else (1,)

    @property
    def needs_probe(self) -> bool:
        return bool(self.calibration and self.calibration.rewinds and not self.exactness)

    @property
    def awaits_probe(self) -> bool:
        """Whether a probe may yet decide to pad, and so change the text even of a plain reply."""
        exact = self.speculation.exact
        is_open = self.needs_probe or not (self.calibration or self.exactness)
        return is_open and (self._on_gpu if exact is None else exact)

    def paddings_to_probe(self, is_all_on_gpu: bool) -> list[int]:
        assert self.calibration
        widest = min(self._model.batch, self._caches[0].rollback_depth + 1)
        costs = CostCurve(self.calibration.seconds)
        widths = sorted({min(width, widest) for width in _PADDINGS})
        return [w for w in widths if is_all_on_gpu or costs(w) <= _MAX_PADDING_COST * costs(1)]

    def note_probe(self, found: Exactness) -> None:
        """It may clear the passes that were made before it."""
        self.probed = found
        exact = set() if self._chosen_padding else set(found.widths)
        self._rounding = {c: r for c, r in self._rounding.items() if r.widths - exact}

    # Which passes are allowed

    @property
    def allows_company(self) -> bool:
        """Whether others may share a reply's passes, preempt it or move its chunks' ends."""
        return self.is_invariant or not self.speculation.exact

    @property
    def shares_passes(self) -> bool:
        """By default, requests take turns on a GPU if that keeps them lossless at little cost."""
        found, is_default = self.probed, self._on_gpu and self.speculation.exact is None
        if not (is_default and found and (self._chosen_padding or len(found.widths) > 1)):
            return self.allows_company
        return _sharing_pays(found, self._chosen_padding or min(found.widths[-1], _USUAL_WIDTH))

    @property
    def _chosen_padding(self) -> int | None:
        if self.probed is None or self.speculation.exact is False:
            return None
        return _padding(self.probed, self._on_gpu, bool(self.speculation.exact))

    @property
    def padded_width(self) -> int | None:
        """If set, every pass of a reply is filled up to this width. In company that is in vain."""
        return None if self.has_company else self._chosen_padding

    @property
    def why_plain(self) -> str | None:
        """Why the target can't speculate, as a clause. None if it can."""
        if self.calibration is None:
            return "it isn't calibrated; choosing a draft does that"
        if not self.calibration.rewinds:
            return "its KV cache can't be rolled back"
        if not self.speculation.exact or len(self._exact_widths) > 1 or self.padded_width:
            return None
        if self.needs_probe:
            return "whether that is lossless is yet to be checked"
        where = "on this machine" if self._caches[0].keeps_order else "with a ring-buffer KV cache"
        return f"it isn't lossless {where}, and `--exact` requires that"

    @property
    def widths(self) -> Sequence[int]:
        """The widths that one sequence's part of a reply's pass may have."""
        if self.calibration is None or self.why_plain:
            return (1,)
        if padded := self.padded_width:
            return range(1, padded + 1)
        usual = self._every_width if self.speculation.draft_tokens else self.calibration.seconds
        exact = self._exact_widths
        takes_any = self.speculation.exact is False or len(exact) == 1
        return sorted(width for width in usual if takes_any or width in exact)

    def widths_at(self, start: int) -> Sequence[int]:
        """`widths`, for a pass after this many tokens."""
        if (self.is_invariant and not self.probed) or self.speculation.exact is False:
            return self.widths
        # Each token must get the same number of cells as it would in a pass of its own.
        filler = (self.padded_width or 1) - 1
        widest = CACHE_PADDING - (start + filler) % CACHE_PADDING
        if self.speculation.exact:
            widest = min(widest, max(probe.checked_length(self._model) - filler - start, 1))
        return [width for width in self.widths if width <= widest]

    def padding_at(self, start: int) -> int:
        """The width to fill a reply's pass up to, after this many tokens. 0 for none."""
        return min(self.padded_width or 0, self._model.n_ctx - start)

    def usable_context(self, prompt_length: int, limit: int | None = None) -> int:
        """The last pass needs room for its filler."""
        n_ctx = min(self._model.n_ctx, limit or self._model.n_ctx)
        return min(max(n_ctx - (self._chosen_padding or 0) + 2, prompt_length + 1), n_ctx)

    # What a reply may claim

    @property
    def is_promised(self) -> bool:
        """Whether a reply that runs alone will be lossless with a draft."""
        return bool(self._chosen_padding) or set(self.widths) <= set(self._exact_widths)

    def inexact_from(self, cache: KVCache) -> int | None:
        return found.start if (found := self._rounding.get(cache)) else None

    def is_worth_dropping(self, cache: KVCache, reused: int) -> bool:
        """Whether a prompt should read its cached prefix again, so as to be lossless.

        Every prompt of a template starts alike, so a few rounded tokens would stay for ever.
        """
        return cache in self._rounding and reused < _CHEAP_TOKENS and not self._is_scattered(cache)

    def note_prompt(self, cache: KVCache, reused: int) -> None:
        """Cells that are out of order stay so until the cache is emptied."""
        if reused <= (
            (self.inexact_from(cache) or 0) if cache.keeps_order or self.is_invariant else 0
        ):
            self._rounding.pop(cache, None)

    def note_pass(self, cache: KVCache, start: int, width: int | None) -> None:
        """After each part of a pass. `width` is None for a prompt's chunk, which has any width."""
        may_lack_padding = self.awaits_probe or self.padded_width != self._chosen_padding
        if self._is_scattered(cache):
            self._mark(cache, start)
        elif width and may_lack_padding and (width == 1 or not self.awaits_probe):
            self._mark(cache, start, 1 if self.awaits_probe else _NO_WIDTH)
        elif width and width > 1:
            filler = (self.padded_width or 1) - 1
            is_unprobed = (start + filler) % CACHE_PADDING + width > CACHE_PADDING
            is_unprobed |= start + filler + width > probe.checked_length(self._model)
            if is_unprobed and (self.probed or not self.is_invariant):
                self._mark(cache, start)
            elif not filler and width not in self._exact_widths:
                self._mark(cache, start, width)

    def note_copy(self, cache: KVCache, inexact_from: int | None) -> None:
        """The cache has been restored, or shares a prefix. Give the original's `inexact_from`."""
        self._rounding.pop(cache, None)
        if self._is_scattered(cache):
            self._mark(cache, 0)
        elif inexact_from is not None and inexact_from < len(cache):
            self._mark(cache, inexact_from)

    def _is_scattered(self, cache: KVCache) -> bool:
        """llama.cpp's attention sums in the order of the cells, which other slots change."""
        return not self.is_invariant and any(c.tokens for c in self._caches if c is not cache)

    def _mark(self, cache: KVCache, start: int, width: int = _NO_WIDTH) -> None:
        self._rounding.setdefault(cache, _Rounding(start)).widths.add(width)

    def holds_for(self, cache: KVCache, was_preempted: bool) -> bool:
        """Whether the reply in this cache is lossless so far. A preempted one was read again."""
        return cache not in self._rounding and (self.is_invariant or not was_preempted)
