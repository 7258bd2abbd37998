"""draftdeck drafts"""

import sys
from typing import NamedTuple

import click

from tui.base import text
from tui.cli import completion, options, output


class _DraftRow(NamedTuple):
    name: str
    path: str  # the value to pass to -md
    size: int
    compatible: bool
    reason: str
    key: str
    other_tokenizer: bool = False


@click.command("drafts")
@click.argument("target", shell_complete=completion.models)
@options.json_option
def command(target: str, as_json: bool) -> None:
    """List every model with its verdict as a draft for TARGET, best first."""
    from tui.bench import results
    from tui.config.settings import HEAD
    from tui.hub.starters import suggest_draft
    from tui.library.pairing import OWN_HEAD

    home = options.open_home()
    model = home.catalog.find(target)
    if model.kind != "vocabulary":
        model.require_usable()
    models = home.catalog.models()
    measured = results.measured(home.state, model)
    verdicts = results.verdicts(model, models, measured)
    rows = [
        _DraftRow(
            v.model.name,
            v.model.path,
            v.model.size_bytes,
            v.compatible,
            v.reason,
            v.model.key,
            v.other_tokenizer,
        )
        for v in verdicts
    ]
    if model.head and model.has_head:
        rows.insert(0, _DraftRow(HEAD, HEAD, model.head.size_bytes, True, OWN_HEAD, HEAD))
    rows = [
        row._replace(reason=f"{row.reason} {results.described(measured.get(row.key, {}))}".strip())
        for row in rows
    ]
    if as_json:
        output.print_json(
            [
                {
                    "name": row.name,
                    "path": row.path,
                    "compatible": row.compatible,
                    "other_tokenizer": row.other_tokenizer,
                    "reason": row.reason,
                    "speedups": measured.get(row.key, {}),
                }
                for row in rows
            ]
        )
        return
    output.print_table(
        ("name", ">size", "compatible", "reason"),
        ((r.name, text.size(r.size), "yes" if r.compatible else "no", r.reason) for r in rows),
    )
    if not model.has_head and all(v.brief or not v.compatible for v in verdicts):
        source = suggest_draft(model)
        advice = (
            f"Try `draftdeck pull {source.sources[0]}`." if source else "Prompt lookup needs none."
        )
        print(f"No good draft model is on this machine. {advice}", file=sys.stderr)
