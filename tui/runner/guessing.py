"""Setting up a target's drafters, and keeping what is learned about each pair."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tui import files
from tui.engine.calibration import Audition, audition, time_head
from tui.engine.costs import Meter
from tui.engine.drafters.forced import Forced
from tui.engine.drafters.head import HeadDrafter
from tui.engine.drafters.lookup import Lookup
from tui.engine.drafters.model import ModelDrafter
from tui.engine.drafters.protocol import DRAFT, Drafter
from tui.engine.drafters.recall import Recall
from tui.engine.drafters.recycling import Recycling
from tui.engine.odds import Odds
from tui.runner.loading import ResidentDraft
from tui.runner.target import Target
from tui.settings import Speculation

# A draft that was timed on a busy machine would seem too dear to ask, and never be timed again.
_TIMINGS = 3


class Guessing:
    """Everything here runs on the engine's thread."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lookup, self._recall, self._recycling = Lookup(), Recall(), Recycling()
        self._forced = Forced()
        self._recalled: dict[str, list[int]] = {}
        self._drafters: dict[str, Drafter] = {}
        self._pair: tuple[Path, Audition] | None = None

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
            known = files.read_cache(file, Audition)
            if known is None or (draft and known.times < _TIMINGS):
                known = self._try_out(draft, known)
            self._pair, planner.odds = (file, known), Odds(known.learned)
            planner.odds.forgive(known.first_opinion)
            self._remember_pair()
        if draft:
            if draft.loaded.key not in self._drafters:
                self._drafters[draft.loaded.key] = self._drafter(draft, self._pair[1])
            planner.drafters = [*planner.drafters, self._drafters[draft.loaded.key]]

    def _drafter(self, draft: ResidentDraft, timed: Audition) -> Drafter:
        from tui.native.head import NativeHead

        native, target = draft.native, self._target
        meter = Meter(timed.seconds, lambda: target.planner.costs.slowdown)
        native.truncate(0)
        if isinstance(native, NativeHead):
            return HeadDrafter(native, target.native.n_vocab, meter)
        return ModelDrafter(native, target.native.n_vocab, meter)

    def _try_out(self, draft: ResidentDraft | None, known: Audition | None) -> Audition:
        from tui.native.head import NativeHead

        if draft is None:
            return Audition({}, {}, {})
        target = self._target
        assert target.calibration
        self.drop(draft.loaded.key)
        agreement: list[bool] = []  # a head was trained for this target, and is presumed good
        if isinstance(draft.native, NativeHead):
            timed = time_head(draft.native, len(target.decoder.cache))
        else:
            timed, agreement = audition(draft.native, target.calibration)
        seconds = {width: s / target.planner.costs.slowdown for width, s in timed.items()}
        if known:
            least = {width: min(s, known.seconds.get(width, s)) for width, s in seconds.items()}
            return replace(known, seconds=least, times=known.times + 1)
        odds = Odds({DRAFT: 0.0} if not agreement else None)
        odds.reassess(DRAFT, agreement)
        return Audition(seconds, odds.learned, odds.learned)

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
        self._lookup = Lookup()
        self.recall(())
        self.use(speculate, draft, speculation)
        if self._pair:
            self._target.planner.odds, self._pair = Odds(self._pair[1].first_opinion), None

    def _remember_pair(self) -> None:
        if self._pair:
            file, known = self._pair
            files.write_cache(file, replace(known, learned=self._target.planner.odds.learned))

    def remember(self) -> None:
        """Keep what the last reply taught."""
        if self._pair:
            self._remember_pair()
            self._target.remember_costs()
