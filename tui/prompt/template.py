"""A model's chat template. What it supports is detected by rendering test messages."""

import contextlib
import copy
import functools
import json
import re
import threading
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from tui.base.child_process import ChildProcess
from tui.config.settings import Prompting
from tui.prompt import switches
from tui.prompt.reasoning_formats import Padding, ReasoningFormat
from tui.prompt.switches import Switches, Variables
from tui.prompt.vocab import Vocab

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
    "{# keeps the newline #}"
)
_TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)
_PROBES = {"system": "S7 probe", "user": "U7 probe"}
_LATE_SYSTEM, _PROBE_REASONING, _PROBE_ANSWER = "L7 probe", "R7 probe", "A7 probe"
# The keys from which templates read a message's reasoning.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


class TemplateMessage(NamedTuple):
    """A message as a chat template takes it."""

    role: str
    content: str | None
    reasoning: str | None = None
    calls: tuple[dict[str, Any], ...] = ()
    call_id: str | None = None  # of the call that a tool's message answers
    name: str | None = None  # of that tool


class TemplateError(Exception):
    def __init__(self, reason: str, fatal: bool) -> None:
        super().__init__(reason)
        self.fatal = fatal  # the template exceeded a limit, so other input won't help


class Sandbox(ChildProcess):
    """The child process that runs `sandbox.py`. Threads take turns with it."""

    def __init__(self) -> None:
        super().__init__([str(Path(__file__).with_name("sandbox.py"))])
        self._turn = threading.Lock()

    def render(self, source: str, variables: Variables) -> str:
        with self._turn:
            answer = self.request({"source": source, "variables": variables})
        if answer is None:
            raise TemplateError("it takes too long or too much memory", fatal=True)
        if "error" in answer:
            raise TemplateError(answer["error"], fatal="fatal" in answer)
        return str(answer["text"])


