"""Running a reply's tool calls, each with the user's leave.

A call runs only here, straight after the reply that made it. A stored call is never run, so after a
crash or a dropped connection none runs twice.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Literal

from tui.engine.events import Notice
from tui.engine.request import Reply
from tui.message import parts
from tui.message.parts import Parts, ToolCall, ToolResult
from tui.session.events import ToolUsed
from tui.session.preferences import Preferences
from tui.session.snapshot import CallInProgress
from tui.session.tasks import SessionTasks
from tui.session.tools.server_tool import ServerTool
from tui.session.tools.toolbox import Toolbox

Answer = Literal["once", "always", "deny"]

_DENIED = "The user denied this call, so it didn't run."
_STOPPED_BEFORE = "The user stopped before this call, so it didn't run."
_STOPPED_DURING = "The user stopped waiting for this call. It may have taken effect."
_OVER_THE_LIMIT = "This call didn't run, since the limit of steps was reached."
_UNKNOWN = "There is no such tool now, so the call didn't run."
_BAD_ARGUMENTS = "The arguments are not a JSON object, so the call didn't run."


def calls_to_run(reply: Reply) -> list[ToolCall]:
    """None, if the reply was stopped or cut short."""
    calls = parts.calls(reply.parts) if reply.prompt.tools else []
    is_whole = reply.stats.stop_reason == "end" and all(call.closed for call in calls)
    return calls if is_whole else []


class ToolRunner:
    def __init__(
        self,
        tasks: SessionTasks,
        preferences: Preferences,
        toolbox: Toolbox,
    ) -> None:
        self.current: CallInProgress | None = None
        self._tasks = tasks
        self._preferences = preferences
        self._toolbox = toolbox
        self._answer: asyncio.Future[Answer] | None = None
        self._allowed: set[tuple[str, str]] = set()  # a chat's key, and a tool's label

    async def run(
        self, calls: Sequence[ToolCall], chat_key: str, step: int, add: Callable[[Parts], None]
    ) -> bool:
        """Give `add` each call's result with its images, even if cancelled. True to go on.

        `step` counts the replies with calls since the user last spoke, this one included.
        """
        waiting, why_not = list(calls), _STOPPED_BEFORE

        def finish(words: str, failed: bool, images: Parts = ()) -> None:
            call = waiting.pop(0)
            result = ToolResult(call.id, self._within_limit(words), call.name, failed)
            add((result, *images))
            self._tasks.emit(ToolUsed(call, result))

        try:
            if step > (limit := self._preferences.requested.settings.tools.max_steps):
                why_not = _OVER_THE_LIMIT
                notice = f"The model was stopped after {limit} steps with tools (`--max-steps`)."
                self._tasks.emit(Notice(notice))
                return False
            while waiting:
                finish(*await self._run_call(waiting[0], chat_key))
            return True
        finally:
            if waiting and self.current and self.current.running:
                finish(_STOPPED_DURING, True)
            while waiting:
                finish(why_not, True)
            self._show(None)

    async def _run_call(self, call: ToolCall, chat_key: str) -> tuple[str, bool, Parts]:
        self.current = None
        if (tool := self._toolbox.offered.get(call.name)) is None:
            return _UNKNOWN, True, ()
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return _BAD_ARGUMENTS, True, ()
        if not await self._may_run(call, tool, chat_key):
            return _DENIED, True, ()
        self._show(CallInProgress(call.id, tool.label, running=True))
        return await self._toolbox.call(tool, arguments)

    async def _may_run(self, call: ToolCall, tool: ServerTool, chat_key: str) -> bool:
        if self._toolbox.runs_unasked(tool) or (chat_key, tool.label) in self._allowed:
            return True
        self._answer = asyncio.get_running_loop().create_future()
        self._show(CallInProgress(call.id, tool.label, running=False))
        answer = await self._answer
        if answer == "always":
            self._allowed.add((chat_key, tool.label))
        return answer != "deny"

    def answer(self, answer: Answer) -> bool:
        """False if no call is waiting."""
        if self._answer is None or self._answer.done():
            return False
        self._answer.set_result(answer)
        return True

    def _show(self, current: CallInProgress | None) -> None:
        self.current = current
        self._tasks.changed()

    def _within_limit(self, words: str) -> str:
        limit = self._preferences.requested.settings.tools.max_result_chars
        if len(words) <= limit:
            return words
        return f"{words[:limit]}\n[The result is cut here: {len(words) - limit:,} characters more.]"
