"""The front end for commands: events go to stderr, and failures end the run."""

import asyncio
import itertools
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError, explain
from tui.bench.race import RaceConfig
from tui.cli import options
from tui.cli.output import Status
from tui.config.layers import Layer
from tui.engine.draft import OFF, Draft, require_usable_draft
from tui.engine.events import Failed, Finished, Notice, Progress
from tui.engine.loan import Loan
from tui.engine.request import Listener, Reply
from tui.library import measure_memory
from tui.library.info import ModelInfo
from tui.message.parts import Parts, Turn
from tui.server import AGENT_CONTEXT
from tui.session import crash
from tui.session.events import Event, ReplyTimed, ToolUsed
from tui.session.session import Session
from tui.session.setup.launch import for_command
from tui.session.snapshot import Race
from tui.session.tools.runner import calls_to_run
from tui.session.tools.server_tool import names_server
from tui.session.tools.toolbox import Toolbox

_SHOWN_LENGTH = 300  # of a tool call or its error, on stderr


def _ask_for_inputs(toolbox: Toolbox) -> None:
    """Before the event loop takes Ctrl+C over."""
    while question := toolbox.question:
        server, needed = question
        try:
            value = click.prompt(
                text.one_line(f"{server} needs {needed.description or needed.id}"),
                needed.default or None,
                hide_input=needed.is_secret,
                show_default=not needed.is_secret,
                type=click.Choice(needed.options) if needed.options else None,
                err=True,
            )
        except click.Abort:
            raise KeyboardInterrupt from None
        toolbox.answer(server, needed, value)


