"""How many tokens a model reads in an agent's long session, with the starters' chat templates."""

import asyncio
import itertools

import pytest

from benchmarks import common
from benchmarks.common import Choices
from tests.support import agent_session
from tui.store.paths import Paths

_KINDS = {"dense": "dense", "sliding": "sliding window", "delta": "hybrid"}


def _row(name: str, template: str, kind: str, route: str) -> tuple[object, ...]:
    family = agent_session.FAMILIES[name]
    with common.scratch() as folder, pytest.MonkeyPatch.context() as patch:
        model = agent_session.write_model(folder / "agent.gguf", kind, template, family)
        paths = Paths(folder, folder, folder)
        readings = asyncio.run(agent_session.run(patch, model, family, route, paths))
    read, new, rewritten = (sum(column) for column in list(zip(*readings, strict=True))[1:])
    common.progress(f"{name}, {kind}, {route}: {read / new:.3f}")
    return name, _KINDS[kind], route, new, rewritten, read, f"{read / new:.3f}"


def agent(choices: Choices) -> None:
    if choices.templates is None:
        common.progress("skipping agent: see --templates")
        return
    rows = [
        _row(path.stem, path.read_text("utf-8"), kind, route)
        for path in sorted(choices.templates.glob("*.jinja"))
        if path.stem in agent_session.FAMILIES
        for kind, route in itertools.product(_KINDS, agent_session.PATHS)
    ]
    head = ("Template", "Model", "Route", "New", "Rewritten by the template", "Read", "Read / new")
    common.table(f"An agent's session of {agent_session.STEPS} steps", head, rows)
