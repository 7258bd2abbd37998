import json

import pytest

from tui.base.errors import DeckError
from tui.mcp import adding


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("uvx mcp-server-git", "git"),
        ("uvx mcp-server-time", "time-2"),
        ("npx -y @modelcontextprotocol/server-memory@1.2", "memory"),
        ("python -m mcp_server_fetch", "fetch"),
        ("https://user:key@mcp.example.com:8000/mcp?key=x", "example"),
        ("./server.py", "server"),
    ],
)
def test_a_server_is_named_after_its_package_or_host(typed, name):
    assert adding.name_for(adding.entry_for(typed), ["time"]) == name


@pytest.mark.parametrize("typed", ['{"mcpServers": {}}', "uvx 'time", "A=1"])
def test_what_is_no_command_is_refused(typed):
    with pytest.raises(DeckError):
        adding.entry_for(typed)


def test_a_relative_path_keeps_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.py").touch()
    assert adding.entry_for("python notes.py")["cwd"] == str(tmp_path)


def test_the_file_keeps_what_it_had(tmp_path):
    path, old, new = tmp_path / "mcp.json", {"command": "a"}, {"command": "b"}
    path.write_text(json.dumps({"mcpServers": {"a": old}, "inputs": []}))
    adding.keep(path, "b", new)
    assert json.loads(path.read_text()) == {"mcpServers": {"a": old, "b": new}, "inputs": []}
    for source in (path.read_text(), '{"mcpServers": {}} // mine', "[]"):
        path.write_text(source)
        with pytest.raises(DeckError, match=r'add "a": \{"command": "b"\} to'):
            adding.keep(path, "a", new)
        assert path.read_text() == source
