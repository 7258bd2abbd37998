import contextlib
import dataclasses
import itertools
import random

import pytest

from tests.support.actor import act
from tests.support.exercise import TOOL_WORD, Exercise
from tests.support.runs import on_target, running, settings
from tests.support.tool_templates import JSON_IN_TAGS
from tests.support.tool_users import call, declare, logged, quick_server
from tui.engine.request import Request
from tui.prompt.prompt import ChatOptions
from tui.selftest import pictures, tiny

FLAGS = {"speculation": {"draft_tokens": 3, "exact": False}}


@pytest.mark.parametrize(("seed", "has_more"), [(0, False), (1, True), (2, True)])
async def test_no_text_is_lost_and_every_reply_is_the_plain_one(
    home, tmp_path, monkeypatch, seed, has_more
):
    """With `has_more`, there are images and tools."""

    def write(name, kind, **options):
        if has_more:
            projector = {"dense": "idefics3", "hybrid": "qwen2vl_merger"}[kind]
            kind, options["template"] = pictures.MODELS[projector], JSON_IN_TAGS
            options["tokens"] = tiny.vocabulary(pictures.MARKERS)
            pictures.write_projector(tmp_path / f"mmproj-{name}", projector)
        return home.catalog.find(str(tiny.write(tmp_path / name, kind, context=8192, **options)))

    def script(prompt):
        if TOOL_WORD in prompt.split("<|im_start|>")[-2]:
            return call("note", word=f"w{next(numbers)}")
        return None

    numbers, log, limit = itertools.count(), has_more and tmp_path / "calls", 16
    if has_more:
        limit = 80  # a call takes about 70 of these tokens
        declare(home, quick=quick_server(log))
        act(monkeypatch, script)
    seeds = random.Random(seed)
    monkeypatch.setattr("secrets.randbits", seeds.getrandbits)
    targets = [write(f"{kind}.gguf", kind) for kind in ("dense", "hybrid")]
    drafts = [write(f"{kind}-draft.gguf", kind, noise=0.1) for kind in ("dense", "hybrid")]
    with contextlib.ExitStack() as stack:
        plain = {m.label: stack.enter_context(running(home, m.path)) for m in targets}

        def reference(label, turns, seed, toolset):
            request = Request(
                turns, settings(seed=seed, max_tokens=limit), options=ChatOptions(toolset)
            )
            on_target(plain[label], lambda target: target.cache.clear())
            return plain[label].generate(request, lambda _: None).result().text

        paths = dataclasses.replace(home.paths, data=tmp_path / "data")
        flags = FLAGS | {"sampling": {"max_tokens": limit, "seed": -1}}
        run = Exercise(paths, targets, drafts, flags, random.Random(seed), reference, log)
        await run.start()
        stack.callback(lambda: run.session.close())
        assert {await run.step() for _ in range(150)} == set(run.weights)

        def has_checked_enough():
            return len(run.checked) > (5 if has_more else 15) and (not has_more or logged(log))

        # How many replies end before another action stops them depends on the machine's load.
        for _ in range(450):
            if has_checked_enough():
                break
            await run.step()
        assert has_checked_enough(), run.checked
