"""The official client, and plain HTTP, against a real server."""

import asyncio
import json
import re
import signal
import subprocess
from typing import Literal

import openai
import pydantic
import pytest

from tests.support import odd_models
from tests.support.sessions import ENDLESS, engine_held
from tests.support.terminal import DRAFTDECK
from tui.engine.speculator import Speculator
from tui.selftest import tiny
from tui.server.guard import Access
from tui.server.protocols.chat_writer import ChatCompletionWriter

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls /completions
HELLO = [{"role": "user", "content": "hello"}]
LONG = "Tell me about the harbour. " * 10


async def test_every_route_whole_and_streamed(served):
    async with served(speculation={"draft_tokens": 3}) as user:
        assert [model.id async for model in user.client.models.list()] == ["big"]
        assert (await user.client.models.retrieve("big")).id == "big"
        assert (await user.http.get(user.url.replace("v1", "health"))).json() == {"status": "ok"}
        whole = await user.chat(seed=5, max_completion_tokens=30)
        text = whole.choices[0].message.content
        assert (len(text), whole.choices[0].finish_reason) == (30, "length")
        assert whole.usage.completion_tokens == 30 and whole.timings["draft_n_accepted"] > 0
        parts = [{"role": "user", "content": [{"type": "text", "text": "hello"}]}]
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = [c async for c in await user.chat(parts, seed=5, max_tokens=30, **options)]
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == text
        assert last.usage.total_tokens == whole.usage.total_tokens
        stopped = (await user.chat(seed=5, stop=text[9:12])).choices[0]
        assert (stopped.message.content, stopped.finish_reason) == (
            text.split(text[9:12])[0],
            "stop",
        )
        prompt = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
        raw = {"model": "big", "prompt": prompt, "seed": 5, "max_tokens": 30}
        assert (await user.client.completions.create(**raw)).choices[0].text == text
        stream = await user.client.completions.create(**raw, stream=True)
        assert "".join([chunk.choices[0].text async for chunk in stream]) == text


async def test_one_seed_gives_one_text_here_in_the_chat_and_in_ask(served):
    async with served() as user:
        await user.say("hello")
        assert (await user.chat()).choices[0].message.content == user.messages[1]
    command = [*DRAFTDECK, "ask", "-m", "big", "-t", "1", "-n", "24", "-s", "1", "hello"]
    assert subprocess.check_output(command, text=True) == f"{user.messages[1]}\n"


async def test_a_response_format_is_enforced(served):
    class Verdict(pydantic.BaseModel):
        kind: Literal["fact", "guess"]
        sure: bool

    async with served(sampling={"max_tokens": 60, "json_schema": '{"const": 7}'}) as user:
        asked = {"model": "any", "messages": HELLO, "response_format": Verdict, "max_tokens": 900}
        whole = (await user.client.chat.completions.parse(**asked)).choices[0]
        assert isinstance(whole.message.parsed, Verdict) and whole.finish_reason == "stop"
        async with user.client.chat.completions.stream(**asked) as stream:
            streamed = (await stream.get_final_completion()).choices[0]
        assert streamed.message.parsed == whole.message.parsed
        formats = [openai.omit, {"type": "json_object"}, {"type": "text"}]
        own, some_object, text = [
            (await user.chat(response_format=wanted)).choices[0].message.content
            for wanted in formats
        ]
    assert own == "7" and some_object[0] == "{" and len(text) >= 60


async def test_neutral_values_and_half_an_emoji_are_taken(served):
    neutral = {"top_k": -1, "stop": "", "typical_p": 1, "tools": [], "logprobs": False, "n": None}
    half = "\ud83d"
    async with served() as user:
        url, messages = f"{user.url}/chat/completions", [{"role": "user", "content": half}]
        bodies = [neutral, {half: half}, {"logprobs": 0}, {"messages": [{"role": half}]}]
        answers = [
            await user.http.post(url, content=json.dumps({"messages": messages} | body))
            for body in bodies
        ]
    assert [answer.status_code for answer in answers] == [200, 200, 400, 400]


WIDE = {"properties": {f"key{number}": {} for number in range(501)}}
SEVEN = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}


