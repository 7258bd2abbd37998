"""The flags that the app, `ask` and `bench` share, and how they become settings."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tui.base.errors import DeckError, UsageError
from tui.cli import completion
from tui.config.settings import OFF, PROFILE_FIELDS, Field, Flag

if TYPE_CHECKING:
    from tui.config.layers import Layer
    from tui.instances.messages import Wanted
    from tui.session.setup.home import Home
    from tui.session.setup.launch import Launch

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FIELDS_WITH_FLAGS = [(field, field.flag) for field in PROFILE_FIELDS.values() if field.flag]

# `--help` lists these of the shared flags, and `--help-all` the others too.
_EVERYDAY_SETTINGS = (
    *("target", "system", "sampling.temperature", "sampling.max_tokens", "prompt.thinking"),
    *("load.ctx_size", "load.gpu_layers"),
)
_LISTS_ALL = "draftdeck.lists_all_flags"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Advanced(click.Option):
    """Unlike a hidden option, it is still completed, and suggested for a typo."""

    def get_help_record(self, context: click.Context) -> tuple[str, str] | None:
        return super().get_help_record(context) if context.meta.get(_LISTS_ALL) else None


def _help_all(context: click.Context, _option: object, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        context.meta[_LISTS_ALL] = True
        click.echo(context.get_help())
        context.exit()


_help_all_option = click.option(
    "--help-all",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_help_all,
    help="List every flag: sampling, speculation, GPUs, images and tools.",
)


def _require_flash_attention(_context: object, _option: object, value: str | None) -> None:
    if value in ("off", "0", "false"):
        raise UsageError("-fa off is not supported: lossless decoding needs flash attention.")


# Accepted so that llama.cpp's command lines work. draftdeck always does what these ask for.
_LLAMA_CPP_COMPATIBILITY = (
    click.option("-ctv", "--cache-type-v", hidden=True),
    click.option("--jinja", is_flag=True, hidden=True, expose_value=False),
    click.option(
        *("-fa", "--flash-attn"), hidden=True, expose_value=False, callback=_require_flash_attention
    ),
)


def _parameter_name(field: Field) -> str:
    return field.key.replace(".", "_")


def _help(field: Field, flag: Flag) -> str:
    if flag.repeats:
        return f"{field.sentence} May repeat."
    if flag.metavar == "MODEL":
        return f"{field.sentence} It takes {field.expects}."
    if flag.metavar and field.default not in (None, ()):
        return f"{field.sentence} Default: {field.default}."
    return field.sentence


def _options(field: Field, flag: Flag) -> Iterator[Callable[[Any], Any]]:
    kind = click.Option if field.key in _EVERYDAY_SETTINGS else Advanced
    yield click.option(
        *flag.names.split(),
        _parameter_name(field),
        cls=kind,
        type=click.Path(readable=False) if flag.metavar == "FILE" else None,  # for completion
        metavar=flag.metavar,
        multiple=flag.repeats,
        default=None,
        help=_help(field, flag),
        shell_complete=completion.models if flag.metavar == "MODEL" else None,
    )
    if flag.shorthand:
        names, value, meaning = flag.shorthand
        variable = f"{_parameter_name(field)}_shorthand"
        yield click.option(
            *names.split(), variable, cls=kind, flag_value=value, default=None, help=meaning
        )


def model_options(command: _Command) -> _Command:
    model, *others = (
        option for field, flag in _FIELDS_WITH_FLAGS for option in _options(field, flag)
    )
    draft_help = _help(PROFILE_FIELDS["draft"], Flag("-md", "MODEL"))
    pairing = (
        model,
        click.option(
            *("-md", "--model-draft", "-hfd", "drafts"),
            metavar="MODEL",
            multiple=True,
            help=draft_help,
            shell_complete=completion.drafts,
        ),
        click.option(
            "--no-speculation",
            cls=Advanced,
            is_flag=True,
            help="Use plain decoding, with no draft.",
        ),
        click.option(
            "--profile",
            metavar="NAME",
            help="Start from a saved profile.",
            shell_complete=completion.profiles,
        ),
        click.option(
            "--system-name",
            metavar="NAME",
            help="Use a saved system prompt. `draftdeck prompts` lists them.",
            shell_complete=completion.system_prompts,
        ),
    )
    for option in reversed([*pairing, *others, *_LLAMA_CPP_COMPATIBILITY, _help_all_option]):
        command = option(command)
    return command


def tool_options(command: _Command) -> _Command:
    """These are no settings, so that no profile can start a program or allow a tool."""
    declare = click.option(
        *("--mcp-config", "mcp_files"),
        cls=Advanced,
        type=click.Path(readable=False),
        metavar="FILE",
        multiple=True,
        help="A JSON file that declares mcpServers. May repeat.",
    )
    allow = click.option(
        *("--allow-tool", "allowed_tools"),
        cls=Advanced,
        metavar="SERVER/TOOL",
        multiple=True,
        help="Run this tool without asking. It takes wildcards, and may repeat.",
    )
    return declare(allow(command))


def apply_tool_options(launch: "Launch", values: dict[str, Any]) -> None:
    launch.mcp_files = values.get("mcp_files") or launch.mcp_files
    launch.allowed_tools = values.get("allowed_tools", ())
    for name in launch.mcp_files:  # a mistake in a flag is reported at once
        from tui.base import files
        from tui.mcp.declarations import read_file

        read_file(files.expand(name))


def given(values: dict[str, Any]) -> dict[str, Any]:
    """A command's flags, merged over any that were given before the command's name."""
    outer = click.get_current_context().find_root().params
    return {k: outer.get(k, v) if v is None or v == () else v for k, v in values.items()} | {
        "no_speculation": values["no_speculation"] or outer.get("no_speculation")
    }


def require_one_draft(values: dict[str, Any]) -> None:
    if len(values["drafts"]) > 1:
        raise UsageError("-md may be given once. Only `draftdeck bench` compares several drafts.")


def _value(field: Field, flag: Flag, typed: Any) -> object:
    from tui.base import text
    from tui.config import layers

    if flag.repeats:
        return [text.wellformed(item) for item in typed] or None
    typed = flag.synonyms.get(typed, typed)
    if field.key == "system":
        return typed and text.wellformed(typed)
    if isinstance(typed, str) and typed.strip() and not flag.verbatim:
        return layers.parse(field.key, typed)
    return typed


def flags_layer(values: dict[str, Any]) -> "Layer":
    from tui.config import layers
    from tui.session.setup.path_settings import resolve_path_setting

    flat: dict[str, Any] = {}
    labels = {"draft": "--model-draft"}
    for field, flag in _FIELDS_WITH_FLAGS:
        typed = values.get(f"{_parameter_name(field)}_shorthand") or values[_parameter_name(field)]
        flat[field.key] = _value(field, flag, typed)
        labels[field.key] = next(name for name in flag.names.split() if name.startswith("--"))
    if v_type := values["cache_type_v"]:
        if flat["load.cache_type"] not in (None, v_type):
            raise UsageError("-ctk and -ctv must agree: the KV cache has one type for both.")
        flat["load.cache_type"], labels["load.cache_type"] = v_type, "--cache-type-v"
    if (name := values["system_name"]) is not None:
        if flat["system"] is not None:
            raise UsageError("Give only one of --system and --system-name.")
        flat["system"] = open_home().system_prompts.load(name)
    if values["no_speculation"]:
        flat["draft"] = OFF
    elif values["drafts"]:
        flat["draft"] = values["drafts"][-1]
    for key, value in flat.items():
        try:
            if value is not None:
                layers.check_value(key, value, labels[key])
        except DeckError as error:
            raise UsageError(str(error)) from None
    return layers.nest({key: resolve_path_setting(key, value) for key, value in flat.items()})


def wanted(values: dict[str, Any], flags: "Layer", chat_id: int | None = None) -> "Wanted":
    """What the flags ask of a running instance, which may be in another folder."""
    from pathlib import Path

    from tui.base import files
    from tui.config import layers
    from tui.instances.messages import Wanted

    settings = layers.flatten(flags)
    for key in {"target", "draft"} & settings.keys():
        if os.path.isfile(settings[key]):  # noqa: PTH113
            settings[key] = str(Path(settings[key]).absolute())
    mcp_files = tuple(str(files.expand(name).absolute()) for name in values.get("mcp_files", ()))
    return Wanted(settings, values["profile"], chat_id, mcp_files, values.get("allowed_tools", ()))


def open_home() -> "Home":
    from tui.session.setup.home import Home
    from tui.store import log

    home = Home()
    log.start(home.paths.log)
    return home
