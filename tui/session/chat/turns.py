"""A branch's messages as the turns that a model gets."""

from collections.abc import Iterable, Iterator

from tui.message import parts
from tui.message.parts import ToolResult, Turn
from tui.store.message import Message

_CUT_SHORT = "The reply was cut short, so this call didn't run."
_INTERRUPTED = "No result was stored for this call. It may have taken effect, and was not repeated."


def turns_of(branch: Iterable[Message]) -> list[Turn]:
    """A call with no result gets one that says why, since chat templates require one."""
    turns: list[Turn] = []
    missing: list[ToolResult] = []
    for message in branch:
        if message.role == "tool":
            del missing[:1]  # results are stored in the order of their calls
        else:
            turns += (Turn("tool", (result,)) for result in missing)
            missing = list(_stand_ins(message))
        turns.append(message.turn)
    return [*turns, *(Turn("tool", (result,)) for result in missing)]


def _stand_ins(reply: Message) -> Iterator[ToolResult]:
    stats = reply.details.stats
    words = _CUT_SHORT if stats and stats.is_cut_short else _INTERRUPTED
    return (ToolResult(call.id, words, call.name, True) for call in parts.calls(reply.parts))
