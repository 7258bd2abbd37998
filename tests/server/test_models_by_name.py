"""Which model answers, and under what name."""

import asyncio

import openai
import pytest

from tests.support import odd_models
from tests.support.sessions import ENDLESS
from tui.engine.memory_budget import MemoryBudget
from tui.selftest import tiny
from tui.session.models.pool import Naming

BY_NAME = Naming(by_name=True, flags={"load": {"threads": 1}})
HELLO = [{"role": "user", "content": "hello"}]
LETTERS = {"big": b"abcdefghijklmnopqrstuvwxyz .,", "digits": b"0123456789", "caps": b"ABCDEFGHIJ"}


@pytest.fixture(autouse=True)
def _others(home, models):
    for name in ("digits", "caps"):
        tiny.write(home.paths.models / f"{name}.gguf", spoken=LETTERS[name])


async def ask(user, model, **more):
    """The name in the reply, and the model whose letters it has."""
    reply = await user.client.chat.completions.create(
        **{"model": model, "messages": HELLO, "max_tokens": 12, "temperature": 0, **more}
    )
    text = set(reply.choices[0].message.content.encode())
    return reply.model, next(name for name, letters in LETTERS.items() if text <= set(letters))


def loaded(user):
    pairings = (engine.pairing for engine in user.session._registry.engines.values())
    return sorted(pairing.target.model.name for pairing in pairings if pairing.target)


def room_for(monkeypatch, count):
    def beside(pairings, devices, memory):
        return MemoryBudget(devices, memory.free if len(pairings) < count else 0)

    monkeypatch.setattr(MemoryBudget, "beside", beside)


async def test_without_the_flag_the_loaded_pair_answers_under_its_alias(served):
    async with served(naming=Naming(("mine",))) as user:
        assert await ask(user, "digits") == ("mine", "big")
        assert [model.id async for model in user.client.models.list()] == ["mine"]
        assert (await user.http.get(f"{user.url}/props")).json()["model_alias"] == "mine"


async def test_a_named_model_loads_stays_and_changes_no_choice(home, served, models):
    home.profiles.save("terse", {"target": "caps", "draft": "small", "sampling": {"seed": 5}})
    async with served(naming=BY_NAME) as user:
        await user.rest()
        state = home.state.read()
        names = [model.id async for model in user.client.models.list()]
        assert names[:2] == ["big", "terse"] and {"digits", "caps"} < set(names)
        assert await ask(user, "DIGITS") == ("digits", "digits")
        assert await ask(user, "terse") == ("terse", "caps")
        assert loaded(user) == ["big", "caps", "digits"]
        drafts = [e.pairing.draft.label for e in user.session._registry.engines.values()][1:]
        assert drafts == ["lookup only", "small"]
        for unknown in ("gpt-4", str(models["foreign"]), "org/repo:Q8_0", "../digits"):
            with pytest.raises(openai.NotFoundError):
                await ask(user, unknown)
        assert await ask(user, "") == ("big", "big")
        assert home.state.read() == state and user.now.requested.target.name == "big"


@pytest.mark.parametrize("room", [1, 2])
async def test_when_memory_is_short_requests_wait_for_their_model(served, monkeypatch, room):
    room_for(monkeypatch, room)
    names = ["digits", "big", "caps", "caps", "", "digits", "big", "caps"] * 2
    async with served(naming=BY_NAME) as user:
        answers = await asyncio.gather(*(ask(user, name) for name in names))
        assert len(loaded(user)) == room
        assert (await user.http.get(f"{user.url}/health")).status_code == 200
    assert answers == [(name, name) if name in LETTERS else ("big", "big") for name in names]


