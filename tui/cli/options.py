"""The flags that the app, `ask` and `bench` share, and how they become settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tui.errors import DeckError, UsageError

if TYPE_CHECKING:
    from tui.runner.home import Home
    from tui.settings import Layer

_Command = TypeVar("_Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Flag:
    names: str
    key: str
    metavar: str | None  # None for a switch
    help: str

    @property
    def variable(self) -> str:
        return self.key.replace(".", "_")


_FLAGS = (
    _Flag("-m --model", "target", "MODEL", "The target: a path, a name or owner/repo[:QUANT]."),
    _Flag("--system", "system", "TEXT", "The system prompt."),
    _Flag("-c --ctx-size", "load.ctx_size", "N", "Context in tokens. Default: up to 8192."),
    _Flag("-n --max-tokens", "sampling.max_tokens", "N", "Longest reply; -1 for no limit."),
    _Flag("-t --threads", "load.threads", "N", "CPU threads."),
    _Flag("--temp", "sampling.temperature", "X", "Temperature; 0 is greedy. Default: 0.8."),
    _Flag("--top-k", "sampling.top_k", "N", "Default: 40; 0 keeps all."),
    _Flag("--top-p", "sampling.top_p", "X", "Default: 0.95."),
    _Flag("--min-p", "sampling.min_p", "X", "Default: 0.05."),
    _Flag("--repeat-penalty", "sampling.repeat_penalty", "X", "Default: 1, which is off."),
    _Flag("--presence-penalty", "sampling.presence_penalty", "X", "Default: 0."),
    _Flag("--frequency-penalty", "sampling.frequency_penalty", "X", "Default: 0."),
    _Flag("--repeat-last-n", "sampling.repeat_last_n", "N", "Tokens that the penalties see."),
    _Flag("-s --seed", "sampling.seed", "N", "Default: -1, a new one for each reply."),
    _Flag("--draft-tokens", "speculation.draft_tokens", "N", "Always guess, up to N a round."),
    _Flag("--exact/--no-exact", "speculation.exact", None, "Insist on exact, or allow any width."),
    _Flag("--lookup/--no-lookup", "speculation.lookup", None, "Use lookup beside a draft model."),
    _Flag("--think/--no-think", "prompt.thinking", None, "For models that can reason first."),
    _Flag("--chat-template", "prompt.template", "FILE", "A Jinja template in the model's place."),
    _Flag("-ngl --gpu-layers --n-gpu-layers", "load.gpu_layers", "N", "Target layers on the GPU."),
    _Flag("-ngld --gpu-layers-draft", "load.draft_gpu_layers", "N", "Draft layers on the GPU."),
    _Flag("-dev --device", "load.devices", "A,B", "Devices to use, or none."),
    _Flag("-ts --tensor-split", "load.tensor_split", "X,Y", "Each device's share of the layers."),
    _Flag("-ctk --cache-type", "load.cache_type", "TYPE", "f16, q8_0 or q4_0."),
    _Flag("--kernels", "load.kernels", "WHOSE", "CPU kernels: auto (the default), own or stock."),
    _Flag("--rpc", "load.rpc", "HOST:PORT,…", "Workers that hold part of the target."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def model_options(command: _Command) -> _Command:
    options = [
        click.option(
            *flag.names.split(), flag.variable, metavar=flag.metavar, default=None, help=flag.help
        )
        for flag in _FLAGS
    ]
    draft_help = "The draft: a model, lookup (the default) or off."
    options[1:1] = [
        click.option(
            "-md", "--model-draft", "drafts", metavar="MODEL", multiple=True, help=draft_help
        ),
        click.option("--no-speculation", is_flag=True, help="Decode plainly."),
        click.option("--profile", metavar="NAME", help="Start from a saved profile."),
        click.option("--stop", metavar="TEXT", multiple=True, help="Ends a reply. May repeat."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def given(values: dict[str, Any]) -> dict[str, Any]:
    """A command's flags, over any that stood before the command's name."""
    outer = click.get_current_context().find_root().params
    return {k: outer.get(k, v) if v is None or v == () else v for k, v in values.items()} | {
        "no_speculation": values["no_speculation"] or outer.get("no_speculation")
    }


def flags_layer(values: dict[str, Any]) -> "Layer":
    from tui import files, settings, text

    flat: dict[str, Any] = {}
    labels = {"draft": "--model-draft", "sampling.stop": "--stop"}
    for flag in _FLAGS:
        value = values[flag.variable]
        labels[flag.key] = next(name for name in flag.names.split() if name.startswith("--"))
        if flag.key.endswith("gpu_layers") and value in ("all", "auto"):
            value = {"all": "-1", "auto": None}[value]
        if flag.key == "system":
            value = value and text.wellformed(value)
        elif isinstance(value, str) and value.strip() and flag.key != "target":
            value = settings.parse(flag.key, value)
        flat[flag.key] = value
    flat["sampling.stop"] = [text.wellformed(stop) for stop in values["stop"]] or None
    flat["draft"] = settings.OFF if values["no_speculation"] else (values["drafts"] or [None])[-1]
    for key, value in flat.items():
        try:
            if value is not None:
                settings.check_value(key, value, labels[key])
        except DeckError as error:
            raise UsageError(str(error)) from None
    if "{" not in (flat["prompt.template"] or "{"):  # it may be saved in a profile, elsewhere
        flat["prompt.template"] = str(files.expand(flat["prompt.template"]).absolute())
    return settings.nest(flat)


def open_home() -> "Home":
    from tui.runner.home import Home
    from tui.store import log

    home = Home()
    log.start(home.paths.log)
    return home