class ChatTemplate:
    """Renders turns as the model was trained to see them, or else in a fallback format."""

    def __init__(self, source: str | None, vocab: Vocab, sandbox: Sandbox) -> None:
        self.warning: str | None = None
        self.stops: tuple[str, ...] = ()
        self._vocab = vocab
        self._sandbox = sandbox
        self.source = source or ""
        self._content_as_parts = False
        self._supports_system = True
        self._switches: dict[tuple[str, Prompting], Switches] = {}
        if not source:
            self._fall_back("The model has no chat template")
            return
        try:
            self._detect_capabilities()
        except TemplateError as error:
            self._fall_back(f"The chat template is broken ({error})")

    def render_probe(
        self, variables: Variables, *more: TemplateMessage, system: str = ""
    ) -> str | None:
        """A prompt for a user's message and `more`. None if the template refuses it."""
        first = [TemplateMessage("system", system)] if system else []
        with contextlib.suppress(TemplateError):
            return self._render(
                [*first, TemplateMessage("user", _PROBES["user"]), *more], variables
            )
        return None

    def searchable_text(self) -> str:
        """The source plus a rendered test prompt, since some templates build markers from parts."""
        return self.source + (self.render_probe({}) or "")

    def padding(self, known: ReasoningFormat) -> Padding | None:
        """The white space around this format's markers, if a trial prompt shows it.

        Templates show it around a past reply's reasoning, or as the empty block that they add
        when thinking is off.
        """
        opening, closing = re.escape(known.opening), re.escape(known.closing)
        reply = TemplateMessage("assistant", _PROBE_ANSWER, _PROBE_REASONING)
        in_history = rf"{opening}(\s*){_PROBE_REASONING}(\s*){closing}(\s*){_PROBE_ANSWER}"
        if found := re.search(in_history, self.render_probe({}, reply) or ""):
            return Padding(*found.groups())
        thinking_off = self.render_probe(self.switches(Prompting(thinking=False)).variables)
        if found := re.search(rf"{opening}(\s*){closing}(\s*)\Z", thinking_off or ""):
            half = len(found[1]) // 2
            return Padding(found[1][:half], found[1][half:], found[2])
        return None

    def switches(self, wanted: Prompting) -> Switches:
        key = (self.source, wanted)
        if key not in self._switches:
            self._switches[key] = switches.choose(self.source, wanted, self.render_probe)
        return self._switches[key]

    @functools.cached_property
    def shows_late_system(self) -> bool:
        """Whether a system message in mid-chat stays in its place."""
        reply, late = (
            TemplateMessage("assistant", _PROBE_ANSWER),
            TemplateMessage("system", _LATE_SYSTEM),
        )
        text = self.render_probe({}, reply, late, TemplateMessage("user", _PROBES["user"])) or ""
        return -1 < text.find(_PROBE_ANSWER) < text.find(_LATE_SYSTEM)

    def render(
        self, turns: Sequence[TemplateMessage], wanted: Prompting, variables: Variables
    ) -> str:
        """Raises `TemplateError`."""
        if not self._supports_system and len(turns) > 1 and turns[0].role == "system":
            turns = [
                TemplateMessage("user", f"{turns[0].content}\n\n{turns[1].content}"),
                *turns[2:],
            ]
        return self._render(turns, variables | self.switches(wanted).variables)

    def fallback(self, error: TemplateError) -> "ChatTemplate":
        """What to use for one prompt on which this template has failed."""
        other = copy.copy(self)
        other._fall_back(f"The chat template failed ({error})")
        return other

    def _message(self, turn: TemplateMessage) -> dict[str, Any]:
        as_parts = self._content_as_parts and turn.content is not None
        optional = {"tool_calls": turn.calls, "tool_call_id": turn.call_id, "name": turn.name}
        return {
            "role": turn.role,
            "content": [{"type": "text", "text": turn.content}] if as_parts else turn.content,
            **(dict.fromkeys(_REASONING_KEYS, turn.reasoning) if turn.reasoning else {}),
            **{key: value for key, value in optional.items() if value},
        }

    def _render(self, turns: Sequence[TemplateMessage], given: Variables) -> str:
        variables = {**given, "messages": list(map(self._message, turns))}
        variables["add_generation_prompt"] = True
        for name, token in (("bos_token", self._vocab.bos), ("eos_token", self._vocab.eos)):
            variables[name] = (
                "" if token is None else self._vocab.piece(token).decode(errors="replace")
            )
        errors = []
        for attempt in _variations(variables):
            try:
                return self._sandbox.render(self.source, variables | attempt)
            except TemplateError as error:
                if error.fatal:
                    raise
                errors.append(error)
        raise errors[0]

    def _rendering_error(self, *roles: str) -> TemplateError | None:
        """Why the template fails to render one message of each role, or None if it succeeds."""
        try:
            text = self._render([TemplateMessage(role, _PROBES[role]) for role in roles], {})
        except TemplateError as error:
            if error.fatal:
                raise
            return error
        if all(_PROBES[role] in text for role in roles) and "'type': 'text'" not in text:
            return None
        return TemplateError("it leaves the message out", fatal=False)

    def _detect_capabilities(self) -> None:
        if first_error := self._rendering_error("user"):
            self._content_as_parts = True
            if self._rendering_error("user"):
                raise first_error
        self._supports_system = self._rendering_error("system", "user") is None

    def _fall_back(self, why: str) -> None:
        chatml = "<|im_start|>" in self._vocab.specials
        self.source = _CHATML if chatml else _TRANSCRIPT
        self.stops = () if chatml else ("\nUser:",)
        self._content_as_parts, self._supports_system, self.shows_late_system = False, True, True
        name = "ChatML" if chatml else "a plain transcript"
        self.warning = f"{why}, so {name} is used. `--chat-template` sets another."


def _variations(variables: Variables) -> Iterator[Variables]:
    """Changes to try in turn, since templates disagree about what they must be given."""
    messages, tools = variables["messages"], variables.get("tools")
    yield {}
    if not tools:  # most test for tools with `if`, and the others want them defined
        yield from ({"tools": None}, {"tools": []})
    # A few require reasoning on each earlier reply, even if it is empty.
    yield {"messages": [{"reasoning_content": "", **message} for message in messages]}
    yield {"functions": json.dumps(tools or [], indent=4), "datetime": str(date.today())}
    # Ministral's refuses an empty reply, such as one that was cut off in its reasoning.
    messages = [
        {**m, "content": " "} if m.keys() == {"role", "content"} and not m["content"] else m
        for m in messages
    ]
    yield {"messages": messages}
    if any("tool_calls" in message for message in messages):
        yield {"messages": list(map(_with_text_as_reasoning, messages))}
        messages = [{k: v for k, v in m.items() if k not in _REASONING_KEYS} for m in messages]
        yield {"messages": messages}
        yield {"messages": list(_with_a_reply_before_each_user(messages))}


def _with_text_as_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    """gpt-oss's template refuses a call that has both, and shows either as reasoning."""
    if not (message.keys() >= {"tool_calls", "thinking"} and isinstance(message["content"], str)):
        return message
    both = "\n\n".join(filter(None, (message["thinking"], message["content"])))
    return {**message, "content": "", **dict.fromkeys(_REASONING_KEYS, both)}


def _with_a_reply_before_each_user(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Mistral's templates refuse a user's message right after a call or its result."""
    last: dict[str, Any] = {}
    for message in messages:
        if message["role"] == "user" and last.keys() & {"tool_calls", "tool_call_id"}:
            yield {"role": "assistant", "content": "Done."}
        yield (last := message)
