import contextlib
import dataclasses
import random

import pytest

from tests.support import tiny
from tests.support.exercise import WEIGHTS, Exercise
from tests.support.runs import on_target, running, settings
from tui.engine.request import Request

FLAGS = {
    "sampling": {"max_tokens": 16, "seed": -1},
    "speculation": {"draft_tokens": 3, "exact": False},
}


@pytest.mark.parametrize("seed", range(3))
async def test_no_text_is_lost_and_every_reply_is_the_plain_one(home, tmp_path, monkeypatch, seed):
    def write(name, kind, **options):
        return home.catalog.find(str(tiny.write(tmp_path / name, kind, context=8192, **options)))

    seeds = random.Random(seed)
    monkeypatch.setattr("secrets.randbits", seeds.getrandbits)
    targets = [write(f"{kind}.gguf", kind) for kind in ("dense", "hybrid")]
    drafts = [write(f"{kind}-draft.gguf", kind, noise=0.1) for kind in ("dense", "hybrid")]
    with contextlib.ExitStack() as stack:
        plain = {m.label: stack.enter_context(running(home, m.path)) for m in targets}

        def reference(label, turns, seed):
            request = Request(turns, settings(seed=seed, max_tokens=16))
            on_target(plain[label], lambda target: target.cache.clear())
            return plain[label].generate(request, lambda _: None).result().text

        paths = dataclasses.replace(home.paths, data=tmp_path / "data")
        run = Exercise(paths, targets, drafts, FLAGS, random.Random(seed), reference)
        await run.start()
        stack.callback(lambda: run.session.close())
        assert {await run.step() for _ in range(150)} == set(WEIGHTS)
        assert len(run.checked) > 15
