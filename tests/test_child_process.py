import contextlib

import pytest

from tui.base.child_process import ChildFailed, ChildProcess
from tui.prompt import schema


def answer_of(program):
    with contextlib.closing(ChildProcess(["-c", program])) as child:
        return child.request({})


def test_a_child_imports_what_its_parent_does(tmp_path, monkeypatch):
    (tmp_path / "on_a_cluster.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    assert answer_of("import on_a_cluster, tui; print(on_a_cluster.ANSWER)") == 42


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("import no_such", "No module named 'no_such'"),
        ("print('Welcome')", "it printed Welcome"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "signal 9"),
    ],
)
def test_a_failure_that_is_not_the_requests_names_its_cause(program, reason):
    with pytest.raises(ChildFailed, match=reason):
        answer_of(program)


def test_a_schema_is_not_blamed_for_a_child_that_does_not_start(monkeypatch):
    wanted = {"const": "checked by no other test"}
    with monkeypatch.context() as patch, pytest.raises(ChildFailed):
        patch.setattr(schema, "_validator", ChildProcess(["-c", "import no_such"]))
        schema.check(wanted)
    schema.check(wanted)
