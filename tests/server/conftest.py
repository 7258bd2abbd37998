import asyncio
import contextlib

import anthropic
import httpx2
import openai
import pytest

from tests.support.actor import act
from tests.support.sessions import driving
from tui.selftest.pictures import write_seeing
from tui.server.guard import Access
from tui.server.listening import bind, serve

HELLO = [{"role": "user", "content": "hello"}]
BODIES = {
    "/chat/completions": {"messages": HELLO},
    "/completions": {"prompt": "hello"},
    "/responses": {"input": "hello"},
    "/messages": {"messages": HELLO},
}


@pytest.fixture
def served(models, monkeypatch, tmp_path):
    """A real server with the official clients. `user.log` has its lines."""
    # It speaks plain HTTP, and loading the system's certificates takes each client up to 0.1 s.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))

    @contextlib.asynccontextmanager
    async def running(access=None, naming=None, idle_seconds=-1, **flags):
        async with driving(**({"target": "big", "draft": "small"} | flags)) as user:
            address, user.log = asyncio.get_running_loop().create_future(), []
            listener, access = bind("127.0.0.1", 0), access or Access()
            user.server = asyncio.create_task(
                serve(
                    user.session,
                    listener,
                    access,
                    address.set_result,
                    user.log.append,
                    naming,
                    idle_seconds,
                )
            )
            user.url = await address
            options = {"api_key": access.key or "none", "max_retries": 0}
            async with (
                openai.AsyncOpenAI(base_url=user.url, **options) as user.client,
                anthropic.AsyncAnthropic(base_url=user.url[:-3], **options) as user.anthropic,
                httpx2.AsyncClient(timeout=30) as user.http,
            ):
                user.chat = lambda messages=HELLO, **more: user.client.chat.completions.create(
                    model="any", messages=messages, **more
                )
                user.post = lambda path, **body: user.http.post(user.url + path, json=body)
                try:
                    yield user
                finally:
                    user.server.cancel()
                    await asyncio.wait([user.server])

    return running


@pytest.fixture
def seer(served, tmp_path):
    return served(target=str(write_seeing(tmp_path / "seer")), draft="lookup")


@pytest.fixture
def prompts(monkeypatch):
    seen = []
    act(monkeypatch, lambda prompt: seen.append(prompt) or "ok")
    return seen
