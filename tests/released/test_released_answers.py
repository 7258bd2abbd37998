"""`COMMIT/commands.jsonl` and `routes.jsonl` hold what that commit answered in its own home.

A reply's text is recorded only where rounding can't change it: the model is one of `reasoners`, a
schema forces the text, or the reply stayed the same in 30 runs with noise (σ = 0.15) on the logits.
"""

import asyncio
import contextlib
import itertools

import httpx2
import pytest

from tests.released import recordings
from tests.support.sessions import ENDLESS, driving, engine_held
from tui.server.guard import Access
from tui.server.listening import bind, serve

QUEUE_LIMIT = 32


def test_the_command_lines_give_what_they_gave(release, cli, hub):
    for then in recordings.read(release / "commands.jsonl"):
        now = recordings.run(cli, then)
        assert now.status == then["status"], (then["line"], now.err)
        if "text" in then:
            assert now.out == then["text"], then["line"]
        if then.keys() & {"json", "values", "keys"}:
            recordings.check_json(now.json, then)


def check_response(response, then):
    assert response.status_code == then["status"], (then, response.text)
    media_type, answer = recordings.answer(response)
    assert media_type == then["type"], then
    recordings.check_json(answer, then)


@pytest.mark.parametrize("commit", ["2001514", "ba06861"])
def test_the_routes_give_what_they_gave(release):
    """A recording's `serve` has the flags of the server that answered."""
    recorded = [then for then in recordings.read(release / "routes.jsonl") if "serve" in then]
    assert recorded
    for flags, group in itertools.groupby(recorded, key=lambda then: then["serve"]):
        with (
            recordings.serve_command(flags) as url,
            httpx2.Client(base_url=url, timeout=30) as http,
        ):
            for then in group:
                check_response(http.send(recordings.request(http, then)), then)


@contextlib.asynccontextmanager
async def serving(session):
    """An HTTP client of the server that /serve starts in the app."""
    address = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(serve(session, bind("127.0.0.1", 0), Access(), address.set_result))
    try:
        url = (await address).removesuffix("/v1")
        async with httpx2.AsyncClient(base_url=url, timeout=30) as http:
            yield http
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("commit", ["2001514"])
async def test_a_server_that_cannot_answer_refuses_as_it_did(release):
    """A recording's `state` says what kept the app's server from answering."""
    recorded = recordings.read(release / "routes.jsonl")
    (queue_full,), (interrupted,), no_model = (
        [then for then in recorded if then.get("state") == state]
        for state in ("queue full", "unloaded in mid-reply", "no model")
    )
    async with driving(target="big", **ENDLESS) as user, serving(user.session) as http:

        def send(then, stream=False):
            return http.send(recordings.request(http, then), stream=stream)

        with engine_held(user.session):
            waiting = [asyncio.create_task(send(queue_full)) for _ in range(QUEUE_LIMIT)]
            await user.until(lambda: user.now.serving.requests == QUEUE_LIMIT)
            check_response(await send(queue_full), queue_full)
        await asyncio.gather(*waiting)

        response = await send(interrupted, stream=True)
        user.session.target_switcher.unload()
        await response.aread()
        check_response(response, interrupted)

        await user.rest()
        for then in no_model:
            check_response(await send(then), then)
