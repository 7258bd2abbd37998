"""Odd models, and failures that nothing expects."""

import json

import openai
import pytest

from tests.server.conftest import BODIES, HELLO
from tests.support.actor import act
from tests.support.tool_loops import TOOLS
from tui.selftest import tiny
from tui.server.protocols.writer import ChoiceSoFar


class Panic(BaseException):
    """As pyo3 raises."""


def raising(kind):
    def fail(*_):
        raise kind("the cause")

    return fail


async def test_a_token_too_long_for_the_grammars_library_does_no_harm(served, tmp_path):
    tokens = tiny.vocabulary(["x" * 1100, f"<|{'y' * 1020}|>"])
    target = tiny.write(tmp_path / "long.gguf", tokens=tokens, context=4096)
    async with served(target=str(target), draft="lookup") as user:
        reply = await user.chat(tools=TOOLS, tool_choice="required", max_tokens=200)
    assert reply.choices[0].message.tool_calls[0].function.name == TOOLS[0]["function"]["name"]


@pytest.mark.parametrize("kind", [Panic, KeyError])
async def test_any_failure_has_the_protocols_form_and_is_logged(served, monkeypatch, caplog, kind):
    def check(answer, path, is_open=False):
        data = json.loads(answer.text.split("data: ")[-1])
        assert answer.status_code == (200 if is_open else 500)
        assert "the cause" in data.get("response", data)["error"]["message"]
        assert (data.get("type") == "error") == ("/messages" in path)
        assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [kind]
        caplog.clear()

    async with served() as user:
        with monkeypatch.context() as patch:
            patch.setattr("tui.engine.prompter.Prompter.builder", raising(kind))
            others = {"/tokenize": {}, "/infill": {}, "/messages/count_tokens": {"messages": HELLO}}
            for path, body in (BODIES | others).items():
                for stream in (False, True):
                    check(await user.post(path, **body, stream=stream), path)
            check(await user.http.get(f"{user.url}/props"), "/props")
        with monkeypatch.context() as patch:
            patch.setattr(ChoiceSoFar, "is_cut_off", property(raising(kind)))
            for path, body in BODIES.items():
                check(await user.post(path, **body, stream=True), path, is_open=True)
        with monkeypatch.context() as patch:
            patch.setattr(
                "tui.server.protocols.anthropic_writer.MessageWriter.start", raising(kind)
            )
            check(await user.post("/messages", messages=HELLO, stream=True), "/messages")
        assert (await user.chat()).choices


@pytest.mark.parametrize("more", [{}, {"tools": TOOLS}])
async def test_a_reply_that_breaks_unique_items_fails(served, monkeypatch, more):
    unique = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    schema = {"properties": {"a": {"anyOf": [unique, {"type": "null"}]}}, "type": "object"}
    more = more | {"response_format": {"type": "json_object", "schema": schema}, "max_tokens": 50}
    async with served() as user:
        act(monkeypatch, lambda _: '{"a": [1, 2]}')
        assert (await user.chat(**more)).choices[0].message.content == '{"a": [1, 2]}'
        act(monkeypatch, lambda _: '{"a": [1, 1]}')
        with pytest.raises(openai.InternalServerError, match="repeated an item"):
            await user.chat(**more)
