"""A target's drafts: which are in memory, which is in use, and each slot's drafters for it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from tui.base import files
from tui.base.errors import DeckError, KVCacheFull
from tui.config.settings import Speculation
from tui.decoding.calibration import DraftProfile
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cut_vocabulary import CutVocabulary, VocabularyObserver
from tui.decoding.drafters.earlier_replies import EarlierRepliesDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.protocol import DRAFT, Drafter
from tui.decoding.drafters.schema import SchemaDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.backoff import DrafterBackoff
from tui.decoding.planning.draft_value import SnapshotCost
from tui.decoding.planning.planner import DraftSetup
from tui.engine import sequence as sequences
from tui.engine.draft import LOOKUP, OFF, Draft, feature_head_of
from tui.engine.events import DraftFailed, Event, PlacedModel
from tui.engine.loader import DraftHandle
from tui.engine.measurements import Measurements
from tui.engine.target import Slot, Target
from tui.library.feature_heads import kept_rows

if TYPE_CHECKING:
    from tui.engine.drafter_kinds import DrafterKind

# A draft is timed in this many runs, and the fastest counts. One that was timed only on a busy
# machine would seem too slow to run, and so would never be timed again.
_TIMINGS = 3


@dataclass
class _HeldDraft:
    handle: DraftHandle
    kind: "DrafterKind"
    vocabulary: CutVocabulary | None
    costs: DrafterCosts | None = None
    drafters: dict[int, Drafter] = field(default_factory=dict)  # by slot

    def empty(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            self.handle.native.sequence(slot.index).truncate(0)
            self.drafters.pop(slot.index, None)


class _Pair(NamedTuple):
    """What is learned about the target with one draft."""

    file: Path
    profile: DraftProfile
    acceptance: AcceptanceModel
    backoffs: defaultdict[int, DrafterBackoff]  # by slot


class _FreeDrafters:
    """One slot's drafters that run no model."""

    def __init__(self) -> None:
        self.schema, self.earlier_replies = SchemaDrafter(), EarlierRepliesDrafter()
        self.lookups = [LookupDrafter(), self.earlier_replies, TokenRecyclingDrafter()]


