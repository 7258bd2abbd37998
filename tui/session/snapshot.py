"""Everything that a front end may show, as immutable values."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tui.bench.race import FailedDraft, RaceConfig, Timing
from tui.bench.results import Speedups
from tui.bench.score import Outcome, outcome
from tui.config.settings import Config
from tui.decoding.events import PrefillProgress
from tui.engine.draft import HEAD, LOOKUP, OFF, Draft, DraftModel
from tui.engine.events import Pairing, Progress
from tui.engine.memory_budget import MemoryBudget
from tui.library.devices import Device
from tui.library.info import ModelInfo
from tui.library.pairing import Verdict
from tui.message.stats import Stats
from tui.monitor.readings import Readings
from tui.session.client_replies import ClientReply, Totals
from tui.store.chat import Chat
from tui.store.journal import Unsent
from tui.store.system_prompts import SystemPrompt


@dataclass(frozen=True)
class Requested:
    """What the user has requested. Only this is saved; `Pairing` is what is really in use."""

    settings: Config
    target: ModelInfo | None = None
    draft: Draft = LOOKUP
    profile: str | None = None
    # Where each setting comes from, by dotted key.
    sources: Mapping[str, str] = field(default_factory=dict)
    unsaved: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Listing:
    """The library's models, and how well each would work as a draft for the target."""

    models: tuple[ModelInfo, ...] = ()
    scanning: bool = False
    has_head: bool = False  # the target's file includes an MTP head
    verdicts: tuple[Verdict, ...] = ()
    larger: int = 0  # models that have no verdict here, since they are larger than the target
    speedups: Speedups = field(default_factory=dict)
    last_drafts: dict[str, Draft] = field(default_factory=dict)  # by a target's path

    @functools.cached_property
    def choices(self) -> tuple[Draft, ...]:
        """The drafts, in the order of the digit keys that select them."""
        built_in = (OFF, LOOKUP, HEAD) if self.has_head else (OFF, LOOKUP)
        return (*built_in, *(DraftModel(v.model) for v in self.verdicts if v.compatible))

    @property
    def worth_trying(self) -> list[Draft]:
        """The choices that a race, or cycling through the drafts, includes."""
        left_out = {verdict.model.key for verdict in self.verdicts if not verdict.worth_trying}
        return [draft for draft in self.choices if draft.key not in left_out]

    @property
    def lacks_draft(self) -> bool:
        """Whether the target has no head, and no draft model that is likely to pay."""
        return not self.has_head and all(v.brief or not v.compatible for v in self.verdicts)


@dataclass(frozen=True)
class CallInProgress:
    id: str
    tool: str  # as SERVER/TOOL
    running: bool  # if not, it waits for the user's answer


@dataclass(frozen=True)
class Writing:
    """A reply in progress, or its tool calls."""

    prefill: PrefillProgress | None = None
    stats: Stats | None = None  # from the first token on
    draft_paused: bool = False  # the neural drafter is not being run
    call: CallInProgress | None = None


class LeftOut(NamedTuple):
    """A file or a page that isn't attached with the rest."""

    name: str
    reason: str


@dataclass(frozen=True)
class BoxSize:
    """The size of the message that is being typed."""

    tokens: int
    files: int
    unmatched: tuple[str, ...] = ()  # @paths that name no file
    images: int = 0
    from_folders: tuple[str, ...] = ()  # the files that its folders give
    left_out: tuple[LeftOut, ...] = ()
    problem: str | None = None  # why its files can't be attached


@dataclass(frozen=True)
class Serving:
    address: str
    requests: int = 0  # being answered, or waiting
    stats: Stats | None = None  # of the latest round
    replies: tuple[ClientReply, ...] = ()
    totals: Totals = field(default_factory=Totals)
    passes: int = 0  # of every target, the chat's too
    sequences_in_passes: int = 0
    is_asleep: bool = False  # the main model is unloaded until it is needed

    @property
    def waiting(self) -> int:
        """The requests whose prefill hasn't begun."""
        return max(self.requests - len({reply.number for reply in self.replies}), 0)


@dataclass(frozen=True)
class Race:
    workload: str
    config: RaceConfig
    timings: tuple[Timing, ...] = ()
    failed_drafts: tuple[FailedDraft, ...] = ()  # their timings are left out
    live: tuple[Draft, Stats] | None = None
    finished: bool = False

    @property
    def replies_per_run(self) -> int:
        return len(self.config.cases) * (len(self.config.drafts) - len(self.failed_drafts))

    @property
    def outcome(self) -> Outcome | None:
        return outcome(self.timings, self.config.drafts)

    @property
    def advice(self) -> Draft | None:
        """The draft to adopt. An inconclusive race never advises turning speculation off."""
        result = self.outcome
        return result.choice if result and (result.is_clear or result.choice != OFF) else None

    def after(self, event: Timing | FailedDraft) -> "Race":
        if isinstance(event, Timing):
            return replace(self, timings=(*self.timings, event))
        timings = tuple(timing for timing in self.timings if timing.draft != event.draft)
        return replace(self, timings=timings, failed_drafts=(*self.failed_drafts, event))


@dataclass(frozen=True)
class Comparison:
    """Two answers to one message, by the keys of their first messages."""

    first: str
    second: str | None  # from its first token on
    model: ModelInfo | None = None  # that was loaded to write the second
    running: bool = False


@dataclass(frozen=True)
class Sample:
    speed: float
    acceptance: float | None  # since the sample before
    switched: bool  # the draft differs from the sample before


@dataclass(frozen=True)
class Machine:
    readings: Readings = field(default_factory=Readings)
    devices: tuple[Device, ...] = ()
    samples: tuple[Sample, ...] = ()
    build_problem: str | None = None


@dataclass(frozen=True)
class Snapshot:
    requested: Requested
    pairing: Pairing
    target: ModelInfo | None  # the model that would get a message: loaded, or loading
    preparing: bool  # a pairing is being found, fetched or loaded
    switching: bool  # a switch to the requested draft is in progress
    failures: Mapping[str, str]  # why drafts have failed for this target, by their keys
    problem: str | None  # why the last load failed
    library: Listing
    chat: Chat
    writing: Writing | None
    box: Unsent
    box_size: BoxSize | None
    read_ahead: PrefillProgress | None  # of the next prompt, from the chat's start
    waiting: tuple[Unsent, ...]  # queued, and sent automatically
    held: tuple[Unsent, ...]  # returns to the input box when that is free
    tools: tuple[str, ...]  # the names of those that the model is offered
    race: Race | None
    comparison: Comparison | None
    system_prompts: tuple[SystemPrompt, ...]  # the saved ones
    system_name: str | None  # of the saved one that is in use
    serving: Serving | None
    tasks: tuple[Progress, ...]
    machine: Machine
    is_command: bool = False  # and not the app. A screen on it is watching `serve`.

    @property
    def busy(self) -> bool:
        """Whether there is work that Esc would stop."""
        return bool(self.writing or self.tasks or self.preparing or self.switching)

    @property
    def context_used(self) -> int:
        stats = self.last_stats
        return stats.prompt_tokens + stats.tokens if stats else 0

    @property
    def last_stats(self) -> Stats | None:
        """The stats of the branch's last reply, if at most one user message follows it."""
        spoken = (message for message in reversed(self.chat.messages) if message.role != "tool")
        return next(filter(None, (m.details.stats for m in itertools.islice(spoken, 2))), None)

    @property
    def memory_budget(self) -> MemoryBudget | None:
        memory = self.machine.readings.memory
        return (
            MemoryBudget.after_unloading(self.pairing, devices=self.machine.devices, memory=memory)
            if memory
            else None
        )
