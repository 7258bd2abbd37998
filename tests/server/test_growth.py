"""The work for a history grows no faster than its length."""

import json
import sys

import pytest

from tests.support.calls import Model
from tests.support.tool_templates import JSON_IN_TAGS
from tui.prompt.template import Sandbox
from tui.selftest import tiny
from tui.server.body import Body
from tui.server.protocols import anthropic_request, chat_request, responses_request

USER = {"role": "user", "content": "a"}


def responses(ids):
    calls = [{"type": "function_call", "call_id": i, "name": "f", "arguments": "{}"} for i in ids]
    results = [{"type": "function_call_output", "call_id": i, "output": "b"} for i in ids[::-1]]
    return responses_request.read, {"input": [USER, *calls, *results]}


def reasoning(ids):
    items = [{"type": "reasoning", "content": i} for i in ids]
    return responses_request.read, {"input": [USER, *items, USER]}


def chat(ids):
    calls = [
        {"role": "assistant", "tool_calls": [{"id": i, "function": {"name": "f"}}]} for i in ids
    ]
    results = [{"role": "tool", "tool_call_id": f"no {i}", "content": "b"} for i in ids]
    return chat_request.read, {"messages": [USER, *calls, *results]}


def no_user(ids):
    pair = [{"role": "assistant", "content": "a"}, {"role": "system", "content": "b"}]
    return chat_request.read, {"messages": pair * len(ids)}


def messages(ids):
    calls = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": i, "name": "f"}]} for i in ids
    ]
    results = [{"type": "tool_result", "tool_use_id": i, "content": "b"} for i in ids[::-1]]
    return anthropic_request.read, {"messages": [USER, *calls, USER | {"content": results}]}


def lines_run(work):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.fixture(scope="module")
def builders():
    sandbox = Sandbox()
    yield [Model(source, sandbox).builder for source in (JSON_IN_TAGS, tiny.CHATML)]
    sandbox.close()


@pytest.mark.parametrize("history", [responses, reasoning, chat, no_user, messages])
def test_eight_times_the_history_is_eight_times_the_work(builders, history):
    def work(count):
        read, body = history([f"call_{number}" for number in range(count)])
        turns = read(Body(json.dumps(body).encode())).request.prompt
        for builder in builders:
            builder.build(None, turns, may_drop=False)

    work(2)
    assert lines_run(lambda: work(400)) < 8.5 * lines_run(lambda: work(50))
