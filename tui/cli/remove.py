"""draftdeck rm"""

from typing import TYPE_CHECKING

import click

from tui.base import text
from tui.base.errors import DeckError
from tui.cli import options, output

if TYPE_CHECKING:
    from tui.library.info import ModelInfo


def _references(download: "ModelInfo") -> list[str]:
    """What may have been given to `pull`."""
    given = (download.repo, f"{download.repo}:{download.quantization}", download.instead)
    return [each.lower() for each in given if each]


@click.command("rm")
@click.argument("name", metavar="MODEL")
@options.json_option
def command(name: str, as_json: bool) -> None:
    """Delete a model that draftdeck fetched or began to, and the files that came with it."""
    from tui.hub import unfinished

    home, wanted = options.open_home(), name.lower()
    downloads = list(unfinished.downloads(home.owned))
    named = [m for m in downloads if wanted in (m.name.lower(), m.path.lower())]
    try:
        model = named[0] if named else home.catalog.find(name)
    except DeckError:
        near = [m for m in downloads if wanted in _references(m)]
        if len(near) != 1:
            raise
        model = near[0]
    home.owned.delete(model.path)
    if as_json:
        output.print_json({"name": model.name, "path": model.path, "size_bytes": model.size_bytes})
    else:
        print(output.for_stdout(f"Deleted {model.name} ({text.size(model.size_bytes)})."))
