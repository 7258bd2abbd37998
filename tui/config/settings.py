"""Every setting, declared once with its type, its meaning and its flag."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

OFF = "off"
LOOKUP = "lookup"
HEAD = "head"
NONE = "none"
MAX_WIDTH = 32
LEAST_CONTEXT = 16384  # less is of no use to an agent
LOSSLESS_COST = 0.1  # the share of a reply's time that staying lossless may take by default
HIDDEN_ROWS = 2048  # how many recent tokens' hidden states are kept for an MTP head
MIN_CONTEXT = 16
MAX_MESSAGE_BYTES = 4 << 20
DEFAULT_CONTEXT = 8192
MAX_LOOKBACK = 65536  # the largest `repeat_last_n`


@dataclass(frozen=True)
class Flag:
    names: str
    metavar: str | None = None  # None for a switch
    repeats: bool = False  # the flag is given once for each item of a list
    verbatim: bool = False  # white space is kept, and an empty value is not "unset"
    synonyms: Mapping[str, str | None] = field(default_factory=dict)
    shorthand: tuple[str, str, str] | None = None  # an extra switch: names, value set, and help


def _doc(expects: str, meaning: str, flag: Flag | None = None) -> Meta:
    return Meta(title=expects, description=meaning, extra={"flag": flag})


def _layers_doc(whose: str, names: str) -> Meta:
    flag = Flag(names, "N", synonyms={"all": "-1", "auto": None})
    return _doc("a whole number, or -1 for all", f"{whose} layers on the GPU", flag)


_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Layers = Annotated[int, Meta(ge=-1, le=100_000)]
_Megabytes = Annotated[int, Meta(ge=0, le=1 << 24)]
_Name = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"\A[^\x00]*\Z")]
_Endpoint = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{1,253}:[0-9]{1,5}\Z")]
_FRACTION = "a number from 0 to 1"
_PENALTY = "a number from -2 to 2"
_SWITCH = "true or false"


class Sampling(Struct, frozen=True, kw_only=True):
    temperature: Annotated[
        float,
        Meta(ge=0, le=100),
        _doc(
            "a number from 0 to 100",
            "temperature; 0 always takes the top token",
            Flag("--temp", "X"),
        ),
    ] = 0.8
    top_k: Annotated[
        int,
        Meta(ge=0, le=1 << 30),
        _doc(
            "a whole number, 0 or more",
            "most likely tokens kept; 0 keeps all",
            Flag("--top-k", "N"),
        ),
    ] = 40
    top_p: Annotated[
        _Fraction, _doc(_FRACTION, "probability mass kept; 1 keeps all", Flag("--top-p", "X"))
    ] = 0.95
    min_p: Annotated[
        _Fraction,
        _doc(
            _FRACTION, "lowest probability kept, relative to the top token's", Flag("--min-p", "X")
        ),
    ] = 0.05
    repeat_penalty: Annotated[
        float,
        Meta(ge=0.1, le=10),
        _doc(
            "a number from 0.1 to 10", "above 1 discourages repeats", Flag("--repeat-penalty", "X")
        ),
    ] = 1.0
    presence_penalty: Annotated[
        _Penalty,
        _doc(
            _PENALTY,
            "subtracted once from the logit of a recent token",
            Flag("--presence-penalty", "X"),
        ),
    ] = 0.0
    frequency_penalty: Annotated[
        _Penalty,
        _doc(
            _PENALTY,
            "subtracted from a token's logit for each recent occurrence",
            Flag("--frequency-penalty", "X"),
        ),
    ] = 0.0
    repeat_last_n: Annotated[
        int,
        Meta(ge=0, le=MAX_LOOKBACK),
        _doc(
            f"a whole number up to {MAX_LOOKBACK}",
            "how many recent tokens the penalties apply to",
            Flag("--repeat-last-n", "N"),
        ),
    ] = 64
    seed: Annotated[
        int,
        Meta(ge=-1, le=(1 << 63) - 1),
        _doc(
            "a whole number, or -1",
            "random seed; -1 draws a new one for each reply",
            Flag("-s --seed", "N"),
        ),
    ] = -1
    max_tokens: Annotated[
        int,
        Meta(ge=-1, le=1 << 30),
        _doc(
            "a whole number, or -1",
            "longest reply; -1 sets no limit",
            Flag("-n --max-tokens --n-predict --predict", "N"),
        ),
    ] = -1
    stop: Annotated[
        tuple[Annotated[str, Meta(min_length=1, max_length=1024)], ...],
        Meta(max_length=64),
        _doc(
            "a list of up to 64 strings, none empty",
            "text that ends a reply",
            Flag("--stop", "TEXT", repeats=True),
        ),
    ] = ()
    json_schema: Annotated[
        str | None,
        _doc(
            "JSON text or a file's path",
            "the JSON schema that replies must fit",
            Flag("--json-schema -j -jf --json-schema-file", "FILE"),
        ),
    ] = None


class Speculation(Struct, frozen=True, kw_only=True):
    lookup: Annotated[
        bool,
        _doc(_SWITCH, "also draft from earlier text (prompt lookup)", Flag("--lookup/--no-lookup")),
    ] = True
    draft_tokens: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        _doc(
            "a whole number from 1 to 1024",
            "draft tokens for each round, at most; unset adapts to what is fastest",
            Flag("--draft-tokens --draft-max", "N"),
        ),
    ] = None
    exact: Annotated[
        bool | None,
        _doc(
            _SWITCH,
            "require lossless speculation, or allow text that is equal up to rounding",
            Flag("--exact/--no-exact"),
        ),
    ] = None


class Prompting(Struct, frozen=True, kw_only=True):
    template: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        _doc(
            "Jinja text or a file's path",
            "replaces the model's chat template",
            Flag("--chat-template", "FILE"),
        ),
    ] = None
    thinking: Annotated[
        bool | None,
        _doc(
            _SWITCH,
            "switches reasoning on or off, for models that support it",
            Flag("--think/--no-think"),
        ),
    ] = None
    reasoning_effort: Annotated[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
        _doc(
            "none, minimal, low, medium, high, xhigh or max",
            "how hard to reason, if the chat template supports it",
            Flag("--reasoning-effort", "LEVEL"),
        ),
    ] = None
    reasoning_budget: Annotated[
        int,
        Meta(ge=-1, le=1 << 30),
        _doc(
            "a whole number, or -1",
            "most tokens of reasoning before the answer; -1 sets no limit",
            Flag("--reasoning-budget", "N"),
        ),
    ] = -1


class Tools(Struct, frozen=True, kw_only=True):
    servers: Annotated[
        tuple[_Name, ...],
        _doc(
            f'a list of MCP servers\' names, or "{NONE}"',
            "the servers whose tools the model gets; unset is all",
            Flag("--tools", "A,B", shorthand=("--no-tools", NONE, "Give the model no tools.")),
        ),
    ] = ()
    off: Annotated[
        tuple[_Name, ...], _doc("a list of SERVER/TOOL", "tools that the model doesn't get")
    ] = ()
    max_steps: Annotated[
        int,
        Meta(ge=1, le=10_000),
        _doc(
            "a whole number from 1 to 10000",
            "replies with tool calls that may follow one message",
            Flag("--max-steps", "N"),
        ),
    ] = 10
    max_result_chars: Annotated[
        int,
        Meta(ge=100, le=MAX_MESSAGE_BYTES),
        _doc(
            f"a whole number from 100 to {MAX_MESSAGE_BYTES}",
            "where a tool's result is cut, even if more would fit the context",
        ),
    ] = 20_000


class LoadSettings(Struct, frozen=True, kw_only=True):
    ctx_size: Annotated[
        Annotated[int, Meta(ge=0, le=1 << 24)] | None,
        _doc(
            f"0, or a whole number from {MIN_CONTEXT} to 16777216",
            f"context in tokens; 0 is the model's own, and unset is at most {DEFAULT_CONTEXT}",
            Flag("-c --ctx-size", "N"),
        ),
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=512)] | None,
        _doc(
            "a whole number from 1 to 512",
            "CPU threads; unset uses the available physical cores",
            Flag("-t --threads", "N"),
        ),
    ] = None
    parallel: Annotated[
        int,
        Meta(ge=1, le=MAX_WIDTH),
        _doc(
            f"a whole number from 1 to {MAX_WIDTH}",
            "requests that are answered at once, sharing the context",
            Flag("-np --parallel", "N"),
        ),
    ] = 4
    gpu_layers: Annotated[
        _Layers | None, _layers_doc("target", "-ngl --gpu-layers --n-gpu-layers")
    ] = None
    draft_gpu_layers: Annotated[
        _Layers | None, _layers_doc("draft", "-ngld --gpu-layers-draft")
    ] = None
    n_cpu_moe: Annotated[
        _Layers | None,
        _doc(
            "a whole number, or -1 for all",
            "keep the experts of this many layers in RAM; unset is as few as possible",
            Flag(
                "-ncmoe --n-cpu-moe",
                "N",
                synonyms={"all": "-1", "auto": None},
                shorthand=("-cmoe --cpu-moe", "all", "Keep all experts in RAM."),
            ),
        ),
    ] = None
    devices: Annotated[
        tuple[_Name, ...],
        _doc(
            "a list of device names",
            "devices as doctor lists them, or none",
            Flag("-dev --device", "A,B"),
        ),
    ] = ()
    tensor_split: Annotated[
        tuple[Annotated[float, Meta(ge=0, le=1e9)], ...],
        Meta(max_length=16),
        _doc(
            "a list of up to 16 numbers, 0 or more",
            "each device's share of the layers",
            Flag("-ts --tensor-split", "X,Y"),
        ),
    ] = ()
    cache_type: Annotated[
        Literal["f16", "q8_0", "q4_0"],
        _doc(
            "f16, q8_0 or q4_0",
            "precision of the target's KV cache",
            Flag("-ctk --cache-type --cache-type-k", "f16|q8_0|q4_0"),
        ),
    ] = "f16"
    swa_full: Annotated[
        bool | None,
        _doc(
            _SWITCH,
            "full-size KV cache for sliding windows, or a ring buffer; unset is full if it fits",
            Flag("--swa-full/--no-swa-full"),
        ),
    ] = None
    mmap: Annotated[
        bool | None,
        _doc(
            _SWITCH,
            "memory-map the file, or read it; unset reads weights that get repacked",
            Flag("--mmap/--no-mmap"),
        ),
    ] = None
    mlock: Annotated[
        bool, _doc(_SWITCH, "keep the weights from being swapped out", Flag("--mlock/--no-mlock"))
    ] = False
    kernels: Annotated[
        Literal["auto", "own", "stock"],
        _doc(
            "auto, own or stock",
            "CPU kernels: draftdeck's own, or llama.cpp's",
            Flag("--kernels", "auto|own|stock"),
        ),
    ] = "auto"
    rpc: Annotated[
        tuple[_Endpoint, ...],
        Meta(max_length=15),
        _doc(
            "a list of HOST:PORT",
            "RPC workers that hold part of the target",
            Flag("--rpc", "HOST:PORT,…"),
        ),
    ] = ()
    mmproj: Annotated[
        _Name | None,
        _doc(
            f'a path, or "{OFF}"',
            "the vision projector; unset is the one beside the model",
            Flag("-mm --mmproj", "FILE", shorthand=("--no-mmproj", OFF, "Use no projector.")),
        ),
    ] = None
    image_max_tokens: Annotated[
        Annotated[int, Meta(ge=16, le=1 << 16)] | None,
        _doc(
            "a whole number from 16 to 65536",
            "tokens for an image, at most, if the projector can vary them",
            Flag("--image-max-tokens", "N"),
        ),
    ] = None
    draft_memory_mb: Annotated[
        int,
        Meta(ge=0, le=1 << 24),
        _doc("a whole number, 0 or more", "memory for keeping unused drafts loaded"),
    ] = 2048


class Settings(Struct, frozen=True, kw_only=True):
    """What a profile holds."""

    target: Annotated[
        _Name | None,
        _doc(
            "a path, a name or owner/repo[:QUANT]",
            "the model that answers",
            Flag("-m --model -hf --hf-repo", "MODEL", verbatim=True),
        ),
    ] = None
    draft: Annotated[
        _Name | None,
        _doc(
            f'a model, "{HEAD}", "{LOOKUP}" or "{OFF}"',
            "what drafts tokens; unset is the model's MTP head, or else prompt lookup",
        ),
    ] = None
    system: Annotated[
        str | None,
        _doc(
            "a string",
            "the system prompt",
            Flag("--system -sys --system-prompt", "TEXT", verbatim=True),
        ),
    ] = None
    sampling: Sampling = Sampling()
    speculation: Speculation = Speculation()
    prompt: Prompting = Prompting()
    tools: Tools = Tools()
    load: LoadSettings = LoadSettings()


class Config(Settings, frozen=True, kw_only=True):
    """What the config holds: defaults for every profile, and the app's own settings."""

    model_dirs: Annotated[tuple[_Name, ...], _doc("a list of folders", "searched for models")] = ()
    theme: Annotated[_Name, _doc("a theme's name", "used until one is chosen in the app")] = "dark"
    ascii: Annotated[bool | None, _doc(_SWITCH, "draw with ASCII only")] = None
    chat_cache_mb: Annotated[
        _Megabytes | None,
        _doc(
            "a whole number, 0 or more",
            "disk space for KV caches, so that reopened chats and repeated prefixes skip prefill",
        ),
    ] = None
    prefix_memory_mb: Annotated[
        _Megabytes | None,
        _doc("a whole number, 0 or more", "memory for the prompt cache"),
    ] = None
    read_ahead: Annotated[bool, _doc(_SWITCH, "prefill a message while it is being typed")] = True
    exit_when_idle_minutes: Annotated[
        float,
        Meta(ge=0),
        _doc("a number, 0 or more", "how long an idle app outlasts its terminal; 0 exits at once"),
    ] = 10
    always_read_stdin: Annotated[
        bool, _doc(_SWITCH, "ask adds piped input to its prompt, even with no dash")
    ] = False
    mcp_config: Annotated[
        tuple[_Name, ...], _doc("a list of files", "JSON files that declare mcpServers")
    ] = ()
    allow_tools: Annotated[
        tuple[_Name, ...], _doc("a list of SERVER/TOOL", "tools that the app runs without asking")
    ] = ()
    mcp_servers: Annotated[
        dict[str, Any], _doc("a table with a table for each server", "MCP servers, by name")
    ] = {}
    keys: Annotated[dict[str, str], _doc("a table of strings", "action = keys")] = {}


@dataclass(frozen=True)
class Field:
    """One setting, under its dotted key."""

    key: str
    type: Any
    default: object
    expects: str
    meaning: str
    flag: Flag | None

    @property
    def sentence(self) -> str:
        return f"{self.meaning[0].upper()}{self.meaning[1:]}."


def _fields(shape: type[Struct], prefix: str = "") -> Iterator[Field]:
    for declared in msgspec.structs.fields(shape):
        if isinstance(declared.default, Struct):
            yield from _fields(type(declared.default), f"{declared.name}.")
        else:
            doc = get_args(declared.type)[-1]
            key, flag = prefix + declared.name, doc.extra["flag"]
            yield Field(key, declared.type, declared.default, doc.title, doc.description, flag)


PROFILE_FIELDS = {field.key: field for field in _fields(Settings)}
TEXT_OR_PATH = ("prompt.template", "sampling.json_schema")
CONFIG_FIELDS = {field.key: field for field in _fields(Config)}


def names_a_file(key: str, value: str) -> bool:
    """For a setting in `TEXT_OR_PATH`: whether the value is a path and not the text itself."""
    if key == "sampling.json_schema":
        return not value.lstrip().startswith(("{", "["))
    return "{" not in value
