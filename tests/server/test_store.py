"""`store: false` leaves nothing of a request on disk."""

import logging

import pytest

SECRET = "a secret " * 200
MESSAGES = [{"role": "user", "content": SECRET}]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/chat/completions", {"messages": MESSAGES}, "store"),
        ("/responses", {"input": SECRET}, "store"),
        ("/messages", {"messages": MESSAGES}, "store"),
        ("/completions", {"prompt": SECRET}, "cache_prompt"),
    ],
)
async def test_a_long_prompt_twice(home, served, caplog, path, body, field):
    def files():
        return {file for file in home.paths.data.rglob("*") if file.is_file()}

    async def new_files(**more):
        before = files()
        for _ in range(2):
            assert (await user.post(path, **body, **more)).status_code == 200
            await user.rest()
        return files() - before

    caplog.set_level(logging.INFO, "draftdeck.server")
    async with served(load={"ctx_size": 4096}) as user:
        assert await new_files(**{field: False, "secret_field": 1}) == set()
        await user.post(path, **body, temperature="secret", **{field: False})
        await user.until(lambda: " 400 " in caplog.text)
        assert "secret" not in caplog.text and "secret" in user.log[-1]
        assert sum(file.stat().st_size for file in await new_files()) > 100_000
