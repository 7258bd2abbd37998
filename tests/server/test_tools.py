"""Tool calls in each protocol, from a tiny model that follows a script."""

import json

import pytest

from tests.support import tool_loops
from tests.support.actor import act
from tests.support.tool_loops import CLIENTS, NAME, QUESTION, SCHEMA, TOOLS
from tests.support.tool_users import write_agent


def written(city, name=NAME, key="city"):
    return f'<tool_call>\n{{"name":"{name}","arguments":{{"{key}":"{city}"}}}}\n</tool_call>'


@pytest.fixture
def agent(served, tmp_path, monkeypatch):
    def start(script=None, kind="dense", **flags):
        target = write_agent(tmp_path / "agent.gguf", kind)
        if script:
            act(monkeypatch, script if callable(script) else lambda _: script)
        flags = {"draft": "lookup", "sampling": {"max_tokens": 400}} | flags
        return served(target=str(target), **flags)

    return start


def weather(prompt):
    if "cloudy" in prompt:
        return "23 °C."
    return f"<think>Hmm.</think>Let me look.\n{written('Lima')}\n{written('Iquitos é')}"


async def test_each_client_calls_tools_and_uses_their_results(agent):
    expected = [(NAME, {"city": "Lima"}), (NAME, {"city": "Iquitos é"})]
    async with agent(weather) as user:
        for client in CLIENTS:
            for streamed in (False, True):
                outcome = await client(user, streamed)
                assert outcome[:3] == (expected, "23 °C.", "Hmm.")
                assert outcome.cached_tokens == outcome.first_tokens
    assert not any("Lima" in line for line in user.log)


def events_of(response):
    lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
    return list(map(json.loads, lines))


async def test_a_call_that_is_cut_off_never_passes_as_whole(agent):
    flat = [{"type": "function", **TOOLS[0]["function"]}]
    own = [{"name": NAME, "input_schema": SCHEMA}]
    async with agent(written("Lima")) as user:
        length = (await user.chat([QUESTION], tools=TOOLS)).usage.completion_tokens
        user.session.preferences.change({"sampling.max_tokens": length - 1})  # all but the last tag
        choice = (await user.chat([QUESTION], tools=TOOLS)).choices[0]
        response = events_of(await user.post("/responses", input="a", tools=flat, stream=True))
        whole, streamed = [
            await user.post("/messages", messages=[QUESTION], tools=own, stream=stream)
            for stream in (False, True)
        ]
    assert choice.finish_reason == "length"
    assert choice.message.tool_calls[0].function.arguments == '{"city": "Lima"'
    assert response[-1]["type"] == "response.incomplete"
    assert not any(event["type"].endswith(".done") for event in response)
    assert (whole.json()["content"], whole.json()["stop_reason"]) == ([], "max_tokens")
    assert "content_block_stop" not in streamed.text and "max_tokens" in streamed.text


OTHER = {"type": "function", "function": {"name": "other"}}


@pytest.mark.parametrize(
    ("script", "options", "names"),
    [
        (written("a") * 2, {}, [NAME, NAME]),
        (written("a") * 2, {"parallel_tool_calls": False}, [NAME]),
        (written("a") * 2, {"stop": ["a"]}, [NAME, NAME]),
        (written("a"), {"tool_choice": "none"}, []),
        (written("a"), {"tool_choice": OTHER}, ["other"]),
        ("No.", {}, []),
        (
            "No.",
            {"tool_choice": "required", "tools": [OTHER], "parallel_tool_calls": False},
            ["other"],
        ),
        (
            written("a")[:20],
            {"tool_choice": {"allowed_tools": {"tools": [OTHER]}}, "parallel_tool_calls": False},
            ["other"],
        ),
    ],
)
async def test_tool_choice(agent, script, options, names):
    async with agent(script) as user:
        choice = (await user.chat(**({"tools": [*TOOLS, OTHER]} | options))).choices[0]
    assert [call.function.name for call in choice.message.tool_calls or ()] == names
    assert (choice.finish_reason == "tool_calls") == bool(names)
    assert "<tool_call>" not in (choice.message.content or "")


