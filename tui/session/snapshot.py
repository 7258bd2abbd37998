"""Everything that a front end may show, as values that never change."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tui.bench.race import Course, Dropout, Lap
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
from tui.store.chat import Chat
from tui.store.journal import Unsent


@dataclass(frozen=True)
class Asked:
    """What the user has asked for, which is all that is ever saved. `Pairing` is what they got."""

    settings: Config
    target: ModelInfo | None = None
    draft: Draft = LOOKUP
    profile: str | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # of what is set, by dotted key
    unsaved: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Listing:
    """The library, and how each model in it would do as a draft for the target."""

    models: tuple[ModelInfo, ...] = ()
    scanning: bool = False
    has_head: bool = False  # the target does, in its own file
    verdicts: tuple[Verdict, ...] = ()
    speedups: Speedups = field(default_factory=dict)
    last_drafts: dict[str, Draft] = field(default_factory=dict)  # by a target's path

    @functools.cached_property
    def choices(self) -> tuple[Draft, ...]:
        """The drafts in the order of their digits."""
        built_in = (OFF, LOOKUP, HEAD) if self.has_head else (OFF, LOOKUP)
        return (*built_in, *(DraftModel(v.model) for v in self.verdicts if v.compatible))


@dataclass(frozen=True)
class Writing:
    """A reply in progress."""

    prefill: PrefillProgress | None = None
    stats: Stats | None = None  # from the first token on
    draft_paused: bool = False  # the draft isn't being asked


@dataclass(frozen=True)
class BoxSize:
    """Of the message that is being typed."""

    tokens: int
    files: int
    unmatched: tuple[str, ...] = ()  # @paths that name no file


@dataclass(frozen=True)
class Serving:
    address: str
    requests: int = 0  # being answered, or waiting
    stats: Stats | None = None  # of the latest


@dataclass(frozen=True)
class Race:
    workload: str
    course: Course
    laps: tuple[Lap, ...] = ()
    dropouts: tuple[Dropout, ...] = ()  # their laps are left out
    live: tuple[Draft, Stats] | None = None
    finished: bool = False

    @property
    def laps_a_run(self) -> int:
        return len(self.course.cases) * (len(self.course.drafts) - len(self.dropouts))

    @property
    def outcome(self) -> Outcome | None:
        return outcome(self.laps, self.course.drafts)

    @property
    def advice(self) -> Draft | None:
        """The draft to adopt. A race that shows nothing is no reason to stop guessing."""
        result = self.outcome
        return result.choice if result and (result.is_clear or result.choice != OFF) else None

    def after(self, event: Lap | Dropout) -> "Race":
        if isinstance(event, Lap):
            return replace(self, laps=(*self.laps, event))
        laps = tuple(lap for lap in self.laps if lap.draft != event.draft)
        return replace(self, laps=laps, dropouts=(*self.dropouts, event))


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
    asked: Asked
    pairing: Pairing
    target: ModelInfo | None  # that a message would go to: loaded, or on its way
    preparing: bool  # a pairing is being found, fetched or loaded
    switching: bool  # to the draft that was asked for
    failures: Mapping[str, str]  # why drafts have failed for this target, by their keys
    problem: str | None  # why the last load failed
    library: Listing
    chat: Chat
    writing: Writing | None
    box: Unsent
    box_size: BoxSize | None
    waiting: tuple[Unsent, ...]  # queued, to be sent by itself
    held: tuple[Unsent, ...]  # to go back to the box when there is room
    race: Race | None
    serving: Serving | None
    tasks: tuple[Progress, ...]
    machine: Machine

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
        """Those of the branch's last reply, if no more than a question has followed it."""
        stats = (message.details.stats for message in reversed(self.chat.messages[-2:]))
        return next(filter(None, stats), None)

    @property
    def memory_budget(self) -> MemoryBudget | None:
        memory = self.machine.readings.memory
        return (
            MemoryBudget.after_unloading(self.pairing, self.machine.devices, memory)
            if memory
            else None
        )
