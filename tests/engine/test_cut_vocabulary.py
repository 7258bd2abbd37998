"""Every kind of drafter with a cut vocabulary, through the real library."""

import pytest

from tests.support.runs import ask, on_core, running
from tui.config.settings import Speculation
from tui.engine import drafter_kinds
from tui.engine.draft import HEAD
from tui.selftest import tiny, wired_features, wired_mtp

ALWAYS = Speculation(lookup=False, draft_tokens=3, exact=False)


def write_pair(folder, kind):
    if kind in wired_mtp.KINDS:
        return wired_mtp.write(folder, kind)
    if kind in wired_features.KINDS:
        return wired_features.write(folder, kind)
    target = tiny.write(folder / "target.gguf")
    tokens = tiny.foreign_vocabulary() if kind == "foreign" else None
    return target, tiny.write(folder / "draft.gguf", tokens=tokens)


@pytest.mark.parametrize("kind", [*wired_mtp.KINDS, *wired_features.KINDS, "model", "foreign"])
def test_a_cut_that_has_learned_the_text_guesses_as_well(home, tmp_path, monkeypatch, kind):
    target, draft = write_pair(tmp_path, kind)
    with running(home, target, draft or HEAD, ALWAYS) as engine:
        whole = ask(engine, "hello")
    monkeypatch.setattr(drafter_kinds, "CUT_SIZE", 128)
    monkeypatch.setattr("tui.decoding.drafters.cut_vocabulary._TOLERATED_MISSES", 1e9)
    with running(home, target, draft or HEAD, ALWAYS) as engine:
        first, second = (ask(engine, "hello") for _ in "12")
        (held,) = on_core(engine, lambda core: core.speculator._held.values())
    assert first.tokens == second.tokens == whole.tokens
    assert second.stats.accepted >= whole.stats.accepted
    assert bool(held.vocabulary._rows.saving) != kind.endswith("-own")  # those have their own cut
