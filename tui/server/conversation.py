"""What the chat protocols share: gathering a client's messages into turns, and its tools."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tui.message import parts
from tui.message.parts import Image, Part, Parts, Reasoning, Text, ToolResult, Turn
from tui.prompt.tools.toolset import Tool, Toolset
from tui.server.body import Body, shortened
from tui.server.errors import HttpError
from tui.server.left_out import LeftOut

# Some of Anthropic's clients start with a line that changes with every request.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_TOOL_NAME = re.compile(r"[\w.:/@-]{1,256}")
_VERBOSITY = {
    "low": "Keep your answers brief.",
    "high": "Give thorough, detailed answers.",
}
Verbosity = Literal["low", "medium", "high"] | None
Choice = Literal["auto", "required", "none"]
Content = str | Image | LeftOut


class ClientChat:
    """Takes messages in any order."""

    def __init__(self, param: str) -> None:
        self._param = param
        self._system: list[str] = []
        self._turns: list[Turn] = []
        self._left_out: list[tuple[int | None, LeftOut]] = []  # with the index of a user's turn
        self._user_has_spoken = False
        self._reply: list[Part] | None = None  # the last turn, while more may be added to it
        self._only_reasoning, self._has_calls = True, False  # of that reply

    def _end_reply(self) -> None:
        if self._reply is not None:
            self._turns.append(Turn("assistant", tuple(self._reply)))
        self._reply, self._only_reasoning, self._has_calls = None, True, False

    def _add(self, role: str, *content: Part) -> None:
        self._end_reply()
        self._turns.append(Turn(role, content))

    def _parts(self, content: Iterable[Content], user_turn: int | None = None) -> list[Part]:
        """Texts that follow one another are a line apart."""
        given = list(content)
        self._left_out += [(user_turn, each) for each in given if isinstance(each, LeftOut)]
        noted = (each.note if isinstance(each, LeftOut) else each for each in given or [""])
        message: list[Part] = []
        for is_text, run in itertools.groupby(noted, lambda each: isinstance(each, str)):
            pieces: list[Any] = list(run)
            message += [Text("\n".join(pieces))] if is_text else pieces
        return message

    def text(self, *content: Content) -> str:
        """For a message in which a model takes no image."""
        return parts.content(self._parts(map(self._without_image, content)))

    def _without_image(self, content: Content) -> str | LeftOut:
        return unreadable("image", self._param) if isinstance(content, Image) else content

    def add_system(self, *content: Content) -> None:
        """One that comes after the user has spoken stays in its place, which keeps the cache."""
        for each in () if self._user_has_spoken else map(self._without_image, content):
            if isinstance(each, LeftOut):
                raise each.refusal
        text = self.text(*content)
        if _BILLING_HEADER.fullmatch(text):
            return
        text = _BILLING_HEADER.sub("", text)
        if self._user_has_spoken:
            self._add("system", Text(text))
        else:
            self._system.append(text)

    def add_user(self, *content: Content) -> None:
        self._end_reply()
        self._add("user", *self._parts(content, len(self._turns)))
        self._user_has_spoken = True

    def add_result(self, call_id: str, *content: Content) -> None:
        rest = self._parts(content)
        text = rest.pop(0).text if isinstance(rest[0], Text) else ""
        self._add("tool", ToolResult(call_id, text), *rest)

    def add_reply(self, reply: Parts) -> None:
        """A reply's reasoning, its text and its calls may come as messages of their own."""
        has_calls = bool(parts.calls(reply))
        if not (self._only_reasoning or self._has_calls or has_calls):
            self._end_reply()
        self._reply = self._reply or []
        self._reply += reply
        self._has_calls |= has_calls
        self._only_reasoning &= all(isinstance(part, Reasoning) for part in reply)

    def finish(self, body: Body) -> list[Turn]:
        """Gives the turns, and sets the system prompt if there is one."""
        self._end_reply()
        if not self._turns and not self._system:
            raise HttpError("There is no message.", param=self._param)
        new = parts.new_message(self._turns)
        for turn, each in self._left_out:
            if new is not None and turn == new:
                raise each.refusal
        body.notes += dict.fromkeys(f"A part is left out. {e.reason}" for _, e in self._left_out)
        body.set("system", "\n\n".join(self._system) if self._system else None, self._param)
        if not self._turns or self._turns[0].role != "user":  # templates want the user first
            return [Turn.of("user", ""), *self._turns]
        return self._turns


def unreadable(kind: object, param: str) -> LeftOut:
    reason = f"Content of type {shortened(kind)} is not supported here."
    return LeftOut(shortened(kind), reason, param)


def instruction_for(verbosity: Verbosity) -> str:
    return _VERBOSITY.get(verbosity or "", "")


def tool(name: str, description: str | None, parameters: Any, strict: bool | None) -> Tool:
    if not _TOOL_NAME.fullmatch(name):
        words = f"A tool's name has letters, digits and _ - . : / @, unlike {shortened(name)!r}."
        raise HttpError(words, param="tools")
    return Tool(name, description or "", parameters or {}, bool(strict))


def toolset(
    tools: Sequence[Tool], choice: Choice, only: Iterable[str] | None, parallel: bool | None
) -> Toolset | None:
    names = Counter(each.name for each in tools)
    allowed = None if only is None else frozenset(only)
    if twice := [name for name, count in names.items() if count > 1]:
        raise HttpError(f"Two tools are named {twice[0]}.", param="tools")
    if missing := sorted((allowed or set()) - names.keys()):
        words = f"tool_choice names {shortened(missing[0])}, which is not among the tools."
        raise HttpError(words, param="tool_choice")
    made = Toolset(tuple(tools), choice, allowed, parallel is not False)
    if choice == "required" and not made.callable:
        raise HttpError("tool_choice requires a call, and there is no tool.", param="tool_choice")
    return made if tools else None
