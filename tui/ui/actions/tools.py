"""Commands that list and switch the tools, and that answer a waiting call."""

import asyncio
import glob
import json

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import NONE
from tui.mcp.declarations import Input, Server
from tui.mcp.variables import variable_for
from tui.session.tools.runner import Answer
from tui.session.tools.server_tool import ServerTool
from tui.ui.actions.base import ActionHost, Actions
from tui.ui.screens.dialog import InputDialog, SecretDialog
from tui.ui.screens.picker import Choice, Picker

_ADD = 0  # the row that is no server's
_PROBLEM_LENGTH = 300


class ToolActions(Actions):
    def __init__(self, host: ActionHost) -> None:
        super().__init__(host)
        self._toolbox = self.session.toolbox
        self._asking = asyncio.Lock()

    def do_allow(self, _: str) -> None:
        self._answer("once")

    def do_always(self, _: str) -> None:
        self._answer("always")

    def do_deny(self, _: str) -> None:
        self._answer("deny")

    def _answer(self, answer: Answer) -> None:
        if not self.session.tool_runner.answer(answer):
            raise DeckError("No tool call is waiting.")

    async def ask_for_inputs(self, unprompted: bool = True) -> None:
        async with self._asking:
            while question := self._toolbox.question:
                value = await self._ask_for(*question, unprompted)
                self._toolbox.answer(*question, value)
                self._toolbox.update()
                if value is None:
                    self.host.show_notice(f"{question[0]} is not started. /tools can restart it.")
                unprompted = False

    async def _ask_for(self, server: str, needed: Input, unprompted: bool) -> str | None:
        title, about = f"The tool server {server} needs {needed.id}", needed.description
        if needed.options:
            choices = [Choice(option, option, detail=about) for option in needed.options]
            picked = await self.host.ask(Picker(title, choices, start=needed.default), unprompted)
            return picked[1] if picked else None
        kept = f"It is kept until you quit. To skip this question, set {variable_for(needed)}."
        words = f"{about}\n\n{kept}".lstrip()
        if needed.is_secret:
            value = await self.host.ask(SecretDialog(title, words), unprompted)
            return None if value is None else value or needed.default
        return await self.host.ask(InputDialog(title, words, needed.default), unprompted)

    async def do_tools(self, mode: str) -> None:
        toolbox = self._toolbox
        if self.session.snapshot.is_command:
            raise DeckError("A server runs no tools. Its clients bring their own.")
        if not (toolbox.declared or mode or await self._add_server()):
            return
        if mode:
            if mode.lower() not in ("on", "off"):
                raise DeckError("/tools takes on or off, or nothing for the list.")
            if not toolbox.declared:
                raise DeckError("There is no MCP server yet. /tools adds one.")
            self.session.set("tools.servers", None if mode.lower() == "on" else [NONE])
            self.host.show_notice(f"Tools are {mode.lower()}, from the next reply.")
            return
        picked: str | ServerTool | int | None = None
        while True:
            await self.ask_for_inputs(unprompted=False)
            is_late = toolbox.starting
            await toolbox.ready()
            choices, total = await self._choices()
            choices.append(Choice(_ADD, "+ Add an MCP server…"))
            title = f"Tools · about {text.counted(total, 'token')} in every prompt"
            picker = Picker(title, choices, "on/off", {"ctrl+r": "restart"}, start=picked)
            answer = await self.host.ask(picker, unprompted=is_late and picked is None)
            if answer is None:
                return
            picked = answer[1]
            if picked == _ADD:
                picked = await self._add_server() or picked
            elif answer[0] == "ctrl+r":
                toolbox.forget(picked.server if isinstance(picked, ServerTool) else answer[1])
            elif isinstance(picked, ServerTool):
                self._switch_tool(picked)
            else:
                self._switch_server(answer[1])

    async def _add_server(self) -> str | None:
        """Ask until a server starts, and give its name."""
        words = (
            "Tools come from MCP servers. Type a server's URL, or the command that starts it on "
            "this machine, such as:\n\n"
            "  uvx mcp-server-time                           (needs uv)\n"
            "  npx -y @modelcontextprotocol/server-memory    (needs Node.js)\n\n"
            f"It is kept in {self.session.home.paths.mcp}, which also takes other programs' JSON."
        )
        typed = problem = ""
        while True:
            dialog = InputDialog("Add an MCP server", words, typed, problem=problem)
            answer = await self.host.ask(dialog, unprompted=bool(problem))
            if not (typed := (answer or "").strip()):
                return None
            try:
                return await self._toolbox.add(typed)
            except DeckError as error:
                problem = "\n".join(str(error)[:_PROBLEM_LENGTH].splitlines()[:3])

    async def _choices(self) -> tuple[list[Choice], int]:
        """A row for each server and for each of its tools, and the tokens of those that are on."""
        toolbox, choices, total = self._toolbox, [], 0
        for name, server in toolbox.declared.items():
            tools = toolbox.listed.get(name, [])
            definitions = [json.dumps(t.tool.definition(), ensure_ascii=False) for t in tools]
            tokens = await self.session.token_counter.count_texts(definitions)
            rows = [self._tool_choice(*pair) for pair in zip(tools, tokens, strict=True)]
            used = sum(n for tool, n in zip(tools, tokens, strict=True) if toolbox.is_offered(tool))
            about = server if isinstance(server, str) else _describe(server)
            if problem := toolbox.problems.get(name):
                choices.append(Choice(name, f"✗ {name}", "failed", problem, "error"))
            elif name in toolbox.listed:
                note = f"{text.counted(len(tools), 'tool')} · {text.counted(used, 'token')}"
                choices.append(Choice(name, f"● {name}", note, about, "accent"))
            else:
                choices.append(Choice(name, f"○ {name}", "off", about))
            choices, total = choices + rows, total + used
        return choices, total

    def _tool_choice(self, tool: ServerTool, tokens: int) -> Choice:
        is_on, asks = self._toolbox.is_offered(tool), not self._toolbox.runs_unasked(tool)
        note = f"{'' if asks else 'runs unasked · '}{text.counted(tokens, 'token')}"
        label = f"  {'●' if is_on else '○'} {tool.tool.name}"
        return Choice(tool, label, note if is_on else "off", tool.tool.description)

    def _switch_server(self, name: str) -> None:
        now_on = set(self._toolbox.switched_on) ^ {name}
        self.session.set("tools.servers", sorted(now_on) or [NONE])

    def _switch_tool(self, tool: ServerTool) -> None:
        off = self._toolbox.off
        others = [pattern for pattern in off if not tool.matches([pattern])]
        # A pattern that covered this tool gives way to the names of the others that it covered.
        every = (each for tools in self._toolbox.listed.values() for each in tools)
        now_off = (t for t in every if t.matches(off) != (t == tool) and not t.matches(others))
        self.session.set("tools.off", [*others, *(glob.escape(t.label) for t in now_off)] or None)


def _describe(server: Server) -> str:
    """As it was declared, so that no variable's value shows. A URL may hold a key."""
    return "Over HTTP" if server.url else " ".join((server.command, *server.args))
