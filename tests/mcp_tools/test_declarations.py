"""Each program's declarations, as that program means them."""

import json

import pytest

from tui.base.errors import DeckError
from tui.mcp.declarations import declared
from tui.mcp.variables import resolve, to_ask


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me")), monkeypatch.setenv("TOKEN", "t0ken")
    (tmp_path / "here").mkdir(), monkeypatch.chdir(tmp_path / "here")

    def servers(document, name="mcp.json"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return declared({}, tmp_path / "config.toml", [path])

    return servers


def filled(server, **answers):
    return resolve(server, {needed: answers[needed.id] for needed in to_ask(server)}).server


def test_files_as_editors_save_them(tmp_path, read):
    paths = cursor, code, same, broken = [tmp_path / f"{name}.json" for name in "1234"]
    entries = '"a": {"command": "x", "alwaysAllow": ["t"]}, "b": {"command": "y"}, "c": {"args": 1}'
    cursor.write_text(f'{{"mcpServers": {{{entries}, "d": {{}}, "e": {{"url": "u"}}}}}}', "utf-16")
    code.write_text('// mine\r\n{"servers": {"a": {"type": "http", "url": "u",},}}', "utf-8-sig")
    same.write_text('{"servers": {"e": {"url": "u", "env": null}}}')
    broken.write_text("[" * 100_000)
    found = declared({"b": {"command": "z"}}, tmp_path / "config.toml", paths)
    assert (found["a"].url, found["a"].replaces_another, found["b"].command) == ("u", True, "z")
    assert not found["e"].replaces_another
    assert "$.args" in found["c"] and "a command or a url" in found["d"]
    assert "not valid JSON" in found["4.json"]
    assert read("\n") == read("{}") == {}
    assert "in line 3" in read('{"servers": {\n"a": {}\n"b": {}\n}}')["mcp.json"]
    assert "no mcpServers" in read({"a": {"command": "x"}})["mcp.json"]


def test_claude_desktop_leaves_a_servers_own_variables_to_it(read):
    args = ["--header", "Authorization:${AUTH}", "{env:TOKEN}", "$TOKEN", 8080.0]
    entry = {"command": "sh", "args": args, "env": {"AUTH": "Bearer k", "DEBUG": True}}
    server = filled(read({"mcpServers": {"a": entry}, "preferences": {}})["a"])
    assert server.args == (*args[:-1], "8080")
    assert server.env == {"AUTH": "Bearer k", "DEBUG": "true"}


@pytest.mark.parametrize(
    ("file", "workspace"),
    [
        *((f"app/{name}", "app") for name in (".cursor/mcp.json", ".vscode/mcp.json", ".mcp.json")),
        *(
            (f"me/{name}", "here")
            for name in (".cursor/mcp.json", ".config/opencode/opencode.json")
        ),
        ("app/opencode.json", "app"),
    ],
)
def test_the_workspace_is_the_files_project_or_else_the_working_folder(
    tmp_path, read, file, workspace
):
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}", "~/b", "a~"]
    entry = {"command": "sh -c 'a b'", "args": args}
    server, folder = filled(read({"mcpServers": {"a": entry}}, file)["a"]), tmp_path / workspace
    assert (server.command, server.cwd) == ("sh", str(folder))
    home = f"{tmp_path}/me"
    assert server.args == ("-c", "a b", f"{folder}/a", workspace, home, f"{home}/b", "a~")


def test_vs_code(tmp_path, read, monkeypatch):
    inputs = [
        {"type": "promptString", "id": "api-key", "description": "Key", "password": True},
        {"type": "pickString", "id": "zone", "options": ["eu", {"label": "US", "value": "us"}]},
    ]
    env = {"KEY": "${input:api-key}", "B": "${env:TOKEN}", "NONE": None, "OPTIONAL": "${env:UNSET}"}
    servers = {
        "a": {"command": "sh", "args": ["${input:zone}"], "env": env, "envFile": ".env"},
        "b": {"url": "http://localhost", "headers": {"Authorization": "Bearer ${input:api-key}"}},
        "c": {"command": "sh", "sandboxEnabled": True},
    }
    found = read({"mcp": {"inputs": inputs, "servers": servers}}, "app/.vscode/settings.json")
    (tmp_path / "app/.env").write_text('# mine\r\nexport A="a b"\r\nB=lost\r\n', "utf-8-sig")
    zone, key = to_ask(found["a"])
    assert (zone.options, zone.is_secret, key.is_secret) == (("eu", "us"), False, True)
    assert to_ask(found["b"]) == [key] and "sandboxEnabled" in found["c"]
    server, secrets, unset = resolve(found["a"], {zone: "eu", key: "${TOKEN}"})
    assert server.env == {"A": "a b", "B": "t0ken", "KEY": "${TOKEN}", "OPTIONAL": ""}
    assert (server.args, secrets, unset) == (("eu",), ("${TOKEN}",), ("UNSET",))
    assert key not in to_ask(read({"inputs": inputs, "servers": servers})["b"])  # another file's
    monkeypatch.setenv("DRAFTDECK_INPUT_API_KEY", "k")
    assert filled(found["b"]).headers == {"Authorization": "Bearer k"}


@pytest.mark.parametrize("nest", [lambda servers: servers, lambda servers: {"servers": servers}])
def test_opencode(tmp_path, read, nest):
    environment = {"A": "{env:TOKEN}", "B": "{file:./key}"}
    servers = {
        "a": {"type": "local", "command": ["sh", "-c"], "environment": environment, "timeout": 900},
        "servers": {"type": "remote", "url": "http://localhost", "enabled": False},
        "c": {"enabled": False},
    }
    (tmp_path / "key").write_text("from a file\n")
    found = read({"model": "m", "mcp": nest(servers)}, "opencode.jsonc")
    server = filled(found["a"])
    assert (server.command, server.args, server.timeout_seconds) == ("sh", ("-c",), 0.9)
    assert server.env == {"A": "t0ken", "B": "from a file"}
    assert [each.disabled for each in found.values()] == [False, True, True]


def test_cline(read):
    servers = {
        "a": {"command": "sh", "url": "u", "timeout": "900", "autoApprove": ["t"]},
        "b": {"transport": {"type": "streamableHttp", "url": "u"}, "disabled": True},
        "c": {"command": "sh", "url": "u", "transportType": "sse", "timeout": 30_000},
    }
    a, b, c = read({"mcpServers": servers}).values()
    assert (a.command, a.url, a.timeout_seconds) == ("sh", "", 900)
    assert (b.url, b.disabled) == ("u", True)
    assert (c.command, c.type, c.timeout_seconds) == ("", "sse", 30)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "no-such-program -y"}, "there is no program no-such-program$"),
        ({"env": {"KEY": "${NOT_SET}"}}, "environment variable NOT_SET"),
        ({"args": ["${env:NOT_SET}/"]}, "environment variable NOT_SET"),
        ({"args": ["${input:key}"]}, "input key. Set DRAFTDECK_INPUT_KEY"),
        ({"args": ["${config:python.path}"]}, "only an editor"),
        ({"args": ["a\0"]}, "NUL"),
        ({"cwd": "/no/such"}, "no folder /no/such"),
        ({"envFile": "/no/such"}, "Can't read /no/such"),
    ],
)
def test_what_cannot_be_filled_in_is_named(read, entry, words):
    with pytest.raises(DeckError, match=words):
        resolve(read({"servers": {"a": {"command": "sh"} | entry}})["a"], {})
