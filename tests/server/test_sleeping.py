import asyncio
import time

import pytest

from tests.server.test_embeddings import vectors, write_embedder
from tests.support.rerankers import write_encoder
from tests.support.sessions import ENDLESS
from tui.native.vocab import NativeVocab
from tui.selftest import tiny
from tui.session.models.pool import Naming


async def asleep(user):
    await user.until(lambda: not user.now.pairing.target)


@pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid", "experts"])
async def test_a_model_wakes_as_it_was_and_gives_the_same_reply(home, served, kind):
    path = tiny.write(home.paths.models / "sleeper.gguf", kind, context=16384)
    async with served(naming=Naming(context=16384), target=str(path), draft="lookup") as user:
        before, pairing = await user.chat(), user.now.pairing
        user.session.requests.models.sleep(time.monotonic())
        at_once = await user.chat()
        user.session.requests.models.sleep(time.monotonic())
        await asleep(user)
        for after in (at_once, *await asyncio.gather(user.chat(), user.chat())):
            assert after.choices == before.choices and after.model == before.model
        woken = user.now.pairing
    assert (woken.target.n_ctx, woken.draft) == (pairing.target.n_ctx, pairing.draft)


async def test_looking_at_a_server_neither_keeps_it_awake_nor_wakes_it(served):
    async def look():
        paths = ("/health", "/models", "/slots", "/props", "/metrics")
        *pages, metrics = [await user.http.get(user.url + path) for path in paths]
        assert all(page.is_success for page in (*pages, metrics))
        return [page.json() for page in pages]

    async with served(idle_seconds=0.3) as user, asyncio.timeout(60):
        while user.now.pairing.target:
            await look()
        health, models, slots, props = await look()
        assert not user.now.pairing.target and props["is_sleeping"] and props["chat_template"]
        assert "big is unloaded until the next request" in "".join(user.log)
        assert (await user.post("/tokenize", content="a")).is_success
        assert (await look())[:3] == [health, models, slots]
    assert models["data"][0]["context_length"] == slots[0]["n_ctx"] > 0


async def test_only_unused_models_are_unloaded(home, served):
    write_embedder(home, "embedder")
    async with served(naming=Naming(by_name=True), **ENDLESS) as user:
        pool, vector = user.session.requests.models, await vectors(user, "one")
        start = time.monotonic()
        await user.post("/completions", model="small", prompt="a", max_tokens=1)
        asking = asyncio.create_task(user.post("/completions", prompt="a"))
        await user.until(lambda: user.now.serving.replies)
        assert [model.name for model in pool.sleep(start)] == ["embedder"]
        assert [model.name for model in pool.sleep(time.monotonic() + 60)] == ["small"]
        asking.cancel()
        assert (await vectors(user, "one") == vector).all()


async def test_the_users_message_wakes_the_model_too(served):
    async with served() as user:
        user.session.requests.models.sleep(time.monotonic())
        await asleep(user)
        assert user.now.serving.is_asleep
        await user.say("hello")
        assert user.now.last_stats.tokens and not user.now.serving.is_asleep


async def test_every_use_of_a_model_ends_the_idle_time_and_no_look_does(home, served, monkeypatch):
    write_embedder(home, "embedder"), write_encoder(home.paths.models / "ranker.gguf")
    during, encode = [], NativeVocab.encode

    def noting(vocab, text):
        during.append(requests.idle_since)
        return encode(vocab, text)

    async with served() as user:
        requests = user.session.requests
        monkeypatch.setattr(NativeVocab, "encode", noting)
        for path, body in {
            "/completions": {"prompt": "a"},
            "/embeddings": {"input": "a"},
            "/rerank": {"query": "a", "documents": ["b"]},
            "/tokenize": {"content": "a"},
        }.items():
            before, during[:] = time.monotonic(), []
            assert (await user.post(path, **body)).is_success
            assert set(during) == {None} and before < (ended := requests.idle_since)
        for path in ("/health", "/models", "/slots", "/props", "/metrics"):
            assert (await user.http.get(user.url + path)).is_success
        assert requests.idle_since == ended


async def test_a_failure_to_wake_is_told_and_the_next_request_tries_again(home, served):
    path = tiny.write(home.paths.models / "sleeper.gguf")
    async with served(target=str(path), draft="off") as user:
        user.session.requests.models.sleep(time.monotonic())
        await asleep(user)
        moved = path.rename(path.with_suffix(".away"))
        refusal = await user.post("/completions", prompt="a")
        assert refusal.is_error and "sleeper" in refusal.text
        moved.rename(path)
        assert (await user.chat()).model == "sleeper"
