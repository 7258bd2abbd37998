"""What a session tells its front end, always on the event loop."""

from dataclasses import dataclass

from tui.bench.race import Timing
from tui.engine.events import Failed, Finished, Notice, Progress
from tui.library.info import ModelInfo
from tui.message.parts import ToolCall, ToolResult
from tui.session.snapshot import Snapshot


@dataclass(frozen=True)
class Changed:
    snapshot: Snapshot


@dataclass(frozen=True)
class ShortOfMemory:
    """The load waits for `TargetSwitcher.answer`."""

    model: ModelInfo
    explanation: str
    smaller_context: int | None  # a context size that would fit


@dataclass(frozen=True)
class InputsNeeded:
    """An MCP server waits for the answer to `Toolbox.question`."""


@dataclass(frozen=True)
class ReplyTimed:
    timing: Timing


@dataclass(frozen=True)
class ToolUsed:
    call: ToolCall
    result: ToolResult


Event = (
    Changed
    | ShortOfMemory
    | InputsNeeded
    | ReplyTimed
    | ToolUsed
    | Notice
    | Failed
    | Progress
    | Finished
)
