"""Maps the reasoning settings to the variables that one chat template reads.

Publishers use different names and values, so each is tried, and kept if the prompt changes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tui.config.settings import Prompting

Variables = dict[str, Any]
_EFFORT_NAMES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_NO_EFFORT = ("none", "no_think", "minimal")


@dataclass(frozen=True)
class Switches:
    variables: Variables
    warning: str | None = None
    cannot_disable: bool = False  # reasoning should be off, but no variable turns it off


def _thinking(on: bool) -> Variables:
    return {"enable_thinking": on, "thinking": on}


def _effort(level: str) -> Variables:
    return dict.fromkeys(_EFFORT_NAMES, level)


def _mentions(source: str, value: str) -> bool:
    return bool(re.search(f"""["']{value}["']""", source))


def choose(source: str, wanted: Prompting, render: Callable[[Variables], str | None]) -> Switches:
    """`render` gives a trial prompt, or None if the template refuses those variables."""
    effort, thinking = wanted.reasoning_effort, wanted.thinking
    if effort == "none":
        effort, thinking = None, False
    variables: Variables = {} if thinking is None else _thinking(thinking)
    if wanted.reasoning_budget >= 0 and thinking is not False:
        variables["thinking_budget"] = wanted.reasoning_budget
    if thinking is not None and render(_thinking(True)) == render(_thinking(False)):
        if not thinking:
            return _minimize_thinking(source, variables, render)
        if _mentions(source, "no_think"):  # such a template defaults to no reasoning
            effort = effort or "high"
        elif _mentions(source, "enabled"):
            variables["thinking_mode"] = "enabled"
    if effort is None or thinking is False:
        return Switches(variables)

    def reads_effort(given: Variables) -> bool:
        return len({render(given | _effort(level)) for level in (effort, "low", "high", "max")}) > 1

    if thinking is None and not reads_effort(variables) and reads_effort(_thinking(True)):
        variables |= _thinking(True)
    if render(variables | _effort(effort)) is None:
        why = f'The chat template has no reasoning effort "{effort}", so its default is used.'
        return Switches(variables, why)
    if not reads_effort(variables):
        why = "The chat template reads no reasoning effort. A reasoning budget limits any model."
        return Switches(variables, why)
    return Switches(variables | _effort(effort))


def _minimize_thinking(
    source: str, variables: Variables, render: Callable[[Variables], str | None]
) -> Switches:
    """Turn reasoning off, or as low as possible, in a template with no on/off variable."""
    candidates = [_effort(level) for level in _NO_EFFORT if _mentions(source, level)]
    candidates += [{"thinking_mode": "disabled"}] if _mentions(source, "disabled") else []
    at_full_effort = render(variables | _effort("high"))
    for candidate in (*candidates, {"thinking_budget": 0}):
        if render(variables | _effort("high") | candidate) not in (None, at_full_effort):
            return Switches(variables | candidate)
    if render(variables | _effort("low")) in (None, at_full_effort):
        return Switches(variables, cannot_disable=True)
    why = (
        "This model can't turn its reasoning off, so it runs at low effort. "
        "A reasoning budget of 0 cuts the reasoning out."
    )
    return Switches(variables | _effort("low"), why)
