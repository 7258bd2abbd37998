"""One call and its result, through each official client, whole or streamed."""

import json
from typing import NamedTuple

NAME, DESCRIPTION = "get_weather", "Get the current weather in a city"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA},
    }
]
QUESTION = {"role": "user", "content": "What is the weather in Lima?"}
RESULT = '{"celsius": 23, "sky": "cloudy"}'


class Outcome(NamedTuple):
    calls: list  # each one's name and arguments
    answer: str  # after the results
    reasoning: str  # before the calls
    first_tokens: int  # of the first prompt and its reply
    cached_tokens: int  # of the second prompt


async def chat(user, streamed):
    async def ask(messages):
        asked = {"model": "any", "messages": messages, "tools": TOOLS}
        if not streamed:
            return await user.client.chat.completions.create(**asked)
        usage = {"include_usage": True}
        async with user.client.chat.completions.stream(**asked, stream_options=usage) as stream:
            return await stream.get_final_completion()

    first = await ask([QUESTION])
    message = first.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in message.tool_calls
    ]
    second = await ask([QUESTION, message.model_dump(exclude_none=True), *results])
    assert [each.choices[0].finish_reason for each in (first, second)] == ["tool_calls", "stop"]
    return Outcome(
        [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls],
        second.choices[0].message.content,
        getattr(message, "reasoning_content", ""),
        first.usage.total_tokens,
        second.usage.prompt_tokens_details.cached_tokens,
    )


async def responses(user, streamed):
    async def ask(items):
        tools = [{"type": "function", **TOOLS[0]["function"]}]
        asked = {"model": "any", "input": items, "tools": tools, "store": False}
        if not streamed:
            return await user.client.responses.create(**asked)
        async with user.client.responses.stream(**asked) as stream:
            done = [e.item.id async for e in stream if e.type == "response.output_item.done"]
            final = await stream.get_final_response()
        assert done == [item.id for item in final.output]
        return final

    first = await ask([QUESTION])
    calls = [item for item in first.output if item.type == "function_call"]
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in calls
    ]
    second = await ask(
        [QUESTION, *(item.to_dict(warnings=False) for item in first.output), *results]
    )
    assert first.status == second.status == "completed"
    return Outcome(
        [(c.name, json.loads(c.arguments)) for c in calls],
        second.output_text,
        "".join(item.content[0].text for item in first.output if item.type == "reasoning"),
        first.usage.total_tokens,
        second.usage.input_tokens_details.cached_tokens,
    )


async def messages(user, streamed):
    tools = [{"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}]

    async def ask(turns):
        asked = {"model": "any", "messages": turns, "tools": tools}
        counted = await user.anthropic.messages.count_tokens(**asked)
        if streamed:
            async with user.anthropic.messages.stream(**asked, max_tokens=400) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await user.anthropic.messages.create(**asked, max_tokens=400)
        assert (
            counted.input_tokens == reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        )
        return reply, counted.input_tokens + reply.usage.output_tokens

    first, first_tokens = await ask([QUESTION])
    calls = [block for block in first.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": RESULT} for c in calls]
    said = {"role": "assistant", "content": first.content}
    second, _ = await ask([QUESTION, said, {"role": "user", "content": results}])
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    return Outcome(
        [(c.name, c.input) for c in calls],
        "".join(block.text for block in second.content if block.type == "text"),
        "".join(block.thinking for block in first.content if block.type == "thinking"),
        first_tokens,
        second.usage.cache_read_input_tokens,
    )


CLIENTS = (chat, responses, messages)
