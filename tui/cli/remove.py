"""draftdeck rm"""

import click

from tui.base import text
from tui.cli import options, output


@click.command("rm")
@click.argument("name", metavar="MODEL")
@options.json_option
def command(name: str, as_json: bool) -> None:
    """Delete a model that draftdeck fetched, and the files that came with it."""
    home = options.open_home()
    model = home.catalog.find(name)
    home.owned.delete(model.path)
    if as_json:
        output.print_json({"name": model.name, "path": model.path, "size_bytes": model.size_bytes})
    else:
        print(output.for_stdout(f"Deleted {model.name} ({text.size(model.size_bytes)})."))
