"""The benchmarks take too long for CI, but must not fall behind the code that they measure."""

import importlib
import pkgutil

import numpy as np

import benchmarks
from benchmarks import overhead, replay
from benchmarks.__main__ import _LONG_RUNS, _TABLES
from tui.decoding.model import Model


def test_every_table_has_its_function():
    modules = {module.name for module in pkgutil.iter_modules(benchmarks.__path__)}
    for name, module in (_TABLES | _LONG_RUNS).items():
        assert module in modules
        assert callable(getattr(importlib.import_module(f"benchmarks.{module}"), name))


def test_the_stand_in_models_have_what_the_engine_reads():
    for model in (overhead._Instant, replay.Replayed):
        assert [name for name in Model.__annotations__ if not hasattr(model, name)] == []


def test_a_replayed_draft_gains_only_if_it_is_right():
    prompt, reply = list(range(10, 40)), list(range(100, 160))
    rows = [(np.array([token]), np.zeros(1)) for token in reply]
    trace = {"prompt": prompt, "reply": reply, "temperature": 0, "drafts": {"right": {30: rows}}}
    machine = replay.MACHINES["Q8_0"]
    (right,), (useless,) = (replay.replay([trace], machine, name) for name in ("right", "useless"))
    assert right > 2 and useless < 1.1
