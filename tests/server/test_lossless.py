"""What a client and the server's user are told about losslessness and the context."""

import pytest

from tests.server.conftest import BODIES
from tui.engine.losslessness import Losslessness
from tui.selftest import tiny
from tui.session.models.pool import Naming


@pytest.mark.parametrize("holds", [True, False])
async def test_every_protocol_says_whether_a_reply_is_lossless(served, monkeypatch, holds):
    monkeypatch.setattr(Losslessness, "holds_for", lambda *_: holds)
    async with served() as user:
        for path, body in BODIES.items():
            for stream in (False, True):
                response = await user.http.post(user.url + path, json={**body, "stream": stream})
                assert f'"lossless":{str(holds).lower()}' in response.text.replace(" ", ""), path


@pytest.mark.parametrize(("given", "n_ctx"), [({}, 32768), ({"ctx_size": 512}, 512)])
async def test_a_model_by_name_gets_the_sessions_context_unless_one_is_set(
    home, served, given, n_ctx
):
    tiny.write(home.paths.models / "long.gguf", context=131072)
    naming = Naming(by_name=True, flags={"load": {"threads": 1, **given}}, context=32768)
    async with served(naming=naming) as user:
        chosen = await user.session.requests.models.served("long")
        assert chosen.engine.pairing.target.n_ctx == n_ctx
