"""Granite 350M, with real weights, behind the official clients."""

import pytest

from tests.support.tool_loops import CLIENTS, NAME, QUESTION, TOOLS

pytestmark = pytest.mark.real
GREEDY = {"temperature": 0, "max_tokens": 200}


async def test_each_client_calls_a_tool_and_uses_its_result(served, real_granite):
    async with served(target=str(real_granite), draft="lookup", sampling=GREEDY) as user:
        outcomes = [
            await client(user, streamed) for client in CLIENTS for streamed in (False, True)
        ]
    assert not user.told and len({outcome.answer for outcome in outcomes}) == 1
    for outcome in outcomes:
        assert outcome.calls == [(NAME, {"city": "Lima"})] and "23" in outcome.answer
        assert outcome.cached_tokens == outcome.first_tokens


async def test_it_fills_in_the_middle(served, real_granite):
    code = {"prompt": "def add(a, b):\n    total = ", "suffix": "\n    return total\n"}
    async with served(target=str(real_granite), draft="lookup", sampling=GREEDY) as user:
        answer = await user.post("/completions", **code, stop="\n")
    assert answer.json()["choices"][0]["text"].strip() == "a + b"


async def test_one_seed_gives_one_reply_with_any_draft(served, real_granite, real_pair):
    replies = []
    for draft in ("off", "lookup", str(real_pair[1])):
        async with served(
            target=str(real_granite), draft=draft, sampling={"max_tokens": 80}
        ) as user:
            reply = await user.chat([QUESTION], tools=TOOLS, seed=4, temperature=1)
        replies.append([call.function for call in reply.choices[0].message.tool_calls])
    assert replies[0] == replies[1] == replies[2]
