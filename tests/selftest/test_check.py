"""`draftdeck doctor --check`, on whatever hardware the tests have."""

import pytest

from tui.native.model import NativeModel
from tui.selftest import paths, sizes


def test_every_check_passes(cli):
    report = cli("doctor", "--check", "--json").json
    assert len(report["checks"]) >= 23 and all(check["passed"] for check in report["checks"])


@pytest.mark.parametrize("broken", ["truncate", "restore"])
def test_a_broken_rollback_fails_it(cli, monkeypatch, broken):
    """The first keeps a rejected token's cell, and the second loses part of a recurrent state."""
    truncate, restore = NativeModel.truncate, NativeModel.restore
    faults = {
        "truncate": lambda model, length: truncate(model, length + (length > 0)),
        "restore": lambda model, snapshot, length: restore(model, _spoilt(snapshot), length),
    }
    monkeypatch.setattr(NativeModel, broken, faults[broken])
    rollbacks = [check for check in paths.checks(False) if check[0].startswith("rollback")]
    monkeypatch.setattr(paths, "checks", lambda _: rollbacks)
    monkeypatch.setattr(sizes, "checks", tuple)
    outcome = cli("doctor", "--check")
    assert outcome.status == 1 and "FAILED" in outcome.out and "rollback" in outcome.err


def _spoilt(snapshot):
    data = bytes(snapshot)
    return NativeModel.from_bytes(data[:-4096] + bytes(4096))