@pytest.mark.parametrize(
    ("partial", "options", "reasoning", "content"),
    [
        (None, {}, "a<b, so", "Yes. More"),
        (None, {"stop": ["so", "\n", " More"]}, "a<b, so", "Yes."),
        (None, {"response_format": SEVEN}, "a<b, so", "7"),
        ({"content": ""}, {}, "a<b, so", "Yes. More"),
        ({"content": "<think>"}, {}, "a<b, so", "Yes. More"),
        ({"content": "<think>"}, {"response_format": SEVEN}, "a<b, so", "7"),
        ({"content": "<think>a"}, {}, "<b, so", "Yes. More"),
        ({"content": "", "reasoning_content": "a"}, {}, "<b, so", "Yes. More"),
        ({"content": "<think>a</think>"}, {"stop": "\n"}, "", "Yes. More"),
    ],
)
async def test_reasoning_comes_apart_from_the_answer(
    served, tmp_path, partial, options, reasoning, content
):
    pieces = ["<think>", "a", "<b,", " so", "</think>", "\n\n", "Yes.", " More"]
    target = odd_models.write_reciter(tmp_path / "reasoner.gguf", pieces)
    messages = HELLO if partial is None else [*HELLO, {"role": "assistant", **partial}]
    async with served(target=str(target), draft="lookup") as user:
        whole = (await user.chat(messages, **options)).choices[0].message.model_dump()
        stream = await user.chat(messages, stream=True, **options)
        deltas = [chunk.choices[0].delta.model_dump() async for chunk in stream]
    for name, expected in (("reasoning_content", reasoning), ("content", content)):
        assert whole.get(name, "") == "".join(d.get(name) or "" for d in deltas) == expected


@pytest.mark.parametrize("broken", ["whole", "finish"])
async def test_a_failure_after_the_last_round_reaches_the_client_and_the_log(
    served, monkeypatch, caplog, broken
):
    monkeypatch.setattr(ChatCompletionWriter, broken, lambda *_: 1 / 0)
    async with served() as user:
        body = {"messages": HELLO, "stream": broken == "finish"}
        response = await user.http.post(f"{user.url}/chat/completions", json=body)
    error = json.loads(response.text.split("data: ")[-1])["error"]
    assert error["type"] == "server_error" and "ZeroDivisionError" in error["message"]
    assert "ZeroDivisionError" in caplog.text


async def test_a_job_that_fails_after_its_client_has_left_is_reported(served, monkeypatch):
    async with served(**ENDLESS) as user:
        async with await user.chat(stream=True):
            await user.until(lambda: user.now.serving.stats)  # the stream starts before the job
            monkeypatch.setattr(Speculator, "save", lambda _: 1 / 0)
        await user.until(lambda: any("ZeroDivisionError" in told for told in user.told))


async def test_what_is_wrong_or_unsupported_is_refused_by_name(served):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
    turns = [{"role": role, "content": "x" * 100} for role in ("user", "assistant", "user")]
    cases = [
        ({"tools": [{"type": "function"}]}, "tools is missing or wrong"),
        ({"tools": [{"function": {"name": "a b"}}]}, "A tool's name"),
        ({"tools": [{"function": {"name": "f"}}] * 2}, "Two tools"),
        ({"tool_choice": "required"}, "no tool"),
        ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, "not among"),
        ({"functions": [{"name": "f"}]}, "Send tools instead"),
        ({"store": "no"}, "store is missing or wrong"),
        ({"chat_template_kwargs": {"tool_call_format": "xml"}}, "tool_call_format"),
        ({"n": 0}, "n is missing or wrong"),
        ({"best_of": 2}, "best_of is not"),
        ({"mirostat": 2}, "mirostat is not"),
        ({"logit_bias": {"a": 1}}, "token ids"),
        ({"logit_bias": {"99999": 1}, "stream": True}, "token 99999"),
        ({"chat_template_kwargs": {"messages": []}}, "messages in chat_template_kwargs"),
        (
            {"response_format": {"type": "json_object", "schema": WIDE}, "stream": True},
            "limit is 500",
        ),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"response_format": {"type": "json_object", "schema": "/etc/hosts"}}, "response_format"),
        ({"response_format": {"type": "json_object", "schema": {"not": {}}}}, "be enforced"),
        ({"response_format": {"type": "json_schema", "json_schema": {"type": "array"}}}, "schema"),
        ({"messages": [HELLO[0] | {"images": ["x"]}]}, "type images is not"),
        ({"messages": [{"role": "user"}]}, "no content"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "no text"),
        ({"messages": turns[:2] * 5000}, "takes about"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"chat_template": "/etc/passwd"}, "chat_template"),
        ({"messages": image}, "image_url"),
        ({"messages": []}, "no message"),
        ({"messages": "hi"}, "messages is missing or wrong"),
        ({"messages": turns, "stream": True}, "prompt is too long"),
        ({"temperature": "hot"}, "temperature must be"),
        *((body, "not a JSON object") for body in (b"", b"[]", b"\xff", b'{"a":' * 99999)),
    ]
    async with served(load={"ctx_size": 256}) as user:
        for body, words in cases:
            data = body if isinstance(body, bytes) else json.dumps({"messages": HELLO} | body)
            response = await user.http.post(f"{user.url}/chat/completions", content=data)
            assert response.status_code == 400 and words in response.json()["error"]["message"]
        large = await user.http.post(f"{user.url}/completions", content=bytes(5 << 20))
        missing = await user.http.get(f"{user.url}/images")
        assert (large.status_code, missing.status_code) == (413, 404) and missing.json()["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "vscode-webview://a"}, 200),
        ({"Origin": "chrome-extension://abc"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "", "x-api-key": "secret"}, 200),
        ({"Origin": "https://allowed.example"}, 200),
        ({"Origin": "https://allowed.example.org"}, 403),
        ({"Host": "host.docker.internal:8080"}, 200),
    ],
)
async def test_who_may_use_it(served, headers, status):
    access = Access("secret", ["https://allowed.example/"], ["host.docker.internal"])
    async with served(access) as user:
        url, headers = f"{user.url}/models", {"Authorization": "Bearer secret"} | headers
        answer = await user.http.get(url, headers=headers)
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "a"}
        preflight = await user.http.options(url, headers=headers | asking | {"Authorization": ""})
    assert answer.status_code == status
    if origin := headers.get("Origin"):
        assert preflight.status_code == status
        for response in (answer, preflight):
            allowed = response.headers.get("access-control-allow-origin")
            assert allowed == (origin if status == 200 else None)


