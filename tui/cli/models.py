"""draftdeck models"""

import sys

import click

from tui.base import text
from tui.cli import options, output

_KEYS = ("name", "path", "source", "kind", "quantization", "size_bytes", "problem")
_MORE_KEYS = ("family", "parameters", "active_parameters", "context", "repo", "shards")


@click.command("models")
@options.json_option
def command(as_json: bool) -> None:
    """List the models on this machine."""
    models = sorted(options.open_home().library(), key=lambda model: model.name.lower())
    if as_json:
        output.print_json(
            [
                {key: getattr(model, key) for key in _KEYS + _MORE_KEYS}
                | {"projector": model.projector and model.projector.path}
                for model in models
            ]
        )
    elif not models:
        print("No models found. Fetch one with `draftdeck pull owner/repo`.", file=sys.stderr)
    else:
        output.print_table(
            (
                "name",
                "kind",
                "family",
                ">params",
                "quant",
                ">size",
                ">context",
                "source",
                "problem",
            ),
            (
                (
                    model.name,
                    model.kind,
                    model.family,
                    text.parameters(model.parameters) if model.parameters else "",
                    model.quantization,
                    text.size(model.size_bytes),
                    str(model.context or ""),
                    model.source,
                    f"It {model.problem}." if model.problem else "",
                )
                for model in models
            ),
        )
