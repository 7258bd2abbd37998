"""draftdeck serve"""

from typing import Any

import click

from tui.base.errors import UsageError
from tui.cli import options
from tui.server import DEFAULT_HOST, DEFAULT_PORT, KEY_VARIABLE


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
@options.model_options
def command(host: str, port: int, key: str | None, **values: Any) -> None:
    """Serve the model and its draft over an OpenAI-compatible HTTP API."""
    from tui.cli.headless import Headless
    from tui.server.guard import is_loopback
    from tui.server.listening import bind, serve

    values = options.given(values)
    options.require_one_draft(values)
    if not (key or is_loopback(host)):
        raise UsageError(
            f"Anyone who reaches {host or 'this machine'} could use the server. "
            f"Give --api-key or set {KEY_VARIABLE}, or stay on loopback and use an SSH tunnel."
        )

    def ready(address: str) -> None:
        headless.status.say(f"Serving at {address}")

    async def steps() -> None:
        target = await headless.find_target()
        draft = await headless.find_draft(target, headless.settings.draft)
        await headless.load(target, draft, probed=True)
        headless.warn_of_failures_at_once()
        await serve(headless.session, listener, key, ready)

    with bind(host, port) as listener:  # a port in use fails before the slow model load
        headless = Headless(values)
        headless.run(steps)