class Speculator:
    """Everything here runs on the engine's thread, and is safe between two steps."""

    def __init__(
        self, target: Target, measurements: Measurements, budget: int, emit: Callable[[Event], None]
    ) -> None:
        """`budget` is the memory for drafts that aren't in use."""
        self.draft: Draft = OFF
        self.speculation = Speculation()
        self._target = target
        self._measurements = measurements
        self._budget = budget
        self._emit = emit
        self._held: dict[str, _HeldDraft] = {}  # by the draft's key, the least recently used first
        self._free = [_FreeDrafters() for _ in target.slots]
        self._setups: dict[int, DraftSetup] = {}  # by slot
        self._pair: _Pair | None = None  # unless decoding is plain

    @property
    def in_memory(self) -> tuple[PlacedModel, ...]:
        return tuple(held.handle.placed for held in self._held.values())

    def hold(self, handle: DraftHandle, kind: "DrafterKind") -> None:
        if (key := handle.placed.key) not in self._held:
            self._held[key] = _HeldDraft(handle, kind, kind.cut_vocabulary(handle.native))
        elif self._held[key].handle is not handle:
            handle.native.close()

    def holds(self, draft: Draft) -> bool:
        return draft.key in self._held

    def switch(self, draft: Draft, speculation: Speculation) -> None:
        """A draft with weights must be held. If it can't run, the last one stays."""
        self.speculation = speculation
        try:
            self._use(draft)
        except Exception:
            self.refresh()
            raise

    def refresh(self) -> None:
        """Set the draft up again, after a measurement or a race. If it fails, lookup is used."""
        try:
            self._use(self.draft)
        except (DeckError, MemoryError) as error:
            self._fall_back_to_lookup(error)

    def _fall_back_to_lookup(self, error: Exception) -> None:
        failed = self.draft
        self._use(LOOKUP)
        self._emit(DraftFailed(failed, error))

    def _use(self, draft: Draft) -> None:
        self.save()
        last, self._pair, self._setups = self._pair, None, {}
        if self._prepare_target(draft, self.speculation):
            is_same = last and last.file == self._profile_file(draft)
            self._pair = last if is_same else self._new_pair(draft, has_learned=True)
            self._setup(draft, self._target.slots[0])  # so that a draft that can't run fails here
        self.draft = draft
        self._evict_idle_drafts(keep=draft)

    def _prepare_target(self, draft: Draft, speculation: Speculation) -> bool:
        """False if decoding will be plain. Passes give features only while a head reads them."""
        head, target = feature_head_of(draft), self._target
        for slot in target.slots:
            slot.cache.keep_features(*((head.layers, kept_rows(head)) if head else ((), 0)))
        target.use(speculation)
        return draft != OFF and not target.losslessness.why_plain

    def _evict_idle_drafts(self, keep: Draft) -> None:
        if keep.key in self._held:
            self._held[keep.key] = self._held.pop(keep.key)
        idle = [placed for placed in self.in_memory if placed.key not in (keep.key, self.draft.key)]
        while idle and sum(d.ram.total + sum(d.devices.values()) for d in idle) >= self._budget:
            self._held.pop(idle.pop(0).key).handle.native.close()

    def equip(self, sequence: sequences.Sequence) -> None:
        """Before each step: give a running sequence its slot's drafters for the draft in use."""
        slot, planner, trial = sequence.slot, sequence.planner, sequence.request.trial
        assert slot
        if trial:
            planner.use(planner.setup if planner.failure else trial.setup)
            return
        if sequence.is_prefilling and sequence.request.has_reply:
            self._free[slot.index].earlier_replies.index(sequence.earlier_replies)
        setup = self._setup(self.draft, slot)
        planner.use(setup if sequence.has_neural_drafter else setup.without_neural_drafter())

    def check(self, sequence: sequences.Sequence) -> bool:
        """After each step: act on its draft's failure. True if another draft is then in use."""
        if sequence.request.trial:
            return False
        failure, sequence.planner.failure = sequence.planner.failure, None
        held, slots = self._held.get(self.draft.key), self._target.slots
        if failure is None or held is None:  # another sequence may have met the same failure
            return False
        if not (isinstance(failure, KVCacheFull) and sequence.slot and len(slots) > 1):
            self._fall_back_to_lookup(failure)
            return True
        # With no idle slot's part to take, the running sequences need all of the draft's cache.
        idle = [slot for slot in slots if not slot.is_busy and slot.index in held.drafters]
        sequence.has_neural_drafter = bool(idle)
        held.empty([sequence.slot, *idle])
        self._setups = {}
        return False

    def _setup(self, draft: Draft, slot: Slot) -> DraftSetup:
        if slot.index not in self._setups:
            pair, lookups = self._pair, self._free[slot.index].lookups
            self._setups[slot.index] = (
                self._new_setup(draft, self.speculation, pair, slot, lookups)
                if pair
                else DraftSetup()
            )
        return self._setups[slot.index]

    def trial_setup(self, draft: Draft, speculation: Speculation) -> DraftSetup:
        """A fresh setup for a race: nothing cached, learned or saved. Call `refresh` afterwards."""
        self.save()
        self._pair = None
        self._evict_idle_drafts(keep=draft)
        for held in self._held.values():
            held.costs = None
        if not self._prepare_target(draft, speculation):
            return DraftSetup()
        pair = self._new_pair(draft, has_learned=False)
        lookups = [LookupDrafter(), TokenRecyclingDrafter()]
        return self._new_setup(draft, speculation, pair, self._target.slots[0], lookups)

    def _new_setup(
        self,
        draft: Draft,
        speculation: Speculation,
        pair: _Pair,
        slot: Slot,
        lookups: Sequence[Drafter],
    ) -> DraftSetup:
        assert self._target.calibration
        held = self._held.get(draft.key)
        neural = [self._neural_drafter(held, pair.profile, slot)] if held else []
        free = [self._free[slot.index].schema, *(lookups if speculation.lookup or not held else ())]
        if held and held.vocabulary:
            free.append(VocabularyObserver(held.vocabulary))
        snapshot = SnapshotCost(
            self._target.calibration.snapshot_seconds, slot.cache.rollback_depth
        )
        backoff = pair.backoffs[slot.index]
        return DraftSetup(
            [*free, *neural], speculation.draft_tokens, snapshot, pair.acceptance, backoff
        )

    def _neural_drafter(self, held: _HeldDraft, profile: DraftProfile, slot: Slot) -> Drafter:
        target = self._target
        if held.costs is None:
            held.empty(target.slots)
            held.costs = DrafterCosts(profile.seconds, lambda: target.costs.slowdown)
        if slot.index not in held.drafters:
            native = held.handle.native.sequence(slot.index)
            held.drafters[slot.index] = held.kind.create(native, target, slot, held.costs)
        return held.drafters[slot.index]

    def _profile_file(self, draft: Draft) -> Path:
        if held := self._held.get(draft.key):
            return self._measurements.file_for(held.handle)
        return self._measurements.file_for().with_suffix(".lookup.json")

    def _new_pair(self, draft: Draft, has_learned: bool) -> _Pair:
        """From the stored profile. The draft is timed first, if that is due."""
        file, held = self._profile_file(draft), self._held.get(draft.key)
        profile: DraftProfile | None = files.read_cache(file, DraftProfile)
        if held and not (profile and profile.timings >= _TIMINGS):
            files.write_cache(file, profile := self._timed(held, profile))
        profile = profile or DraftProfile({}, {}, {})
        acceptance = AcceptanceModel(profile.weights if has_learned else profile.initial_weights)
        acceptance.limit_decline(profile.initial_weights)
        return _Pair(file, profile, acceptance, defaultdict(DrafterBackoff))

    def _timed(self, held: _HeldDraft, known: DraftProfile | None) -> DraftProfile:
        held.costs = None
        held.empty(self._target.slots)
        assert self._target.calibration
        timed, agreement = held.kind.measure(
            held.handle.native, self._target.calibration, self._target
        )
        seconds = {width: s / self._target.costs.slowdown for width, s in timed.items()}
        if known:
            fastest = {width: min(s, known.seconds.get(width, s)) for width, s in seconds.items()}
            return replace(known, seconds=fastest, timings=known.timings + 1)
        initial = AcceptanceModel(None if agreement else {DRAFT: 0.0})
        initial.reassess(DRAFT, agreement)
        return DraftProfile(seconds, initial.weights, initial.weights)

    def save(self) -> None:
        """Store the acceptance weights and the pass costs that have been learned."""
        if pair := self._pair:
            files.write_cache(pair.file, replace(pair.profile, weights=pair.acceptance.weights))
            self._measurements.save_costs()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].handle.native.close()
