"""Filling in the variables of a server's declaration. Only so does a server get a secret."""

import contextlib
import io
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from tui.base import files
from tui.base.errors import DeckError
from tui.mcp.declarations import Input, Server

_MAX_FILE_BYTES = 1 << 20
_INPUT = re.compile(r"\$\{input:([^}]+)\}")
_VARIABLE = re.compile(
    r"\$\{(?:(?P<scope>env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?"
    r"|input:(?P<input>[^}]+)|(?P<editors>(?:config|command|workspaceFolder):[^}]+))\}"
    r"|\{(?P<opencodes>env|file):(?P<argument>[^}]+)\}"
)


class Resolved(NamedTuple):
    server: Server
    secrets: tuple[str, ...] = ()  # that the user gave, and that no message may quote
    unset: tuple[str, ...] = ()  # variables of the environment that were left empty


def variable_for(needed: Input) -> str:
    """The variable of the environment that saves asking."""
    return "DRAFTDECK_INPUT_" + re.sub(r"[^A-Z0-9]", "_", needed.id.upper())


def _input(server: Server, name: str) -> Input:
    return next((known for known in server.inputs if known.id == name), Input(name, server.source))


def to_ask(server: Server) -> list[Input]:
    texts = (server.command, *server.args, server.cwd, server.env_file, server.url)
    written = "\n".join((*texts, *server.env.values(), *server.headers.values()))
    used = (_input(server, name) for name in dict.fromkeys(_INPUT.findall(written)))
    return [needed for needed in used if variable_for(needed) not in os.environ]


class _Filler:
    def __init__(self, server: Server, answers: Mapping[Input, str]) -> None:
        self.secrets, self.unset = list[str](), list[str]()
        self.workspace = workspace = server.workspace.absolute()
        self._server = server
        self._answers = answers
        self._predefined = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(files.expand("~")),
        }

    def fill(self, text: str, may_be_empty: bool = False) -> str:
        """The editors and opencode leave an unset variable empty. That is safe for a key, but in
        a path or an address it would name something else.
        """
        filled = _VARIABLE.sub(lambda found: self._value(found, may_be_empty), text)
        if "\0" in filled:
            raise DeckError("one of its values has a NUL character")
        return filled

    def path(self, text: str) -> str:
        filled = self.fill(text)
        return self._predefined["userHome"] + filled[1:] if re.match(r"~(/|$)", text) else filled

    def _value(self, found: re.Match[str], may_be_empty: bool) -> str:
        name, is_bare = found["name"], not found["scope"]
        if found["editors"]:
            raise DeckError(f"it needs {found[0]}, which only an editor can fill in")
        if found["input"]:
            return self._answer(_input(self._server, found["input"]))
        if found["opencodes"] and not self._server.is_opencodes:
            return found[0]
        if found["opencodes"] == "file":
            return _read(self._server.source.parent / files.expand(found["argument"])).strip()
        if found["opencodes"]:
            return self._from_environment(found["argument"], may_be_empty)
        if is_bare and name in self._predefined:
            return self._predefined[name]
        if found["default"] is not None:
            return os.environ.get(name) or found["default"]
        own = self._server.env.get(name, found[0])
        if is_bare and name not in os.environ and found[0] not in own and not may_be_empty:
            return found[0]  # for the program to fill in, as a shell or mcp-remote does
        return self._from_environment(name, may_be_empty and not is_bare)

    def _from_environment(self, name: str, may_be_empty: bool) -> str:
        if name not in os.environ:
            if not may_be_empty:
                raise DeckError(f"it needs the environment variable {name}, which is not set")
            self.unset.append(name)
        return os.environ.get(name, "")

    def _answer(self, needed: Input) -> str:
        value = os.environ.get(variable_for(needed), self._answers.get(needed))
        if value is None:
            about = f" ({needed.description})" if needed.description else ""
            raise DeckError(f"it needs the input {needed.id}{about}. Set {variable_for(needed)}")
        self.secrets += [value] if needed.is_secret and value else []
        return value


def _read(path: Path) -> str:
    try:
        return files.read_text(path, _MAX_FILE_BYTES)
    except DeckError as error:
        raise DeckError(str(error).rstrip(".")) from None


def _env_file(path: Path) -> dict[str, str]:
    import dotenv

    values = dotenv.dotenv_values(stream=io.StringIO(_read(path)), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _command_line(server: Server, filler: _Filler, folder: Path, path: str | None) -> list[str]:
    """Cursor takes the arguments in `command` too."""

    def exists(command: str) -> bool:
        return bool(shutil.which(folder / command if "/" in command else command, path=path))

    words = [server.command]
    if not exists(filler.path(server.command)):
        with contextlib.suppress(ValueError):
            words = shlex.split(server.command) or words
        if not exists(filler.path(words[0])):
            raise DeckError(f"there is no program {filler.path(words[0])}")
    return [filler.path(word) for word in (*words, *server.args)]


def resolve(server: Server, answers: Mapping[Input, str]) -> Resolved:
    """It reads files. An error's text follows "The server didn't start:"."""
    filler = _Filler(server, answers)
    if server.url:
        headers = {
            name: filler.fill(value, True).strip(" ") for name, value in server.headers.items()
        }
        server = structs.replace(server, url=filler.fill(server.url), headers=headers)
    elif server.command:
        env = _env_file(filler.workspace / filler.path(server.env_file)) if server.env_file else {}
        env |= {name: filler.fill(value, True) for name, value in server.env.items()}
        if not (folder := filler.workspace / filler.path(server.cwd)).is_dir():
            raise DeckError(f"there is no folder {folder}")
        command, *args = _command_line(server, filler, folder, env.get("PATH"))
        server = structs.replace(
            server, command=command, args=tuple(args), env=env, cwd=str(folder)
        )
    else:
        raise DeckError("it needs either a command or a url")
    return Resolved(server, tuple(filler.secrets), tuple(dict.fromkeys(filler.unset)))
