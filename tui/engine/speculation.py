"""Setting up a target's drafters, and storing what is learned about each pair."""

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
from tui.engine.target import Target

# A draft is timed in this many runs, and the fastest counts. One that was timed only on a busy
# machine would seem too slow to run, and so would never be timed again.
_TIMINGS = 3


class _Pair(NamedTuple):
    file: Path
    profile: DraftProfile
    acceptance: AcceptanceModel
    backoff: DrafterBackoff


class Speculator:
    """Everything here runs on the engine's thread."""

    def __init__(self, target: Target, pool: DraftPool) -> None:
        self.setup = DraftSetup()  # for the draft in use
        self._target = target
        self._pool = pool
        self._schema, self._earlier_replies = SchemaDrafter(), EarlierRepliesDrafter()
        self._lookups: list[Drafter] = [
            LookupDrafter(),
            self._earlier_replies,
            TokenRecyclingDrafter(),
        ]
        self._reply_tokens: dict[str, list[int]] = {}
        self._neural: dict[str, Drafter] = {}  # by the draft's key
        self._pair: _Pair | None = None

    def use(self, draft: Draft, speculation: Speculation) -> None:
        """Set the draft in use, which must be in the pool. It is safe between two rounds."""
        self.save()
        self._target.keep_features_for(feature_head_of(draft))
        if not self._can_speculate(draft, speculation):
            self.setup = DraftSetup()
            return
        if self._pair is None or self._pair.file != self._profile_file(draft):
            profile = self._profile(draft)
            acceptance = AcceptanceModel(profile.weights)
            acceptance.limit_decline(profile.initial_weights)
            self._pair = _Pair(self._profile_file(draft), profile, acceptance, DrafterBackoff())
        self.setup = self._setup(draft, speculation, self._pair, self._lookups)

    def trial_setup(self, draft: Draft, speculation: Speculation) -> DraftSetup:
        """A fresh setup for a race: nothing cached, learned or saved. Call `use` afterwards."""
        self._neural.clear()
        self._target.keep_features_for(feature_head_of(draft))
        if not self._can_speculate(draft, speculation):
            return DraftSetup()
        profile = self._profile(draft)
        acceptance = AcceptanceModel(profile.initial_weights)
        pair = _Pair(self._profile_file(draft), profile, acceptance, DrafterBackoff())
        return self._setup(draft, speculation, pair, [LookupDrafter(), TokenRecyclingDrafter()])

    def _can_speculate(self, draft: Draft, speculation: Speculation) -> bool:
        return draft != OFF and not self._target.why_plain(speculation)

    def _setup(
        self, draft: Draft, speculation: Speculation, pair: _Pair, lookups: Sequence[Drafter]
    ) -> DraftSetup:
        neural = self._neural_drafter(draft, pair.profile)
        free = [self._schema, *(lookups if speculation.lookup or not neural else ())]
        return DraftSetup(
            [*free, neural] if neural else free,
            self._target.widths(speculation),
            speculation.draft_tokens,
            self._target.snapshot_cost,
            pair.acceptance,
            pair.backoff,
        )

    def _neural_drafter(self, draft: Draft, profile: DraftProfile) -> Drafter | None:
        target, kind = self._target, kind_of(draft, self._target.info)
        if kind and draft.key not in self._neural:
            native = self._pool.use(draft.key).native
            native.truncate(0)
            costs = DrafterCosts(profile.seconds, lambda: target.decoder.costs.slowdown)
            self._neural[draft.key] = kind.create(native, target, costs)
        return self._neural.get(draft.key)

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

    def set_earlier_replies(self, replies: Sequence[str]) -> None:
        """Let prompt lookup quote these replies, and no others."""
        known, encode = self._reply_tokens, self._target.native.vocab.encode
        self._reply_tokens = {reply: known.get(reply) or encode(reply) for reply in replies}
        self._earlier_replies.index(list(self._reply_tokens.values()))

    def drop(self, draft_key: str) -> None:
        """Forget a draft's drafter, because its KV cache is about to be emptied or freed."""
        self._neural.pop(draft_key, None)

    def save(self) -> None:
        """Store the acceptance weights and the pass costs that have been learned."""
        if pair := self._pair:
            files.write_cache(pair.file, replace(pair.profile, weights=pair.acceptance.weights))
            self._target.save_costs()

    def release_pair(self) -> None:
        """Store what has been learned, and have the next `use` read it from the file again."""
        self.save()
        self._pair = None
