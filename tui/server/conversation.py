"""What the chat protocols share: gathering a client's messages into turns, and its tools."""

import base64
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tui.base.errors import DeckError
from tui.message import images, parts
from tui.message.parts import Image, Part, Parts, Reasoning, Text, ToolResult, Turn
from tui.prompt.tools.toolset import Tool, Toolset
from tui.server.body import Body, shortened
from tui.server.errors import HttpError

# Some of Anthropic's clients start with a line that changes with every request.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_TOOL_NAME = re.compile(r"[\w.:/@-]{1,256}")
_VERBOSITY = {
    "low": "Keep your answers brief.",
    "high": "Give thorough, detailed answers.",
}
Verbosity = Literal["low", "medium", "high"] | None
Choice = Literal["auto", "required", "none"]


class ClientChat:
    """Takes messages in any order."""

    def __init__(self, param: str) -> None:
        self._param = param
        self._system: list[str] = []
        self._turns: list[Turn] = []

    def add_system(self, text: str) -> None:
        """One that comes after the user has spoken stays in its place, which keeps the cache."""
        if _BILLING_HEADER.fullmatch(text):
            return
        text = _BILLING_HEADER.sub("", text)
        if any(turn.role == "user" for turn in self._turns):
            self._turns.append(Turn("system", (Text(text),)))
        else:
            self._system.append(text)

    def add_user(self, *content: str | Image) -> None:
        """Texts that follow one another are a line apart."""
        message: list[Part] = []
        for is_text, run in itertools.groupby(content or [""], lambda each: isinstance(each, str)):
            pieces: list[Any] = list(run)
            message += [Text("\n".join(pieces))] if is_text else pieces
        self._turns.append(Turn("user", tuple(message)))

    def add_result(self, call_id: str, text: str) -> None:
        self._turns.append(Turn("tool", (ToolResult(call_id, text),)))

    def add_reply(self, reply: Parts) -> None:
        """A reply's reasoning, its text and its calls may come as messages of their own."""
        last = self._turns[-1] if self._turns else None
        if last and last.role == "assistant":
            only_reasoning = all(isinstance(part, Reasoning) for part in last.parts)
            if only_reasoning or parts.calls((*last.parts, *reply)):
                reply = (*self._turns.pop().parts, *reply)
        self._turns.append(Turn("assistant", reply))

    def finish(self, body: Body) -> list[Turn]:
        """Gives the turns, and sets the system prompt if there is one."""
        if not self._turns and not self._system:
            raise HttpError("There is no message.", param=self._param)
        body.set("system", "\n\n".join(self._system) if self._system else None, self._param)
        if not self._turns or self._turns[0].role != "user":  # templates want the user first
            return [Turn.of("user", ""), *self._turns]
        return self._turns


def left_out_of_result(kind: object, body: Body) -> str:
    """A result stays in an agent's history, so a refusal would end its whole session."""
    body.notes.append(f"Content of type {shortened(kind)} in a tool's result is left out.")
    return f"[{shortened(kind)} left out: only text can be shown]"


def not_text(kind: object, param: str) -> HttpError:
    words = "only text is, and images in a user's message"
    return HttpError(
        f"Content of type {shortened(kind)} is not supported here: {words}.", param=param
    )


def image_from_url(url: object, field: str, param: str) -> Image:
    """Only a data URL is taken. The server never fetches an address or opens a path."""
    found = _DATA_URL.match(url) if isinstance(url, str) else None
    if found is None:
        raise not_inline(f"{field} must be a data: URL in base64.", param)
    return image_from_base64(found.string[found.end() :], param)


def not_inline(rule: str, param: str) -> HttpError:
    return HttpError(f"{rule} The server fetches no URL and opens no file.", param=param)


def image_from_base64(encoded: object, param: str) -> Image:
    try:
        return images.from_bytes("The image", base64.b64decode(str(encoded)))
    except DeckError as error:
        raise HttpError(str(error), param=param) from None
    except ValueError:
        raise HttpError("An image's data is not valid base64.", param=param) from None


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
