"""A race: times each draft against plain decoding, on the same prompts and in turns."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.base.errors import Cancelled, DeckError, explain
from tui.bench.suite import Case
from tui.config.settings import Settings
from tui.decoding.events import Round
from tui.engine.draft import Draft, feature_head_of
from tui.engine.request import Reply, ReplyEvent, Request, Trial, Trials, seeded
from tui.message.stats import Stats

_SEED = 1


@dataclass(frozen=True)
class Timing:
    """One timed reply: one draft on one prompt, in one run."""

    draft: Draft
    case: int
    workload: str
    run: int
    stats: Stats
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class FailedDraft:
    """A draft that failed, and is left out of the rest of the race."""

    draft: Draft
    reason: str


@dataclass(frozen=True)
class RaceConfig:
    cases: Sequence[Case]
    drafts: Sequence[Draft]
    settings: Settings
    runs: int = 1
    cold: bool = True  # if not, each prompt is prefilled only once


def race(
    trials: Trials,
    config: RaceConfig,
    live: Callable[[Draft, Stats], None] = lambda draft, stats: None,
    decided: Callable[[], bool] = lambda: False,
) -> Generator[Timing | FailedDraft, None, None]:
    """`decided` is called after each run, and may end the race early."""
    settings, drafts = seeded(config.settings, _SEED), list(config.drafts)
    # An EAGLE-3, DFlash or DSpark head gets the prompt's features only from a prefill for its own
    # reply. The other drafts must then prefill too, or their text could differ by rounding.
    cold = config.cold or any(map(feature_head_of, drafts))

    def time_reply(draft: Draft, case: Case) -> Reply | FailedDraft:
        def listen(event: ReplyEvent) -> None:
            if isinstance(event, Round):
                live(draft, event.stats)

        try:
            trial = Trial(trials.setup(draft, settings.speculation))
        except (DeckError, MemoryError) as error:
            return FailedDraft(draft, explain(error))
        case_settings = replace(settings, system=case.system or settings.system)
        reply = trials.reply(Request(case.turns, case_settings, trial=trial, cold=cold), listen)
        if reply.stats.stop_reason == "cancelled":
            raise Cancelled
        return FailedDraft(draft, explain(reply.draft_failure)) if reply.draft_failure else reply

    for run in range(config.runs):
        for index, case in enumerate(config.cases):
            first = (run + index) % max(len(drafts), 1)  # so that no draft always goes first
            for draft in drafts[first:] + drafts[:first]:
                done = time_reply(draft, case)
                if isinstance(done, FailedDraft):
                    drafts.remove(draft)
                    yield done
                else:
                    yield Timing(draft, index, case.workload, run, done.stats, tuple(done.tokens))
        if decided():
            return
