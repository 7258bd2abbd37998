"""A stored chat goes on with the flags that it was started with."""

from pathlib import Path

from tests.support.chats import store
from tui.session.setup.launch import for_app


def test_ask_and_the_app_go_on_with_a_chats_flags(cli, home, models, tmp_path):
    def ask(*flags):
        return cli("ask", "--json", *flags, "hi").json

    (servers := tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    ask("--new-chat", "-m", "big", "-md", "small", "-n", 3, "-c", 512, "--mcp-config", servers)
    ask("--new-chat", "-m", "small", "-n", 2)
    replies = ask("--continue"), ask("--chat", 1, "-n", 1), ask("--chat", 1)
    assert [(Path(r["model"]).stem, len(r["tokens"])) for r in replies] == [
        ("small", 2),
        ("big", 1),
        ("big", 3),
    ]

    launch = for_app(home, {"sampling": {"seed": 1}}, None, resume=True)
    assert launch.layer["sampling"] == {"max_tokens": 3, "seed": 1}
    assert launch.layer["draft"].endswith("small.gguf") and launch.mcp_files == (str(servers),)
    other = for_app(home, {"target": "foreign"}, None, chat_id=1).layer
    assert "draft" not in other and other["load"] == {"ctx_size": 512}
    assert "sampling" not in for_app(home, {}, None).layer
    store(home.chats, "with no flags")
    assert "sampling" not in for_app(home, {}, None, resume=True).layer
    cli("chats", "delete", 1)
    assert len(home.state.read().chat_flags) == 1