async def test_a_model_that_cannot_load_is_refused_and_the_others_go_on(home, served, monkeypatch):
    tiny.write(home.paths.models / "broken.gguf", metadata=odd_models.FAILS_LATE)
    async with served(naming=BY_NAME) as user:
        with pytest.raises(openai.InternalServerError, match="broken"):
            await ask(user, "broken")
        monkeypatch.setattr(MemoryBudget, "after_unloading", lambda *_, **__: MemoryBudget((), 0))
        with pytest.raises(openai.InternalServerError, match="caps can't be loaded") as refusal:
            await ask(user, "caps")
        assert refusal.value.status_code == 503 and loaded(user) == ["big"]
        assert await ask(user, "big") == ("big", "big")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_request_queued_during_a_switch_has_the_new_models_name(home, served, stream):
    async def queued():
        if not stream:
            return (await ask(user, "big"))[0]
        (name,) = {chunk.model async for chunk in await user.chat(stream=True, max_tokens=5)}
        return name

    async with served(**ENDLESS | {"load": {**ENDLESS.get("load", {}), "parallel": 1}}) as user:
        running = asyncio.create_task(user.post("/chat/completions", messages=HELLO))
        await user.until(lambda: user.now.serving.stats)
        waiting = asyncio.create_task(queued())
        await user.until(lambda: user.now.serving.requests == 2)
        await user.session.target_switcher.choose(home.catalog.find("digits"))
        assert await waiting == "digits" and (await running).status_code == 503


async def test_choices_run_together_and_the_gauges_have_each(served):
    async with served(**ENDLESS) as user:
        stream = await user.chat(stream=True, n=3)
        await user.until(lambda: sum(bool(r.stats) for r in user.now.serving.replies) == 3)
        await stream.close()
        await user.until(lambda: not user.now.serving.replies)


async def test_the_main_models_own_name_loads_no_second_copy(served):
    naming = Naming(("mine",), True, {"load": {"mmproj": "off"}})
    async with served(naming=naming) as user:
        assert await ask(user, "big") == ("big", "big") and loaded(user) == ["big"]


async def test_a_misspelt_name_is_refused_with_near_ones_in_each_protocols_form(served):
    body = {"model": "digts", "messages": HELLO, "input": "a", "prompt": "", "stream": True}
    async with served(naming=Naming(("fixed", "also"), True, BY_NAME.flags)) as user:
        for path in ("/chat/completions", "/responses", "/infill", "/tokenize", "/detokenize"):
            refusal = await user.post(path, **body)
            error = refusal.json()["error"]
            assert (refusal.status_code, error["code"]) == (404, "model_not_found")
            assert "Near names: digits." in error["message"]
        for path in ("/messages", "/messages/count_tokens"):
            refusal = await user.post(path, **body)
            assert (refusal.status_code, refusal.json()["error"]["type"]) == (
                404,
                "not_found_error",
            )
        assert await ask(user, "fixed") == ("fixed", "big") and loaded(user) == ["big"]


async def test_a_name_that_could_mean_other_weights_is_refused(home, served):
    folder = home.paths.models
    tiny.write(folder / "more/digits.gguf", spoken=LETTERS["caps"])
    tiny.write(folder / "more/caps.gguf", spoken=LETTERS["caps"])  # a copy
    for name in ("digits", "caps"):
        tiny.write(folder / f"org--repo/{name}-Q8_0.gguf", spoken=LETTERS[name])
    home.profiles.save("small", {"target": str(folder / "caps.gguf")})
    async with served(naming=BY_NAME) as user:
        for name in ("digits", "org/repo", "repo", "small"):
            with pytest.raises(openai.NotFoundError, match="could mean several"):
                await ask(user, name)
        names = [model.id async for model in user.client.models.list() if "digits@" in model.id]
        answers = [await ask(user, name) for name in names]
        assert answers == list(zip(names, ("digits", "caps"), strict=True))
        assert await ask(user, "caps") == ("caps", "caps")


async def test_a_file_that_is_new_or_replaced_since_the_listing_is_seen(home, served):
    async with served(naming=BY_NAME) as user:
        await user.client.models.list()
        tiny.write(home.paths.models / "new.gguf", spoken=LETTERS["digits"])
        assert await ask(user, "new") == ("new", "digits")
        (home.paths.models / "caps.gguf").replace(home.paths.models / "new.gguf")
        assert await ask(user, "new") == ("new", "caps")
