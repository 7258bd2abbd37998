"""draftdeck launch"""

import os
import shutil
import signal
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tui.base.errors import DeckError, os_reason
from tui.cli import options
from tui.cli.agents import AGENTS
from tui.cli.output import Status
from tui.config.settings import LEAST_CONTEXT
from tui.server import DEFAULT_HOST

if TYPE_CHECKING:
    from tui.config.layers import Layer
    from tui.instances.messages import Endpoint

_Run = Callable[["Endpoint"], Coroutine[Any, Any, int]]
_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)


async def _wait_for(command: Sequence[str], environment: dict[str, str]) -> int:
    """The program has the terminal, so the keys' signals are for it. Gives a shell's status."""
    import asyncio

    try:
        child = await asyncio.create_subprocess_exec(*command, env=environment)
    except OSError as error:
        raise DeckError(f"Can't run {command[0]}: {os_reason(error)}.") from None

    def pass_on(number: int) -> None:
        if number in (signal.SIGTERM, signal.SIGHUP) and child.returncode is None:
            child.send_signal(number)

    loop = asyncio.get_running_loop()
    for number in _SIGNALS:
        loop.add_signal_handler(number, pass_on, number)
    status = await child.wait()
    for number in _SIGNALS:
        loop.remove_signal_handler(number)
    return status if status >= 0 else 128 - status


def _on_an_instance(values: dict[str, Any], flags: "Layer", run: _Run) -> int | None:
    """None if no running app or server has what the flags ask for."""
    import asyncio

    from tui.instances import sockets
    from tui.instances.messages import Endpoint, OpenEndpoint
    from tui.store.paths import Paths

    wanted = options.wanted(values, flags)
    status = Status(quiet=True)
    for instance in sockets.reachable(Paths.find().data):
        if instance.is_this_build:
            status.show(f"Waiting for the running draftdeck, PID {instance.pid}")
            instance.channel.send(OpenEndpoint(wanted))
            answer = instance.channel.receive()
            status.clear()
            if isinstance(answer, Endpoint):
                return asyncio.run(run(answer))
    return None


def _on_its_own(values: dict[str, Any], flags: "Layer", run: _Run) -> int:
    from tui.cli.headless import Headless
    from tui.cli.watching import watchable

    statuses: list[int] = []

    async def steps() -> None:
        async with watchable(headless) as endpoints:
            async with endpoints.opened() as endpoint:
                with headless.status.held():
                    statuses.append(await run(endpoint))
            if headless.session.requests.agents:
                headless.status.say("Another agent still uses the model. Ctrl+C unloads it.")
                await endpoints.all_closed()

    headless = Headless(values, flags)
    headless.run(steps)
    return statuses[0]


@click.command("launch", context_settings={"allow_interspersed_args": False})
@options.model_options
@click.argument("name", type=click.Choice(list(AGENTS)))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(name: str, arguments: tuple[str, ...], **values: Any) -> None:
    """Start a coding agent on the model. All that follows its name is passed on to it.

    It uses a running app's or server's model, unless the flags ask for something else.
    """
    import tempfile

    values, agent = options.given(values), AGENTS[name]
    options.require_one_draft(values)
    if not (program := shutil.which(name)):
        raise DeckError(f"{name} is not on the PATH. `npm install -g {agent.package}` installs it.")

    async def run(endpoint: "Endpoint") -> int:
        size = f"Starting {name} on {endpoint.model}, with a context of {endpoint.context} tokens."
        too_small = " An agent needs more, which `-c` sets." * (endpoint.context < LEAST_CONTEXT)
        Status().say(size + too_small)
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        direct = direct if direct == "*" else f"{direct},{DEFAULT_HOST}".lstrip(",")
        with tempfile.TemporaryDirectory(prefix="draftdeck-") as folder:
            own = arguments[arguments[:1] == ("--",) :]
            words, variables = agent.invocation(endpoint, own, Path(folder))
            variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), direct)
            return await _wait_for([program, *words], os.environ | variables)

    flags = options.flags_layer(values)
    status = _on_an_instance(values, flags, run)
    raise click.exceptions.Exit(_on_its_own(values, flags, run) if status is None else status)
