"""Which other instances hold this machine's memory, for a message that says it is short."""

import os
from pathlib import Path

from tui.base import text
from tui.instances import sockets
from tui.session.setup.home import Home
from tui.session.tasks import background


async def describe(home: Home, only_vram: bool = False) -> str:
    """A sentence for each, with a space before it."""
    return await background(lambda: _describe(home.paths.data, only_vram))


def _describe(home: Path, only_vram: bool) -> str:
    sentences = ""
    for instance in sockets.reachable(home):
        if instance.pid == os.getpid():
            continue
        found, stop = sockets.describe(instance), f"`draftdeck stop {instance.pid}` ends it."
        if instance.is_suspended:
            sentences += f" A suspended server still holds its memory: {stop}"
        elif found is None:
            sentences += "" if only_vram else f" Another version of draftdeck is running: {stop}"
        elif found.vram_bytes or (found.models and not only_vram):
            vram = f" and {text.size(found.vram_bytes)} of VRAM" if found.vram_bytes else ""
            what = "app" if found.command == "app" else "server"
            sentences += (
                f" A running {what} holds {text.size(found.ram_bytes)} of RAM{vram} for "
                f"{', '.join(found.models)}: {stop}"
            )
    return sentences
