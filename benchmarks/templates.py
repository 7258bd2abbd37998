"""Whether each chat template in a folder shows tool calls that parse back to themselves."""

import contextlib
import random

from benchmarks import common
from benchmarks.common import Choices
from tests.support import calls
from tui.message import parts
from tui.prompt.template import Sandbox

_CUTS = 30
_CALLS = [("edit_all", {}), ("edit", calls.ARGUMENTS), ("edit", {"text": calls.LAST})]


def _verdict(source: str, sandbox: Sandbox, has_tokens: bool) -> str:
    rendered = calls.Model(source, sandbox, False).prompt().text
    model = calls.Model(source, sandbox, has_tokens, rendered)
    support = model.builder.tool_support
    if not support.shows_calls:
        return "general notation" if support.is_general else "shows no calls"
    expected = _CALLS
    if not support.shows_several_calls:
        expected = [
            ("edit", {**calls.ARGUMENTS, "code": calls.ARGUMENTS["text"], "text": calls.LAST})
        ]
    reply = model.rendered_reply([calls.call(*one, f"call_{n}") for n, one in enumerate(expected)])
    model = calls.Model(source, sandbox, has_tokens, rendered + reply)
    prompt = model.prompt()
    if model.prompt().warning and "general" in prompt.warning:
        return "general notation"
    for seed in range(_CUTS):
        parsed = model.parse(
            prompt, model.vocab.written(reply, random.Random(seed) if seed else None)
        )
        if calls.called(parsed) != expected or (has_tokens and parts.answer(parsed).strip()):
            common.progress(f"{reply!r}\n  gave {parsed}")
            return "PARSES WRONGLY"
    if not any(model.allows(prompt, reply[start:]) for start in range(200)):
        common.progress(f"{reply!r}\n  is refused")
        return "NOT IN THE GRAMMAR"
    return "parses back" + ("" if support.shows_tools else "; lists no tools")


def templates(choices: Choices) -> None:
    if choices.templates is None:
        common.progress("skipping templates: see --templates")
        return
    with contextlib.closing(Sandbox()) as sandbox:
        rows = [
            (path.stem, *(_verdict(path.read_text("utf-8"), sandbox, has) for has in (True, False)))
            for path in sorted(choices.templates.glob("*.jinja"))
        ]
    common.table("Tool calls", ("Template", "Markers as tokens", "Markers as letters"), rows)
