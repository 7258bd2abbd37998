"""draftdeck pull"""

import signal

import click

from tui.base.errors import DeckError, UsageError
from tui.cli import options, output


@click.command("pull")
@click.argument("ref")
@options.json_option
def command(ref: str, as_json: bool) -> None:
    """Download owner/repo[:QUANT] or a huggingface.co link, and print its path.

    A repository with only safetensors is converted, to Q8_0, Q4_K_M, Q4_0 or F16.
    """
    from tui.hub.transfer import Transfer
    from tui.session.models.fetch import fetch, fetch_missing_companions, hub_ref

    try:
        parsed = hub_ref(ref)
    except DeckError as error:
        raise UsageError(str(error)) from None
    status = output.Status()
    # Ctrl+C must raise KeyboardInterrupt, so that incomplete files are removed.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        home = options.open_home()
        transfer = Transfer(status.transfer, warn=lambda words: status.say(f"warning: {words}"))
        model = fetch(home, [ref], transfer)
        try:
            fetch_missing_companions(home, parsed, model, Transfer(status.transfer))
        except DeckError as error:
            status.say(f"warning: Fetched the model, but not its draft head or projector. {error}")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        status.clear()
    if as_json:
        output.print_json({"name": model.name, "path": model.path, "size_bytes": model.size_bytes})
    else:
        print(output.for_stdout(model.path))