async def test_namespaces_custom_tools_and_hosted_tools_in_responses(agent):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"syntax": "lark", "definition": "start: A"},
    }
    inner = {"type": "function", **TOOLS[0]["function"]}
    tools = [{"type": "web_search"}, patch, {"type": "namespace", "name": "sky", "tools": [inner]}]
    prompts = []

    def script(prompt):
        prompts.append(prompt)
        return written("Lima", f"sky__{NAME}") + written("*** a\\n", "patch", "input")

    async with agent(script) as user:
        events = events_of(await user.post("/responses", input="a", tools=tools, stream=True))
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        result = {
            "type": "custom_tool_call_output",
            "call_id": items[1]["call_id"],
            "output": "fine",
        }
        history = [{"role": "user", "content": "a"}, *items, result]
        again = (await user.post("/responses", input=history, tools=tools)).json()
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (items[0]["namespace"], items[0]["name"]) == ("sky", NAME)
    assert (items[1]["type"], items[1]["input"]) == ("custom_tool_call", "*** a\n")
    assert "start: A" in prompts[0] and "web_search" not in prompts[0] and "fine" in prompts[1]
    total = events[-1]["response"]["usage"]["total_tokens"]
    assert again["usage"]["input_tokens_details"]["cached_tokens"] == total
    assert sum("web_search is left out" in line for line in user.log) == 1


async def test_a_schema_is_relaxed_with_a_warning_or_refused_if_strict(agent):
    city = {"type": "string", "not": {"const": ""}}
    function = {"name": NAME, "parameters": {"properties": {"city": city}}}
    async with agent(written("Lima")) as user:
        relaxed, strict = [
            await user.post(
                "/chat/completions", messages=[QUESTION], tools=[{"function": function | more}]
            )
            for more in ({}, {"strict": True})
        ]
    assert relaxed.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert any(f"schema of {NAME} is relaxed" in told for told in user.told)
    assert (strict.status_code, strict.json()["error"]["param"]) == (400, "tools")


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
async def test_one_seed_gives_the_same_calls_with_any_draft_whole_or_streamed(agent, kind):
    properties = {"a": {"enum": ["left", "right"]}, "long key": {"type": "string", "maxLength": 20}}
    schema = {"properties": properties, "required": list(properties)}
    tools = [
        {"type": "function", "function": {"name": n, "parameters": schema}} for n in ("one", "two")
    ]
    asked = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "seed": 3}
    replies, accepted = set(), []
    for draft in ("off", "lookup", "small"):
        async with agent(kind=kind, draft=draft, speculation={"draft_tokens": 3}) as user:
            whole = await user.chat(**asked)
            chunks = [
                chunk.choices[0].delta async for chunk in await user.chat(**asked, stream=True)
            ]
        pieces = [call.function for chunk in chunks for call in chunk.tool_calls or ()]
        (call,) = whole.choices[0].message.tool_calls
        replies.add((call.function.name, call.function.arguments))
        replies.add((pieces[0].name, "".join(piece.arguments for piece in pieces)))
        accepted.append(whole.timings["draft_n_accepted"])
        assert len(pieces) > 5
    assert len(replies) == 1 and accepted[0] == 0 < min(accepted[1:])


@pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid"])
async def test_an_agents_turn_reads_only_what_is_new(agent, kind):
    """Each step has a new billing header, a reminder that moves, and a side request before it."""
    instructions, reminder = "Be an agent. " * 100, {"type": "text", "text": "Remember this."}
    tools, history = [{"name": NAME, "input_schema": SCHEMA}], []
    newest = [{"type": "text", "text": "The first task. " * 20}]

    async def ask(step, messages):
        system = [f"x-anthropic-billing-header: cch={step}", instructions]
        system = [{"type": "text", "text": text} for text in system]
        return (await user.post("/messages", system=system, messages=messages, tools=tools)).json()

    async with agent(f"<think>Hmm.</think>{written('Lima')}", kind) as user:
        for step in range(5):
            reply = await ask(step, [*history, {"role": "user", "content": [*newest, reminder]}])
            history += [{"role": "user", "content": newest}, {"role": "assistant", **reply}]
            assert step == 0 or reply["usage"]["input_tokens"] < 1000, step
            result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"]}
            newest = [result | {"content": f"{step} {tool_loops.RESULT * 8}"}]
            side = await ask(step, [{"role": "user", "content": f"{step} Give it a title."}])
            assert side["usage"]["input_tokens"] < 100, step


async def test_an_image_in_a_result_is_left_out_and_does_not_end_the_session(agent):
    bodies = {
        "/chat/completions": {"messages": [{"role": "tool", "content": [{"type": "image_url"}]}]},
        "/responses": {
            "input": [{"type": "function_call_output", "output": [{"type": "input_image"}]}]
        },
        "/messages": {
            "messages": [
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "content": [{"type": "image"}]}],
                }
            ]
        },
    }
    async with agent(lambda prompt: "Blind." if "left out" in prompt else "") as user:
        for path, body in bodies.items():
            assert "Blind." in (await user.post(path, **body)).text
