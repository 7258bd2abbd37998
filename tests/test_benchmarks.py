"""The benchmarks take too long for CI, but must not fall behind the code that they measure."""

import importlib
import pkgutil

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
