"""Print the tables of docs/performance.md for this machine."""

import importlib
import os
from pathlib import Path
from typing import Any

import click

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before numpy loads
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile the source

from benchmarks.common import Choices, smol
from benchmarks.standin_shapes import STANDINS

_TABLES = {
    "worst": "speed",
    **dict.fromkeys(("server", "plain", "prefill"), "peers"),
    **dict.fromkeys(("blocks", "reopening", "searching"), "chat"),
    **{name: name for name in ("costs", "quality", "startup", "heads", "schema")},
    "standins": "standins",
    "requests": "serving",
    **{name: name for name in ("parallel", "gaps", "features", "instances", "attaching")},
    "tools": "tool_loop",
    "agent": "agent",
    **dict.fromkeys(("typing", "restart"), "first_token"),
    **{name: name for name in ("overhead", "memory", "screen", "app", "templates")},
}
_LONG_RUNS = {"soak": "soak", "fuzz": "fuzz", "launch": "launch"}
_PROGRAM = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*_TABLES, *_LONG_RUNS]))
@click.option("-m", "target", default=smol("1.7B"), help="The target, as owner/repo:QUANT.")
@click.option("-md", "draft", default=smol("135M"), help="The draft. `parallel` also takes head.")
@click.option("--runs", default=3, help="Times to run each prompt.")
@click.option("--tokens", default=128, help="The longest reply.")
@click.option("--server", type=_PROGRAM, help="A llama-server to compare with.")
@click.option("--ik-server", type=_PROGRAM, help="ik_llama.cpp's llama-server, to compare with.")
@click.option("--earlier", type=_FOLDER, help="Another checkout of draftdeck, to compare with.")
@click.option("--prompts", type=Path, help="Other prompts, as `draftdeck bench` takes them.")
@click.option(
    "--templates", type=_FOLDER, help="llama.cpp's models/templates, or a folder like it."
)
@click.option("--temp", "temperature", default=0.0, help="For `server`.")
@click.option("--think/--no-think", "thinking", default=False, help="For `server` and `tools`.")
@click.option(
    "--row", "rows", multiple=True, help="For `features`: FEATURE, INTERFACE or FEATURE/INTERFACE."
)
@click.option("--llama-source", type=_FOLDER, help="llama.cpp's source, for `standins`.")
@click.option(
    "--standin", "standins", multiple=True, type=click.Choice(list(STANDINS)), help="Only this one."
)
@click.option("--layers", type=click.IntRange(4), help="The number of layers in each stand-in.")
@click.option("--keep", type=_FOLDER, help="A folder in which to keep the stand-ins for next time.")
@click.option("--minutes", default=10.0, help="How long to fuzz each reader.")
def main(names: tuple[str, ...], **choices: Any) -> None:
    """With no names, everything but soak and fuzz is run."""
    for name in names or _TABLES:
        module = importlib.import_module(f"benchmarks.{(_TABLES | _LONG_RUNS)[name]}")
        getattr(module, name)(Choices(**choices))


if __name__ == "__main__":
    main()
