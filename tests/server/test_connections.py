"""Streams that wait, clients that stall or leave, and a server that stops."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import threading

import httpx2
import pytest

from tests.server.conftest import BODIES, HELLO
from tests.support.actor import act
from tests.support.sessions import ENDLESS, engine_held
from tests.support.terminal import DRAFTDECK
from tui.decoding.caches.kv_cache import KVCache
from tui.prompt import schema
from tui.selftest import tiny
from tui.server import replying


def streaming(user, path, **more):
    return user.http.stream("POST", user.url + path, json={**BODIES[path], "stream": True, **more})


async def data_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: {"):
            yield json.loads(line[6:])


async def test_a_stream_starts_at_once_and_stays_alive_during_prefill(served, monkeypatch):
    monkeypatch.setattr(replying, "HEARTBEAT_SECONDS", 0.02)
    may_prefill, forward = threading.Event(), KVCache.forward_batch
    async with served() as user:
        monkeypatch.setattr(
            KVCache,
            "forward_batch",
            staticmethod(lambda passes: may_prefill.wait(60) and forward(passes)),
        )
        for path in BODIES:
            may_prefill.clear()
            async with streaming(user, path) as response:
                events = data_of(response)
                early = [await anext(events) for _ in range(5)]
                may_prefill.set()
                assert early and "error" not in [event async for event in events][-1].get(
                    "type", ""
                )


async def test_a_stream_is_ascii_so_any_client_splits_and_decodes_it_alike(served, monkeypatch):
    act(monkeypatch, lambda _: "é\u2028\x85")
    async with served() as user, streaming(user, "/completions") as response:
        text = "".join([event["choices"][0]["text"] async for event in data_of(response)])
    assert text == "é\u2028\x85" and "charset=utf-8" in response.headers["content-type"]


async def test_a_client_that_stops_reading_holds_up_no_other(served, monkeypatch):
    padding = b": " + b"x" * 200_000 + b"\n"
    monkeypatch.setattr(
        replying, "_encoded", lambda event, real=replying._encoded: padding + real(event)
    )
    body = json.dumps({"messages": HELLO, "stream": True, "max_tokens": 300})
    head = (
        f"POST /chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    async with served(draft="off") as user:
        with socket.create_connection(("127.0.0.1", httpx2.URL(user.url).port)) as stalled:
            stalled.sendall((head + body).encode())
            await user.until(lambda: user.now.serving.requests)
            assert (await asyncio.wait_for(user.chat(), 60)).choices
            assert len(user.log) <= 1  # the first is still being sent


async def test_the_schema_of_a_client_that_has_left_is_not_checked(served, monkeypatch):
    hanging = schema.ChildProcess(["-c", "import time; time.sleep(600)"])
    async with served() as user:
        with monkeypatch.context() as patch:
            patch.setattr(schema, "_validator", hanging)
            for number in range(3):
                body = {"messages": HELLO, "json_schema": {"const": f"left {number}"}}
                with pytest.raises(httpx2.ReadTimeout):
                    await user.http.post(f"{user.url}/chat/completions", json=body, timeout=0.3)
            await user.until(lambda: len(user.log) == 3)
        answer = await user.post(
            "/chat/completions", messages=HELLO, json_schema={"const": "left 0"}
        )
    assert answer.json()["choices"][0]["message"]["content"] == '"left 0"'
    assert "the client left" in user.log[0]


@pytest.mark.parametrize("path", ["/chat/completions", "/responses", "/messages"])
async def test_stopping_gives_a_stream_and_a_queued_client_an_error(served, path):
    async with served(**ENDLESS) as user, streaming(user, path) as response:
        queued = asyncio.create_task(user.post(path, **BODIES[path]))
        await user.until(lambda: user.now.serving.requests == 2)
        user.server.cancel()
        last = [event async for event in data_of(response)][-1]
        refused = await queued
    assert "is stopping" in last.get("response", last)["error"]["message"]
    assert refused.status_code == 503 and "is stopping" in refused.json()["error"]["message"]


async def test_a_queued_stream_starts_even_while_the_engine_is_busy(served, monkeypatch):
    monkeypatch.setattr(replying, "HEARTBEAT_SECONDS", 0.02)
    async with served() as user:
        with engine_held(user.session):
            async with streaming(user, "/messages") as response:
                assert (await anext(data_of(response)))["type"] == "message_start"


def test_serve_takes_a_larger_context_and_sigterm_ends_a_stream_with_an_error(home, tmp_path):
    target = tiny.write(tmp_path / "long.gguf", context=131072)
    command = [*DRAFTDECK, "serve", "-m", target, "-t", "1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                found[0] for line in process.stderr if (found := re.search(r"http\S+", line))
            )
            assert httpx2.get(f"{url}/models").json()["data"][0]["context_length"] == 32768
            body = {"messages": HELLO, "stream": True}
            with httpx2.stream("POST", f"{url}/chat/completions", json=body) as response:
                lines = response.iter_lines()
                next(lines)
                process.terminate()
                assert "is stopping" in list(filter(None, lines))[-1]
            assert process.wait(30) == -signal.SIGTERM
        finally:
            process.kill()


async def test_a_prefix_that_clients_repeat_is_saved_once_and_outlasts_a_restart(home, served):
    messages = [{"role": "system", "content": "Be an agent. " * 120}]
    first_saved = []
    async with served(draft="lookup") as user:
        for step in range(4):
            messages.append({"role": "user", "content": f"Step {step}. " * 20})
            reply = await user.chat(messages)
            messages.append(reply.choices[0].message.to_dict())
            await user.rest()
            saved = [(path, path.stat().st_size) for path in home.caches.folder.glob("*.state")]
            first_saved = saved if step < 2 else first_saved
            assert len(saved) == min(step, 1) and saved == first_saved
    async with served(draft="lookup") as user:
        assert (await user.chat([messages[0], *HELLO])).timings["prompt_n"] < 30
