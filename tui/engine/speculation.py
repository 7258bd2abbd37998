"""Setting up a target's drafters, and storing what is learned about each pair."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tui.base import files
from tui.config.settings import Speculation
from tui.decoding.calibration import DraftProfile
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.earlier_replies import EarlierRepliesDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.protocol import DRAFT, Drafter
from tui.decoding.drafters.schema import SchemaDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.backoff import DrafterBackoff
from tui.decoding.planning.planner import DraftSetup
from tui.engine.draft import OFF, Draft, feature_head_of
from tui.engine.draft_pool import DraftPool
from tui.engine.drafter_kinds.table import kind_of
from tui.engine.generation import Generation
from tui.engine.slots import Slot
from tui.engine.target import Target

# A draft is timed in this many runs, and the fastest counts. One that was timed only on a busy
# machine would seem too slow to run, and so would never be timed again.
_TIMINGS = 3


class _Pair(NamedTuple):
    file: Path
    profile: DraftProfile
    acceptance: AcceptanceModel
    backoffs: defaultdict[int, DrafterBackoff]  # by slot


class _FreeDrafters:
    """One slot's drafters that run no model."""

    def __init__(self) -> None:
        self.schema, self.earlier_replies = SchemaDrafter(), EarlierRepliesDrafter()
        self.lookups = [LookupDrafter(), self.earlier_replies, TokenRecyclingDrafter()]
        self.reply_tokens: dict[str, list[int]] = {}


