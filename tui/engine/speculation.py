"""Setting up a target's drafters, and keeping what is learned about each pair."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tui.base import files
from tui.config.settings import Speculation
from tui.decoding.calibration import DraftProfile, profile_draft, time_head
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.earlier_replies import EarlierRepliesDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.mtp import MtpDrafter
from tui.decoding.drafters.protocol import DRAFT, Drafter
from tui.decoding.drafters.schema import SchemaDrafter
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.engine.loading import ResidentDraft
from tui.engine.target import Target

# A draft that was timed on a busy machine would seem too dear to ask, and never be timed again.
_TIMINGS = 3


class Speculator:
    """Everything here runs on the engine's thread."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lookup, self._recall, self._recycling = (
            LookupDrafter(),
            EarlierRepliesDrafter(),
            TokenRecyclingDrafter(),
        )
        self._forced = SchemaDrafter()
        self._recalled: dict[str, list[int]] = {}
        self._drafters: dict[str, Drafter] = {}
        self._pair: tuple[Path, DraftProfile] | None = None

    def use(self, speculate: bool, draft: ResidentDraft | None, speculation: Speculation) -> None:
        """Set who guesses. It is safe between two rounds."""
        target, planner = self._target, self._target.planner
        speculate = speculate and not target.why_plain(speculation)
        planner.widths = target.widths(speculation) if speculate else (1,)
        planner.fixed = speculation.draft_tokens
        looks_up = speculate and (speculation.lookup or not draft)
        planner.drafters = [self._lookup, self._recall, self._recycling] if looks_up else []
        if not speculate:
            return
        planner.drafters = [self._forced, *planner.drafters]
        file = target.file(draft) if draft else target.file().with_suffix(".lookup.json")
        if self._pair is None or self._pair[0] != file:
            known = files.read_cache(file, DraftProfile)
            if known is None or (draft and known.times < _TIMINGS):
                known = self._try_out(draft, known)
            self._pair, planner.odds = (file, known), AcceptanceModel(known.learned)
            planner.odds.forgive(known.first_opinion)
            self._remember_pair()
        if draft:
            if draft.loaded.key not in self._drafters:
                self._drafters[draft.loaded.key] = self._drafter(draft, self._pair[1])
            planner.drafters = [*planner.drafters, self._drafters[draft.loaded.key]]

    def _drafter(self, draft: ResidentDraft, timed: DraftProfile) -> Drafter:
        from tui.native.head import NativeHead

        native, target = draft.native, self._target
        meter = DrafterCosts(timed.seconds, lambda: target.planner.costs.slowdown)
        native.truncate(0)
        if isinstance(native, NativeHead):
            return MtpDrafter(native, target.native.n_vocab, meter)
        return ModelDrafter(native, target.native.n_vocab, meter)

    def _try_out(self, draft: ResidentDraft | None, known: DraftProfile | None) -> DraftProfile:
        from tui.native.head import NativeHead

        if draft is None:
            return DraftProfile({}, {}, {})
        target = self._target
        assert target.calibration
        self.drop(draft.loaded.key)
        agreement: list[bool] = []  # a head was trained for this target, and is presumed good
        if isinstance(draft.native, NativeHead):
            timed = time_head(draft.native, len(target.decoder.cache))
        else:
            timed, agreement = profile_draft(draft.native, target.calibration)
        seconds = {width: s / target.planner.costs.slowdown for width, s in timed.items()}
        if known:
            least = {width: min(s, known.seconds.get(width, s)) for width, s in seconds.items()}
            return replace(known, seconds=least, times=known.times + 1)
        odds = AcceptanceModel({DRAFT: 0.0} if not agreement else None)
        odds.reassess(DRAFT, agreement)
        return DraftProfile(seconds, odds.learned, odds.learned)

    def recall(self, replies: Sequence[str]) -> None:
        """Let lookup quote these replies, and no others."""
        known, encode = self._recalled, self._target.native.vocab.encode
        self._recalled = {reply: known.get(reply) or encode(reply) for reply in replies}
        self._recall.read(list(self._recalled.values()))

    def drop(self, draft_key: str) -> None:
        """Forget what a draft has read."""
        self._drafters.pop(draft_key, None)

    def start_trial(
        self, draft: ResidentDraft | None, speculate: bool, speculation: Speculation
    ) -> None:
        """`use`, with drafters that have read and learned nothing, and will keep nothing."""
        self._drafters.clear()
        self._lookup = LookupDrafter()
        self.recall(())
        self.use(speculate, draft, speculation)
        if self._pair:
            self._target.planner.odds, self._pair = (
                AcceptanceModel(self._pair[1].first_opinion),
                None,
            )

    def _remember_pair(self) -> None:
        if self._pair:
            file, known = self._pair
            files.write_cache(file, replace(known, learned=self._target.planner.odds.learned))

    def remember(self) -> None:
        """Keep what the last reply taught."""
        if self._pair:
            self._remember_pair()
            self._target.remember_costs()
