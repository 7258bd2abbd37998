"""draftdeck serve"""

from typing import Any

import click

from tui.base import text
from tui.base.errors import UsageError
from tui.cli import options
from tui.server import (
    AGENT_CONTEXT,
    DEFAULT_HOST,
    DEFAULT_PORT,
    HOSTS_VARIABLE,
    KEY_VARIABLE,
    ORIGINS_VARIABLE,
)


@click.command("serve")
@click.option(
    "--host", default=DEFAULT_HOST, help="Address to listen on. All but loopback need an API key."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="N",
    help=f"Default: {DEFAULT_PORT}.",
)
@click.option(
    "--api-key",
    "key",
    envvar=KEY_VARIABLE,
    metavar="KEY",
    help=f"The key that clients must send. Or set {KEY_VARIABLE}.",
)
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    envvar=ORIGINS_VARIABLE,
    metavar="URL",
    help="A page's or extension's origin that may use the server, or * for any. May be repeated.",
)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    envvar=HOSTS_VARIABLE,
    metavar="NAME",
    help="Another name for this machine, such as host.docker.internal. May be repeated.",
)
@click.option(
    "-a",
    "--alias",
    "aliases",
    metavar="NAME",
    multiple=True,
    help="The model's name in replies and in /v1/models. It also answers to any further ones.",
)
@click.option(
    "--models-by-name",
    "by_name",
    is_flag=True,
    help="Offer the profiles and the library's models too, and load the one that a request names.",
)
@click.option(
    "--sleep-idle-seconds",
    "idle_seconds",
    type=click.IntRange(-1, 10**9),
    default=-1,
    metavar="N",
    help="Unload a model after this long without a request, until the next. Default: -1, never.",
)
@options.model_options
def command(
    host: str,
    port: int,
    key: str | None,
    origins: tuple[str, ...],
    hosts: tuple[str, ...],
    aliases: tuple[str, ...],
    by_name: bool,
    idle_seconds: int,
    **values: Any,
) -> None:
    """Serve the model and its draft over OpenAI's and Anthropic's HTTP APIs."""
    from tui.cli.headless import Headless
    from tui.cli.watching import watchable
    from tui.server.guard import Access, is_loopback
    from tui.server.listening import bind, serve
    from tui.session.models.pool import Naming

    values = options.given(values)
    options.require_one_draft(values)
    if idle_seconds == 0:
        raise UsageError("--sleep-idle-seconds takes 1 or more, or -1 for never.")
    if not (key or is_loopback(host)):
        raise UsageError(
            f"Anyone who reaches {host or 'this machine'} could use the server. "
            f"Give --api-key or set {KEY_VARIABLE}, or stay on loopback and use an SSH tunnel."
        )

    def ready(address: str) -> None:
        headless.stop_on_sigterm()
        headless.status.say(f"Serving at {address}")

    async def steps() -> None:
        access = Access(key, origins, hosts)
        naming = Naming(
            tuple(map(text.wellformed, filter(None, aliases))), by_name, flags, AGENT_CONTEXT
        )
        session, say = headless.session, headless.status.say
        async with watchable(headless, say):
            headless.warn_of_failures_at_once()
            await serve(session, listener, access, ready, say, naming, idle_seconds)

    with bind(host, port) as listener:  # a port in use fails before the slow model load
        flags = options.flags_layer(values)
        headless = Headless(values, flags)
        headless.run(steps)