class Headless:
    def __init__(
        self,
        values: dict[str, Any],
        flags: Layer,
        status: Status | None = None,
        loan: Loan | None = None,
        resume: bool = False,
        chat_id: int | None = None,
    ) -> None:
        self._flags = flags
        self.status = status or Status()
        self.warn = self.status.warn
        launch = for_command(options.open_home(), self._flags, values["profile"], resume, chat_id)
        options.apply_tool_options(launch, values)
        self.tools_used: list[ToolUsed] = []
        self._loan = launch.loan = loan
        self.session = Session(launch, self._on_event)
        self.settings = self.session.snapshot.requested.settings
        self._failures: list[BaseException] = []
        self._on_failure: Callable[[BaseException], None] = self._failures.append
        self._interrupted = self._terminated = False
        self._on_interrupt: Callable[[], object] = lambda: None
        self._replies_done = self._total_replies = 0
        if sys.stdin and sys.stdin.isatty():
            _ask_for_inputs(self.session.toolbox)

    def warn_of_failures_at_once(self) -> None:
        """For a command that runs until it is stopped. Others report them at their end."""
        self._on_failure = lambda error: self.status.say(f"error: {explain(error)}")

    def stop_on_sigterm(self) -> None:
        """From now on SIGTERM first stops the steps, and only then ends the process."""

        def terminate() -> None:
            self._terminated = True
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._on_interrupt()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminate)

    def _on_event(self, event: Event) -> None:
        match event:
            case Notice(words):
                self.warn(words)
            case Failed(error):
                self._on_failure(error)
            case Progress(what, fraction, detail):
                self.status.show(what, fraction, detail)
            case Finished():
                self.status.clear()
            case ToolUsed(call, result):
                self.tools_used.append(event)
                if result.failed:
                    self.warn(f"{call.name}: {text.one_line(result.text)[:_SHOWN_LENGTH]}")
                elif not self.status.quiet:
                    self.status.say(f"called {text.one_line(call.text.strip())[:_SHOWN_LENGTH]}")
            case ReplyTimed(timing):
                self._replies_done += 1
                speed = f"{timing.stats.tokens_per_second:.1f} tok/s"
                detail = f"{timing.workload}, {timing.draft.label}: {speed}"
                self.status.step("Measuring", self._replies_done, self._total_replies, detail)

    def run(self, steps: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Ctrl+C stops the steps, and a second one ends the process."""
        previous_handler = signal.getsignal(signal.SIGINT)
        try:
            asyncio.run(self._run(steps))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
        finally:
            unsaved = self.session.close()
            self.status.clear()
            signal.signal(signal.SIGINT, previous_handler)
            if self._terminated:
                signal.raise_signal(signal.SIGTERM)
        for failure in self._failures:  # of tasks that nothing awaited
            self.warn(explain(failure))
        if unsaved:
            raise DeckError(unsaved)
        if self._interrupted:
            raise KeyboardInterrupt

    async def _run(self, steps: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def interrupt() -> None:
            self._interrupted = True
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            self._on_interrupt()

        self.session.start()
        task = asyncio.create_task(steps())
        self._on_interrupt = task.cancel
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        await task

    async def find_target(self) -> ModelInfo:
        if self.settings.target is None:
            raise UsageError("No model is chosen. Name one with -m; `draftdeck models` lists them.")
        target = await self.session.library.find(self.settings.target, "target" not in self._flags)
        target.require_usable()
        return target

    async def find_draft(
        self, target: ModelInfo, name: str | None, may_fail: bool = False
    ) -> Draft:
        """With `may_fail`, a draft that llama.cpp refuses fails only when it is used."""
        if self._loan:
            return self._loan.pairing.draft
        if name is None:
            return await self.session.library.default_draft(target)
        draft = await self.session.library.find_draft(name, stored="draft" not in self._flags)
        if not (may_fail and draft.model and draft.model.is_refused):
            require_usable_draft(target, draft)
        return draft

    async def load(self, target: ModelInfo, draft: Draft, probed: bool = False) -> None:
        """With `probed`, also wait for the probe of exact batch widths, however long it takes."""
        if self._loan:
            preferences = self.session.preferences
            preferences.switch_pairing(preferences.layer, None, target, draft, False, False)
            return
        crash.guard(self.session)
        for warning in measure_memory.failures(target, draft.model):
            self.warn(warning)
        await self.session.target_switcher.load_unattended(target, draft)
        if probed:
            await self.session.probe()
        if why := self.session.snapshot.pairing.why_plain:
            self.warn(f"Speculation is off for this target: {why}.")

    async def load_for_agents(self) -> None:
        """Load the chosen pair with a long session's context, and say what that costs."""
        target = await self.find_target()
        draft = await self.find_draft(target, self.settings.draft)
        chosen = await self.session.target_switcher.session_context(AGENT_CONTEXT, target, draft)
        self.session.preferences.assume(chosen.settings if chosen else {})
        await self.load(target, draft, probed=True)
        if loaded := self.session.snapshot.pairing.target:
            size = f"{loaded.model.name} has a context of {loaded.n_ctx} tokens."
            self.status.say(f"{size} {chosen.cost if chosen else ''}".rstrip())

    async def start_tools(self) -> None:
        """Start the MCP servers that `--allow-tool` may name, and check that it names a tool."""
        toolbox = self.session.toolbox
        await toolbox.ready()
        tools = [tool for listed in toolbox.listed.values() for tool in listed]
        for pattern in toolbox.allowed:
            if toolbox.declared and not any(names_server(pattern, s) for s in toolbox.declared):
                raise DeckError(
                    f"--allow-tool {pattern} names no server. It takes SERVER/TOOL or SERVER, "
                    f"and the servers are: {', '.join(toolbox.declared)}."
                )
            are_all_off = toolbox.declared and not toolbox.switched_on
            if not (are_all_off or any(tool.matches([pattern]) for tool in tools)):
                known = ", ".join(tool.label for tool in tools) or "none"
                raise DeckError(f"--allow-tool {pattern} matches no tool. The tools are: {known}.")

    async def complete(self, message: Parts, listen: Listener) -> Reply:
        """The last reply, after any tool calls. After Ctrl+C, the reply as far as it got."""
        turns, task = [Turn("user", message)], asyncio.current_task()
        assert task

        def add(result: Parts) -> None:
            turns.append(Turn("tool", result))

        for step in itertools.count(1):
            job = self.session.complete(list(turns), listen)
            self._on_interrupt = job.cancel
            reply = await asyncio.wrap_future(job.future)
            if self._interrupted or not (calls := calls_to_run(reply)):
                break
            turns.append(Turn("assistant", reply.parts))
            self._on_interrupt = task.cancel
            if not await self.session.tool_runner.run(calls, "", step, add):
                break
        return reply

    async def open_chat(self, chat_id: int | None) -> None:
        """With no id, the last chat, if there is one."""
        await self.session.open_stored_chat(chat_id, own_system="system" in self._flags)

    async def chat_id(self) -> int | None:
        """The open chat's id, unless it couldn't be stored."""
        is_empty = not self.session.snapshot.chat.messages
        return None if is_empty else (await self.session.archive.open_chat()).id

    async def continue_chat(self, message: Parts, listen: Listener) -> Reply:
        """`complete`, as the next turn of the open chat, where it is stored."""
        session = self.session
        self._on_interrupt = session.conversation.stop_reply
        return await session.conversation.answer(message, listen)

    async def race(self, config: RaceConfig) -> Race:
        self._total_replies = config.runs * len(config.cases) * len(config.drafts)
        self.status.show("Measuring", 0.0)
        finished = await self.session.racing.run(Race("", config))
        self.status.clear()
        return finished

    async def prepare_next_run(self) -> None:
        """After the reply, probe so that later runs are lossless.

        Ctrl+C skips the probe, which is slow.
        """
        sys.stdout.flush()
        plain = self.session.snapshot.requested.draft == OFF
        if self._interrupted or self._loan or plain or self.settings.speculation.exact is False:
            return
        probing = asyncio.create_task(self.session.probe())
        self._on_interrupt = probing.cancel
        await asyncio.wait([probing])
        if not probing.cancelled():
            probing.result()
        self._interrupted = False
