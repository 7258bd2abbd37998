"""draftdeck profiles"""

import sys
from typing import Any

import click

from tui.base.errors import UsageError
from tui.cli import completion, options, output


@click.group("profiles", invoke_without_command=True)
@options.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, save, rename and delete profiles."""
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)


@command.command("list")
@options.json_option
def list_(as_json: bool) -> None:
    """List the profiles. This is the default."""
    home = options.open_home()
    default = home.state.read().default_profile
    rows: list[dict[str, Any]] = [
        {
            "name": listed.name,
            "target": listed.layer.get("target"),
            "draft": listed.layer.get("draft"),
            "default": listed.name == default,
            "problem": listed.problem,
        }
        for listed in home.profiles.listing()
    ]
    if as_json:
        output.print_json(rows)
    elif not rows:
        print("No profiles yet. Ctrl+S in the app saves one.", file=sys.stderr)
    else:
        output.print_table(
            ("name", "target", "draft"),
            (
                (
                    f"{r['name']} (default)" if r["default"] else r["name"],
                    r["problem"] or r["target"],
                    r["draft"] or "",
                )
                for r in rows
            ),
        )


@command.command()
@click.argument("name", shell_complete=completion.profiles)
def show(name: str) -> None:
    """Print a profile's file."""
    from tui.base import files, text
    from tui.store.documents import MAX_BYTES

    path = options.open_home().profiles.existing(name)
    print(output.for_stdout(text.decode(files.read_limited(path, MAX_BYTES))), end="")


@command.command()
@click.argument("name", shell_complete=completion.profiles)
@options.model_options
def save(name: str, **values: Any) -> None:
    """Save these flags as a profile, or update an existing profile with them."""
    from tui.base import files
    from tui.config import layers, settings
    from tui.library.catalog import NotOnDisk

    values = options.given(values)
    flags, home = options.flags_layer(values), options.open_home()
    for key in ("target", "draft"):
        if flags.get(key, settings.OFF) not in (settings.OFF, settings.LOOKUP, settings.HEAD):
            try:
                model = home.catalog.find(flags[key], as_draft=key == "draft")
                flags[key] = model.setting if key == "target" else model.path
            except NotOnDisk:
                continue  # the model is fetched when the profile is first used
    stored = home.profiles.load(name) if files.exists(home.profiles.path(name)) else None
    base = home.profiles.load(values["profile"]) if values["profile"] else stored
    layer = layers.merge(base or {}, flags)
    if "target" not in layer:
        raise UsageError("A profile needs a model. Name one with -m.")
    home.profiles.save(name, layer, stored)
    print(output.for_stdout(str(home.profiles.path(name))))


@command.command()
@click.argument("name", shell_complete=completion.profiles)
@click.argument("new_name")
def rename(name: str, new_name: str) -> None:
    """Rename a profile."""
    options.open_home().rename_profile(name, new_name)


@command.command()
@click.argument("name", shell_complete=completion.profiles)
def delete(name: str) -> None:
    """Delete a profile."""
    options.open_home().rename_profile(name, None)


@command.command()
@click.argument("name", required=False, shell_complete=completion.profiles)
@click.option("--clear", is_flag=True, help="Unset the default profile.")
def default(name: str | None, clear: bool) -> None:
    """Make a profile the one that is used when no model is named."""
    if clear == (name is not None):
        raise UsageError("Give a profile's name, or --clear.")
    options.open_home().set_default_profile(name)


@command.command()
@click.argument("name", shell_complete=completion.profiles)
def use(name: str) -> None:
    """Switch to a profile, as if it had been used last in the app."""
    home = options.open_home()
    layer = home.profiles.load(name)
    with home.state.change() as state:
        state.profile, state.target = name, layer["target"]
        state.drafts.pop(layer["target"], None)
        if "draft" in layer:
            state.set_draft(layer["target"], layer["draft"], has_mtp_head=True)
    if state.default_profile not in (None, name) or "target" in home.config_layer:
        first = "the default profile" if state.default_profile else "the config's target"
        print(f"warning: {first} still takes precedence. See `profiles default`.", file=sys.stderr)