class Speculator:
    """Each slot has drafters of its own. Everything here runs on the engine's thread."""

    def __init__(self, target: Target, pool: DraftPool) -> None:
        self._target = target
        self._pool = pool
        self._in_use: tuple[Draft, Speculation] = OFF, Speculation()
        self._setups: dict[int, DraftSetup] = {}  # for the draft in use, by slot
        self._free = [_FreeDrafters() for _ in target.slots]
        self._neural: dict[str, dict[int, Drafter]] = {}  # by the draft's key, and then by slot
        self._costs: dict[str, DrafterCosts] = {}  # by the draft's key
        self._pair: _Pair | None = None

    def use(self, draft: Draft, speculation: Speculation) -> None:
        """Set the draft in use, which must be in the pool. It is safe between two rounds."""
        self.save()
        self._in_use, self._setups = (OFF, speculation), {}
        self._target.keep_features_for(feature_head_of(draft))
        self._target.pad_passes_for(speculation)
        if not self._can_speculate(draft, speculation):
            return
        if self._pair is None or self._pair.file != self._profile_file(draft):
            profile = self._profile(draft)
            acceptance = AcceptanceModel(profile.weights)
            acceptance.limit_decline(profile.initial_weights)
            file = self._profile_file(draft)
            self._pair = _Pair(file, profile, acceptance, defaultdict(DrafterBackoff))
        self._in_use = draft, speculation
        self.setup(self._target.slots[0])  # so that a draft that can't run fails here

    def setup(self, slot: Slot) -> DraftSetup:
        """For the draft in use."""
        if slot.index not in self._setups:
            (draft, speculation), lookups = self._in_use, self._free[slot.index].lookups
            self._setups[slot.index] = (
                self._new_setup(draft, speculation, self._pair, slot, lookups)
                if self._pair and draft != OFF
                else DraftSetup()
            )
        return self._setups[slot.index]

    def setup_of(self, generation: Generation) -> DraftSetup:
        """For a running request."""
        assert generation.slot
        if trial := generation.request.trial:
            planner = generation.sequence.planner
            return planner.setup if planner.failure else trial.setup
        setup = self.setup(generation.slot)
        if generation.has_neural_drafter:
            return setup
        return dataclasses.replace(setup, drafters=[d for d in setup.drafters if not d.neural])

    def trial_setup(self, draft: Draft, speculation: Speculation) -> DraftSetup:
        """A fresh setup for a race: nothing cached, learned or saved. Call `use` afterwards."""
        for key in list(self._neural):
            self.drop(key)
        self._target.keep_features_for(feature_head_of(draft))
        self._target.pad_passes_for(speculation)
        if not self._can_speculate(draft, speculation):
            return DraftSetup()
        profile = self._profile(draft)
        acceptance = AcceptanceModel(profile.initial_weights)
        pair = _Pair(self._profile_file(draft), profile, acceptance, defaultdict(DrafterBackoff))
        lookups = [LookupDrafter(), TokenRecyclingDrafter()]
        return self._new_setup(draft, speculation, pair, self._target.slots[0], lookups)

    def _can_speculate(self, draft: Draft, speculation: Speculation) -> bool:
        return draft != OFF and not self._target.why_plain(speculation)

    def _new_setup(
        self,
        draft: Draft,
        speculation: Speculation,
        pair: _Pair,
        slot: Slot,
        lookups: Sequence[Drafter],
    ) -> DraftSetup:
        neural = self._neural_drafter(draft, pair.profile, slot)
        schema = self._free[slot.index].schema
        free = [schema, *(lookups if speculation.lookup or not neural else ())]
        return DraftSetup(
            [*free, neural] if neural else free,
            self._target.widths(speculation),
            speculation.draft_tokens,
            self._target.snapshot_cost,
            pair.acceptance,
            pair.backoffs[slot.index],
            speculation.exact,
        )

    def _neural_drafter(self, draft: Draft, profile: DraftProfile, slot: Slot) -> Drafter | None:
        target, kind = self._target, kind_of(draft, self._target.info)
        if kind is None:
            return None
        if draft.key not in self._neural:
            self._empty_cache(draft, target.slots)
            self._neural[draft.key] = {}
            costs = DrafterCosts(profile.seconds, lambda: target.decoder.costs.slowdown)
            self._costs[draft.key] = costs
        drafters = self._neural[draft.key]
        if slot.index not in drafters:
            native = self._pool.use(draft.key).native.sequence(slot.index)
            drafters[slot.index] = kind.create(native, target, slot, self._costs[draft.key])
        return drafters[slot.index]

    def _empty_cache(self, draft: Draft, slots: Sequence[Slot]) -> None:
        for slot in slots:
            self._pool.use(draft.key).native.sequence(slot.index).truncate(0)

    def make_room_in_draft(self, slot: Slot) -> bool:
        """The draft's KV cache is full. Empty this slot's part of it, and that of the idle slots.

        False if no idle slot had a part, so that the running ones need it all.
        """
        draft = self._in_use[0]
        if (drafters := self._neural.get(draft.key)) is None:  # lookup has taken its place
            return True
        idle = [s for s in self._target.slots if not s.is_busy and s.index in drafters]
        self._empty_cache(draft, [slot, *idle])
        for emptied in (slot, *idle):
            drafters.pop(emptied.index, None)
            self._setups.pop(emptied.index, None)
        return bool(idle)

    def _profile_file(self, draft: Draft) -> Path:
        if kind_of(draft, self._target.info):
            return self._target.measurements_file(self._pool.use(draft.key))
        return self._target.measurements_file().with_suffix(".lookup.json")

    def _profile(self, draft: Draft) -> DraftProfile:
        """The stored profile of this pair. The draft is timed first, if that is due."""
        target, kind, file = (
            self._target,
            kind_of(draft, self._target.info),
            self._profile_file(draft),
        )
        known: DraftProfile | None = files.read_cache(file, DraftProfile)
        if kind is None or (known and known.timings >= _TIMINGS):
            return known or DraftProfile({}, {}, {})
        self.drop(draft.key)
        self._empty_cache(draft, target.slots)
        timed, agreement = kind.measure(self._pool.use(draft.key).native, target)
        seconds = {width: s / target.decoder.costs.slowdown for width, s in timed.items()}
        if known:
            fastest = {width: min(s, known.seconds.get(width, s)) for width, s in seconds.items()}
            profile = replace(known, seconds=fastest, timings=known.timings + 1)
        else:
            initial = AcceptanceModel(None if agreement else {DRAFT: 0.0})
            initial.reassess(DRAFT, agreement)
            profile = DraftProfile(seconds, initial.weights, initial.weights)
        files.write_cache(file, profile)
        return profile

    def set_earlier_replies(self, slot: Slot, replies: Sequence[str]) -> None:
        """Let this slot's prompt lookup quote these replies, and no others."""
        free, encode = self._free[slot.index], self._target.native.vocab.encode
        free.reply_tokens = {r: free.reply_tokens.get(r) or encode(r) for r in replies}
        free.earlier_replies.index(list(free.reply_tokens.values()))

    def drop(self, draft_key: str) -> None:
        """Forget a draft's drafters, because its KV cache is about to be emptied or freed."""
        self._neural.pop(draft_key, None)
        self._costs.pop(draft_key, None)

    def save(self) -> None:
        """Store the acceptance weights and the pass costs that have been learned."""
        if pair := self._pair:
            files.write_cache(pair.file, replace(pair.profile, weights=pair.acceptance.weights))
            self._target.save_costs()

    def release_pair(self) -> None:
        """Store what has been learned, and have the next `use` read it from the file again."""
        self.save()
        self._pair = None
