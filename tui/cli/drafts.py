"""draftdeck drafts"""

import sys

import click

from tui import text
from tui.cli import options, output


@click.command("drafts")
@click.argument("target")
@options.json_option
def command(target: str, as_json: bool) -> None:
    """Judge every model as a draft for TARGET, best first."""
    from tui.bench import results
    from tui.hub.starters import suggest_draft

    home = options.open_home()
    model = home.catalog.find(target)
    if model.kind != "vocabulary":
        model.require_usable()
    models = home.catalog.models()
    measured = results.measured(home.state, model, models)
    verdicts = results.verdicts(model, models, measured)
    if as_json:
        output.print_json(
            [
                {
                    "name": verdict.model.name,
                    "path": verdict.model.path,
                    "compatible": verdict.compatible,
                    "reason": verdict.reason,
                    "speedups": measured.get(verdict.model.key, {}),
                }
                for verdict in verdicts
            ]
        )
        return
    output.print_table(
        ("name", ">size", "pairs", "reason"),
        (
            (v.model.name, text.size(v.model.size_bytes), "yes" if v.compatible else "no", v.reason)
            for v in verdicts
        ),
    )
    if not any(verdict.compatible for verdict in verdicts):
        source = suggest_draft(model)
        advice = f"Try `draftdeck pull {source.sources[0]}`." if source else "Lookup needs none."
        print(f"No draft on this machine fits. {advice}", file=sys.stderr)
