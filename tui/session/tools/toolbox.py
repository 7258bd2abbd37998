"""The MCP servers that are switched on, and the tools that the model is offered."""

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import NONE
from tui.engine.events import Finished, Notice, Progress
from tui.mcp import adding, declarations, variables
from tui.mcp.declarations import Declared, Input, Server, ServerFailed
from tui.mcp.pool import ConnectionPool
from tui.mcp.variables import Resolved
from tui.message.parts import Parts
from tui.prompt.tools.toolset import Tool, Toolset
from tui.session.events import InputsNeeded
from tui.session.preferences import Preferences
from tui.session.setup.launch import Launch
from tui.session.tasks import SessionTasks, background
from tui.session.tools.server_tool import ServerTool, by_name, names_server

_STOPPED = "Its start was stopped."


class Toolbox:
    """Nothing is started or imported unless a server is declared and switched on."""

    def __init__(
        self,
        tasks: SessionTasks,
        launch: Launch,
        preferences: Preferences,
        on_ready: Callable[[], None],
    ) -> None:
        self.listed: dict[str, list[ServerTool]] = {}  # by server
        self.problems: dict[str, str] = {}  # why a server didn't start, and its last lines
        self._tasks = tasks
        self._launch = launch
        self._preferences = preferences
        self._on_ready = on_ready
        self._starting: dict[str, asyncio.Task[None]] = {}
        self._resolved: dict[str, Resolved] = {}
        self._answers: dict[Input, str] = {}  # never stored, since most are keys
        self._asking: set[str] = set()  # the servers that wait for those
        self._pool: ConnectionPool | None = None
        self._trying: str | None = None  # a server that is being added
        self._unknown: set[str] = set()  # names in the settings that no server has
        self._given_names: dict[str, str] = {}  # the label for each name that the model has seen

    @functools.cached_property
    def declared(self) -> Declared:
        home = self._launch.home
        usual = filter(files.exists, [home.paths.mcp])
        named = map(files.expand, (*home.config.mcp_config, *self._launch.mcp_files))
        return declarations.declared(home.config.mcp_servers, home.paths.config, [*usual, *named])

    @property
    def allowed(self) -> tuple[str, ...]:
        """Patterns of the tools that run without asking. For a command, only its flags count."""
        launch = self._launch
        return (*launch.allowed_tools, *launch.home.config.allow_tools * launch.interactive)

    @property
    def switched_on(self) -> list[str]:
        chosen = self._preferences.requested.settings.tools.servers
        if self._trying and chosen:
            chosen = (*(name for name in chosen if name != NONE), self._trying)
        if chosen == (NONE,) or not (self._launch.interactive or self.allowed):
            return []
        return [
            name
            for name, server in self.declared.items()
            if (name in chosen if chosen else isinstance(server, str) or not server.disabled)
            and (self._launch.interactive or any(names_server(p, name) for p in self.allowed))
        ]

    @property
    def starting(self) -> bool:
        return bool(self._starting)

    def update(self) -> None:
        """Start the servers that are switched on, and end the others."""
        wanted = self.switched_on
        for name in {*self.listed, *self.problems, *self._starting, *self._asking} - set(wanted):
            self.forget(name)
        for name in wanted:
            if name in self.listed or name in self.problems or name in self._starting:
                continue
            if self._launch.interactive and self.unanswered(name):
                if name not in self._asking:
                    self._asking.add(name)
                    self._tasks.emit(InputsNeeded())
            else:
                self._asking.discard(name)
                self._starting[name] = task = self._tasks.spawn(self._start(name))
                task.add_done_callback(functools.partial(self._start_ended, name))
        chosen = self._preferences.requested.settings.tools.servers
        for name in set(chosen) - {NONE, *self._unknown}:
            if name not in self.declared:
                self._unknown.add(name)
                hint = text.suggestion(name, self.declared)
                self._tasks.emit(Notice(f"No MCP server is named {name}.{hint}"))
        for name in set(self.allowed if self._launch.interactive else ()) - self._unknown:
            if "/" not in name and self.declared and not self._names_a_server(name):
                self._unknown.add(name)
                advice = f"To allow a tool of that name, write SERVER/{name}."
                self._tasks.emit(Notice(f"No MCP server is named {name}. {advice}"))

    def _inputs(self, name: str) -> list[Input]:
        server = self.declared.get(name)
        return variables.to_ask(server) if isinstance(server, Server) else []

    def unanswered(self, name: str) -> list[Input]:
        return [needed for needed in self._inputs(name) if needed not in self._answers]

    @property
    def question(self) -> tuple[str, Input] | None:
        """A server that is switched on, and what the user must give before it can start."""
        waiting = (name for name in self.switched_on if name not in {*self.listed, *self.problems})
        return next(((name, needed) for name in waiting for needed in self.unanswered(name)), None)

    def answer(self, name: str, needed: Input, value: str | None) -> None:
        """With None, the server isn't started. Otherwise the next `update` starts it."""
        if value is None:
            self.problems[name] = f"The server {name} wasn't given its input {needed.id}."
        else:
            self._answers[needed] = value

    async def ready(self) -> None:
        self.update()
        while self._starting:
            await asyncio.wait(self._starting.values())

    async def add(self, typed: str) -> str:
        """Start a server from its command or URL, and give its name. It is kept if it starts."""
        path, entry = self._launch.home.paths.mcp, adding.entry_for(typed)
        name = adding.name_for(entry, self.declared)
        chosen = self._preferences.requested.settings.tools.servers
        self.declared.update(declarations.declared({name: entry}, path, ()))
        self._trying = name
        try:
            await self.ready()
            if name not in self.listed:
                problem = self.problems.get(name, _STOPPED)
                self.forget(name)
                del self.declared[name]
                raise DeckError(problem)
            if chosen:
                self._preferences.change({"tools.servers": sorted({*chosen, name} - {NONE})})
        finally:
            self._trying = None
        try:
            await background(lambda: adding.keep(path, name, entry))
        except DeckError as error:
            self._tasks.emit(Notice(f"The server {name} runs until you quit. {error}"))
        return name

    def forget(self, name: str) -> None:
        """End a server. The next `update` starts it anew, if it is switched on."""
        for needed in self._inputs(name):  # which may have been mistyped
            self._answers.pop(needed, None)
        self._asking.discard(name)
        self.listed.pop(name, None)
        self.problems.pop(name, None)
        if starting := self._starting.pop(name, None):
            starting.cancel()
        if self._pool:
            self._pool.disconnect(name)

    async def _start(self, name: str) -> None:
        what = f"Starting the tool server {name}"
        self._tasks.report(Progress(what))
        try:
            resolved = self._resolved[name] = await self._resolve(name)
            tools = await self._connections.list_tools(name, resolved)
            await background(lambda: _compile_schemas(tools))
            if name not in self.listed:  # or else they have changed meanwhile
                self._set_tools(name, tools)
        except DeckError as error:
            output = error.output if isinstance(error, ServerFailed) else ""
            self.problems[name] = f"{error}\n{output}" if "\n" in output else str(error)
            if name != self._trying:
                self._tasks.emit(Notice(str(error)))
        finally:
            self._tasks.report(Finished(what))

    async def _resolve(self, name: str) -> Resolved:
        if isinstance(server := self.declared[name], str):
            raise DeckError(server)
        try:
            resolved = await background(functools.partial(variables.resolve, server, self._answers))
        except DeckError as error:
            raise ServerFailed(name, "didn't start", str(error)) from None
        for unset in resolved.unset:
            self._tasks.emit(Notice(f"{unset} is not set, so the server {name} gets it empty."))
        return resolved

    def _set_tools(self, name: str, tools: list[Tool]) -> None:
        if name in self.listed or name in self._starting:
            self.listed[name] = [*{tool.name: ServerTool(name, tool) for tool in tools}.values()]
            self._tasks.changed()

    def _start_ended(self, name: str, task: asyncio.Task[None]) -> None:
        if self._starting.get(name) is task:
            del self._starting[name]
            if name not in self.listed:
                self.problems.setdefault(name, _STOPPED)
        self._on_ready()

    def stop_starting(self) -> None:
        for task in self._starting.values():
            task.cancel()

    @property
    def _connections(self) -> ConnectionPool:
        self._pool = self._pool or ConnectionPool(
            functools.partial(self._tasks.call, self._set_tools)
        )
        return self._pool

    @property
    def off(self) -> list[str]:
        """The patterns of `tools.off`. A bare name that no server has is any server's tool."""
        return [
            p if "/" in p or self._names_a_server(p) else f"*/{p}"
            for p in self._preferences.requested.settings.tools.off
        ]

    def _names_a_server(self, pattern: str) -> bool:
        return any(names_server(pattern, name) for name in self.declared)

    def runs_unasked(self, tool: ServerTool) -> bool:
        """The config's leave for a server doesn't pass to another that has taken its name."""
        server = self.declared[tool.server]
        is_usurper = isinstance(server, Server) and server.replaces_another
        return tool.matches(self._launch.allowed_tools if is_usurper else self.allowed)

    def is_offered(self, tool: ServerTool) -> bool:
        return not tool.matches(self.off) and (self._launch.interactive or self.runs_unasked(tool))

    @property
    def offered(self) -> dict[str, ServerTool]:
        """By the name that the model sees."""
        servers = self.switched_on if self.listed else []
        tools = [t for name in servers for t in self.listed.get(name, ()) if self.is_offered(t)]
        return by_name(tools, self._given_names)

    @property
    def toolset(self) -> Toolset | None:
        offered = self.offered.items()
        self._given_names |= {name: each.label for name, each in offered}
        tools = tuple(dataclasses.replace(each.tool, name=name) for name, each in offered)
        return Toolset(tools) if tools else None

    async def call(self, tool: ServerTool, arguments: Mapping[str, Any]) -> tuple[str, bool, Parts]:
        """The result's text, whether the call failed, and its images."""
        server = self._resolved[tool.server]
        return await self._connections.call(tool.server, server, tool.tool.name, dict(arguments))

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.close()


def _compile_schemas(tools: list[Tool]) -> None:
    """The results are kept, so that the engine's thread needn't wait for them."""
    from tui.prompt.tools.parameters import parameters_of  # slow to import

    for tool in tools:
        parameters_of(tool)
