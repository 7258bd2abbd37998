"""A model's chat template. What it supports is detected by rendering test messages."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tui.base.child_process import ChildProcess
from tui.base.errors import DeckError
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
_PROBE_REASONING, _PROBE_ANSWER = "R7 probe", "A7 probe"
# The keys from which templates read a message's reasoning.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


class TemplateMessage(NamedTuple):
    """A message as a chat template takes it."""

    role: str
    content: str
    reasoning: str | None = None


class TemplateError(Exception):
    def __init__(self, reason: str, fatal: bool) -> None:
        super().__init__(reason)
        self.fatal = fatal  # the template exceeded a limit, so other input won't help


class Sandbox(ChildProcess):
    """The child process that runs `sandbox.py`."""

    def __init__(self) -> None:
        super().__init__([str(Path(__file__).with_name("sandbox.py"))])

    def render(self, source: str, variables: Variables) -> str:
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
        self._source = source or ""
        self._content_as_parts = False
        self._supports_system = True
        self._suspended: tuple[str, bool, bool] | None = None
        self._switches: dict[tuple[str, Prompting], Switches] = {}
        if not source:
            self._fall_back("The model has no chat template")
            return
        try:
            self._detect_capabilities()
        except TemplateError as error:
            self._fall_back(f"The chat template is broken ({error})")

    def _render_probe(self, variables: Variables, *more: TemplateMessage) -> str | None:
        with contextlib.suppress(TemplateError):
            return self._render([TemplateMessage("user", _PROBES["user"]), *more], variables)
        return None

    def searchable_text(self) -> str:
        """The source plus a rendered test prompt, since some templates build markers from parts."""
        return self._source + (self._render_probe({}) or "")

    def padding(self, known: ReasoningFormat) -> Padding | None:
        """The white space around this format's markers, if a trial prompt shows it.

        Templates show it around a past reply's reasoning, or as the empty block that they add
        when thinking is off.
        """
        opening, closing = re.escape(known.opening), re.escape(known.closing)
        reply = TemplateMessage("assistant", _PROBE_ANSWER, _PROBE_REASONING)
        in_history = rf"{opening}(\s*){_PROBE_REASONING}(\s*){closing}(\s*){_PROBE_ANSWER}"
        if found := re.search(in_history, self._render_probe({}, reply) or ""):
            return Padding(*found.groups())
        thinking_off = self._render_probe(self.switches(Prompting(thinking=False)).variables)
        if found := re.search(rf"{opening}(\s*){closing}(\s*)\Z", thinking_off or ""):
            half = len(found[1]) // 2
            return Padding(found[1][:half], found[1][half:], found[2])
        return None

    def switches(self, wanted: Prompting) -> Switches:
        key = (self._source, wanted)
        if key not in self._switches:
            self._switches[key] = switches.choose(self._source, wanted, self._render_probe)
        return self._switches[key]

    def render(self, turns: Sequence[TemplateMessage], wanted: Prompting) -> str:
        if self._suspended:
            self._source, self._content_as_parts, self._supports_system = self._suspended
            self._suspended, self.stops, self.warning = None, (), None
        if not self._supports_system and len(turns) > 1 and turns[0].role == "system":
            turns = [
                TemplateMessage("user", f"{turns[0].content}\n\n{turns[1].content}"),
                *turns[2:],
            ]
        try:
            return self._render(turns, self.switches(wanted).variables)
        except TemplateError as error:
            if not error.fatal:  # it may fail only on this chat, so try it again next time
                self._suspended = (self._source, self._content_as_parts, self._supports_system)
            self._fall_back(f"The chat template failed ({error})")
        try:
            return self._render(turns, self.switches(wanted).variables)
        except TemplateError as error:
            raise DeckError(f"No chat template could be rendered: {error}.") from error

    def _render(self, turns: Sequence[TemplateMessage], switched: Variables) -> str:
        messages = [
            {
                "role": turn.role,
                "content": [{"type": "text", "text": turn.content}]
                if self._content_as_parts
                else turn.content,
                **(dict.fromkeys(_REASONING_KEYS, turn.reasoning) if turn.reasoning else {}),
            }
            for turn in turns
        ]
        variables: Variables = {"messages": messages, "add_generation_prompt": True, **switched}
        for name, token in (("bos_token", self._vocab.bos), ("eos_token", self._vocab.eos)):
            variables[name] = (
                "" if token is None else self._vocab.piece(token).decode(errors="replace")
            )
        # Most templates test for tools with `if`. The others want them defined, as none or empty.
        attempts: list[dict[str, Any]] = [{}, {"tools": None}, {"tools": []}]
        # A few templates require reasoning on each earlier reply, even if it is empty.
        attempts.append({"messages": [{**m, "reasoning_content": ""} for m in messages]})
        for attempt in attempts:
            try:
                return self._sandbox.render(self._source, variables | attempt)
            except TemplateError as error:
                if error.fatal or attempt is attempts[-1]:
                    raise
        raise AssertionError("the last attempt returns or raises")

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
        self._source = _CHATML if chatml else _TRANSCRIPT
        self.stops = () if chatml else ("\nUser:",)
        self._content_as_parts, self._supports_system = False, True
        name = "ChatML" if chatml else "a plain transcript"
        self.warning = f"{why}, so {name} is used. `--chat-template` sets another."
