"""What a session tells its front end, always on the event loop."""

from dataclasses import dataclass

from tui.bench.race import Lap
from tui.engine.events import Failed, Finished, Notice, Progress
from tui.library.info import ModelInfo
from tui.library.placement import Plan
from tui.session.snapshot import Snapshot


@dataclass(frozen=True)
class Changed:
    snapshot: Snapshot


@dataclass(frozen=True)
class ShortOfMemory:
    """The load waits for `Loading.answer`."""

    model: ModelInfo
    plan: Plan
    smaller_context: int | None  # that would fit


@dataclass(frozen=True)
class Lapped:
    lap: Lap


Event = Changed | ShortOfMemory | Lapped | Notice | Failed | Progress | Finished