async def test_without_a_key_only_editors_and_listed_origins_connect(served):
    allowed = ("vscode-webview://1a", "vscode-file://vscode-app", "app://obsidian.md", "x://mine")
    refused = ("chrome-extension://abc", "moz-extension://a", "made-up://a", "app://a", "a", "")
    async with served(Access(origins=["x://mine"])) as user:
        for origin in (*allowed, *refused, "vscode-webview.example://a", "app://obsidian.md.a"):
            headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            for method in ("GET", "OPTIONS"):
                answer = await user.http.request(method, f"{user.url}/models", headers=headers)
                assert answer.status_code == (200 if origin in allowed else 403), origin


async def test_many_clients_get_their_own_replies_while_some_leave(served):
    async def client(number):
        if number % 4 == 0:
            async with await user.chat(stream=True, max_tokens=-1, temperature=0) as stream:
                return await anext(stream) and None
        return (
            (await user.chat(seed=number, max_tokens=20, temperature=1)).choices[0].message.content
        )

    async with served(**ENDLESS) as user:
        together = await asyncio.gather(*map(client, range(20)))
        assert together == [await client(number) for number in range(20)]
        assert len(set(together)) > 10
        await user.until(lambda: user.now.serving.requests == 0)


async def test_a_full_queue_refuses(served, monkeypatch):
    monkeypatch.setattr("tui.session.serving.MAX_REQUESTS", 1)
    async with served() as user:
        with engine_held(user.session):
            first = asyncio.create_task(user.chat())
            await user.until(lambda: user.now.serving.requests)
            with pytest.raises(openai.RateLimitError):
                await user.chat()
        assert (await first).choices


async def test_the_users_escape_spares_a_request_and_unloading_ends_it_clearly(served):
    async with served(**ENDLESS) as user:
        stream = await user.chat(stream=True)
        user.enter("mine")
        user.session.stop()
        await user.session.draft_switcher.cycle(1)
        await user.until(lambda: user.now.serving.stats)
        written = user.now.serving.stats.tokens
        await user.until(lambda: user.now.serving.stats.tokens > written + 50)
        user.session.target_switcher.unload()
        with pytest.raises(openai.APIError, match="unloaded"):
            async for _ in stream:
                pass


@pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid"])
async def test_requests_do_not_make_the_chat_be_read_again(home, served, tmp_path, kind):
    home.paths.config.write_text("chat_cache_mb = 0")
    target = str(tiny.write(tmp_path / "m.gguf", kind, quantized=True))
    async with served(target=target, draft="lookup") as user:
        await user.say(LONG)
        for number in (*range(6), 4):
            reply = await user.chat([{"role": "user", "content": f"{number} {LONG}"}])
        await user.say("Go on.")
        assert reply.timings["prompt_n"] < 60 and user.now.last_stats.prompt_evaluated < 60
        whole = [{"role": m.role, "content": m.content} for m in user.now.chat.messages]
    async with served(target=target, draft="lookup") as user:
        assert (await user.chat(whole[:-1])).choices[0].message.content == whole[-1]["content"]


def test_the_command(models, cli):
    assert "--api-key" in cli("serve", "-m", "big", "--host", "0.0.0.0").err
    command = [*DRAFTDECK, "serve", "-m", "big", "-t", "1", "-n", "5", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                found for line in process.stderr if (found := re.search(r"http\S+:(\d+)/v1", line))
            )
            with openai.OpenAI(base_url=url[0], api_key="none") as client:
                reply = client.chat.completions.create(model="big", messages=HELLO)
            assert len(reply.choices[0].message.content) == 5
            line = next(line for line in process.stderr if "POST" in line)
            assert re.search(
                r"completions 200 in .* 23 prompt tokens \(0 cached\), 5 written", line
            )
            assert "in use" in cli("serve", "-m", "big", "--port", url[1]).err
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()
