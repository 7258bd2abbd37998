"""Handles llama.cpp's single-dash flags such as -ngl, which click would split into letters."""

import re
from collections.abc import Iterator

import click

from tui.base.errors import UsageError

_FLASH_ATTENTION = ("-fa", "--flash-attn")
_SWITCH_VALUES = ("on", "off", "auto", "1", "0", "true", "false")
_LIKE_A_FLAG = re.compile(r"-[a-z][a-z-]+")
# llama.cpp flags that must not be read as -m with a model's name attached.
_NOT_MODELS = ("-mg", "-mu", "-mli", "-mmdev")


def _takes_flags_anywhere(command: click.Command) -> bool:
    """If not, the flags after its first argument are another program's."""
    return bool(command.context_settings.get("allow_interspersed_args", True))


def normalize(command: click.Command, arguments: list[str]) -> Iterator[str]:
    """Yield the arguments, adding "on" after a bare -fa.

    An unknown flag raises a UsageError that names the whole flag, not just its first letter.
    """
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        yield argument
        options = (param for param in command.params if isinstance(param, click.Option))
        option = next((o for o in options if argument in (*o.opts, *o.secondary_opts)), None)
        if argument == "--":
            break
        if option and argument in _FLASH_ATTENTION:
            yield rest.pop(0) if rest[:1] and rest[0] in _SWITCH_VALUES else "on"
        elif option and not option.is_flag and rest:
            yield rest.pop(0)
        elif isinstance(command, click.Group) and argument in command.commands:
            command = command.commands[argument]
        elif option is None and not (argument.startswith("-") or _takes_flags_anywhere(command)):
            break
        elif option is None and _LIKE_A_FLAG.fullmatch(argument):
            attached = argument[1] in "mo" and argument not in _NOT_MODELS
            if not (attached and any(argument[:2] in param.opts for param in command.params)):
                hint = ", or put the prompt in quotes" if command.name == "ask" else ""
                raise UsageError(f"No such option: {argument}. See --help{hint}.")
    yield from rest
