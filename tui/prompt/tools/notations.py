"""Each family's notation for tool calls. `markup.py` explains the strings."""

from dataclasses import replace

from tui.prompt.tools.literals import GEMMA, PYTHON
from tui.prompt.tools.markup import Literal, Markup, either, maybe
from tui.prompt.tools.notation import Arguments, ToolNotation
from tui.prompt.tools.raw_values import RawValues

# A JSON object with the name and the arguments.

_NAMED = '{~"name"~: "$name"~, "arguments"~: '
_END_WITH_ID = (maybe('~, "id"~: "$id"'), "~}")
_COHERE = (
    "\n    {~",
    maybe('"tool_call_id"~: "$id"~, '),
    '"tool_name"~: "$name"~, "parameters"~: ',
)


def _list_in(opening: str, closing: str = "", head: Markup = f"~{_NAMED}") -> ToolNotation:
    return ToolNotation(
        opening, head, _END_WITH_ID, before_first="~[", separator="~, ", closing=f"~]{closing}"
    )


JSON_IN_TAGS = ToolNotation("<tool_call>", f"\n{_NAMED}", "~}\n</tool_call>")  # Qwen 3, Granite 4
_GRANITE_3 = _list_in("<|tool_call|>")
_FIREFUNCTION = replace(_list_in("functools["), before_first="")
_JSON_OBJECTS = (
    JSON_IN_TAGS,
    ToolNotation(  # Llama 3. With no marker, only a declared name tells a call from an answer.
        (
            either("$start", "<|python_tag|>~"),
            ("{~", maybe('"type"~: "function"~, '), '"name"~: "$name"~, '),
            either('"parameters"', '"arguments"'),
        ),
        "~: ",
        "~}",
        single=True,
    ),
    _list_in("[TOOL_CALLS]"),  # Mistral Nemo
    _list_in("<tool_calls>", "~</tool_calls>"),  # Apriel
    _list_in("<TOOLCALL>", "~</TOOLCALL>"),  # Nemotron Nano 2
    _list_in("<|START_ACTION|>", "~<|END_ACTION|>", _COHERE),  # Command R7B and A
    _list_in("Action:\n```json", "~```", _COHERE),  # Command R+
    _list_in("<|tools_prefix|>", "~<|tools_suffix|>", '~{~"$name"~: '),  # Apertus
    _GRANITE_3,
    _FIREFUNCTION,
    ToolNotation(  # MiniMax M1
        "<tool_calls>", f"\n{_NAMED}", "~}", separator="", closing="\n</tool_calls>"
    ),
    ToolNotation(  # GigaChat 3 and 3.1
        either("<|function_call|>", "<|message_sep|>\n\nfunction call<|role_sep|>"),
        f"~{_NAMED}",
        "~}",
        single=True,
    ),
    ToolNotation(  # Inkling
        (either("<|message_model|>", "$start"), "$name<|content_invoke_tool_json|>"),
        '{~"name"~:~"$name"~,~"args"~:~',
        "~}",
        message_end="<|end_message|>",
    ),
)

# A name, and then the arguments in JSON.

_ASSISTANT = "<|start|>~assistant"  # a SentencePiece model puts a space after a special token
_CHANNEL = ("<|channel|>~", either("commentary", "analysis"))
_DEEPSEEK = ToolNotation(
    "<｜tool▁calls▁begin｜>",
    "~<｜tool▁call▁begin｜>$name<｜tool▁sep｜>~",
    "~<｜tool▁call▁end｜>",
    separator="",
    closing="~<｜tool▁calls▁end｜>",
)
_NAME_THEN_JSON = (
    ToolNotation(  # gpt-oss, LLM-jp
        (
            either(_ASSISTANT, "$start", (maybe(_ASSISTANT), _CHANNEL)),
            " to=functions.",
        ),
        (
            ("$name", maybe(_CHANNEL)),
            maybe(either("~<|constrain|>~json", Literal(" json"))),
            "<|message|>~",
        ),
        message_end="<|end|>",
    ),
    ToolNotation("[TOOL_CALLS]", ("$name", maybe("[CALL_ID]$id"), "[ARGS]~")),  # Mistral
    _DEEPSEEK,  # 3.1
    replace(  # R1
        _DEEPSEEK,
        head="~<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n",
        tail="\n```<｜tool▁call▁end｜>",
    ),
    ToolNotation(  # Kimi K2
        "<|tool_calls_section_begin|>",
        "~<|tool_call_begin|>~functions.$name:$index~<|tool_call_argument_begin|>~",
        "~<|tool_call_end|>",
        separator="",
        closing="~<|tool_calls_section_end|>",
        optional_opening=True,
        id_format="functions.{name}:{index}",
    ),
    ToolNotation(  # Solar Open
        (maybe((maybe("<|begin|>assistant"), "<|tool_calls|>")), "<|tool_call:begin|>"),
        "$id<|tool_call:name|>$name<|tool_call:args|>~",
        "<|tool_call:end|>",
        message_end="<|end|>",
    ),
    ToolNotation("<function=", "$name>~", "~</function>"),  # Functionary 3.1
    ToolNotation((either(">>>", "$start"), "$name", Literal("\n")), "~"),  # Functionary 3.2
)

# Each value between tags of its own.

_PLAIN = RawValues()


def _key_value_tags(prefix: str = "", suffix: str = "") -> Arguments:
    key, value = f"{prefix}arg_key{suffix}>", f"{prefix}arg_value{suffix}>"
    return Arguments(f"\n<{key}$key</{key}\n<{value}", _PLAIN, f"</{value}")


def _invoke(block: str, prefix: str = "", values: RawValues = _PLAIN) -> ToolNotation:
    label = ' string="$type"' if values.string_label else ""
    return ToolNotation(
        f"<{block}>",
        f'\n<{prefix}invoke name="$name">',
        f"\n</{prefix}invoke>",
        Arguments(f'\n<{prefix}parameter name="$key"{label}>', values, f"</{prefix}parameter>"),
        separator="",
        closing=f"\n</{block}>",
    )


_ON_LINES = Arguments("\n<parameter=$key>", RawValues(padding=("\n", "\n")), "</parameter>")
_DSML = RawValues(string_label="true", other_labels=("false",))
_KIMI_TYPES = ("number", "integer", "boolean", "null", "array", "object")
_TAGGED_VALUES = (
    ToolNotation(  # Qwen 3 Coder and 3.5, Nemotron 3. Coder at times leaves out the first tag.
        "<tool_call>",
        "\n<function=$name>",
        "\n</function>\n</tool_call>",
        _ON_LINES,
        optional_opening=True,
    ),
    ToolNotation(  # Seed-OSS
        "<seed:tool_call>",
        "\n<function=$name>",
        "\n</function>\n</seed:tool_call>",
        replace(_ON_LINES, values=RawValues(literals=PYTHON)),
    ),
    ToolNotation("<tool_call>", "~$name", "\n</tool_call>", _key_value_tags()),  # GLM, Ling
    ToolNotation(  # Hunyuan 3
        "<tool_calls:opensource>",
        "\n<tool_call:opensource>$name<tool_sep:opensource>",
        "\n</tool_call:opensource>",
        _key_value_tags(suffix=":opensource"),
        separator="",
        closing="\n</tool_calls:opensource>",
    ),
    ToolNotation(  # K2 Horizon
        "<ifm|tool_calls>",
        "\n<ifm|tool_call>$name",
        "\n</ifm|tool_call>",
        _key_value_tags(prefix="ifm|"),
        separator="",
        closing="\n</ifm|tool_calls>",
    ),
    _invoke("minimax:tool_call"),  # MiniMax M2
    _invoke("｜DSML｜function_calls", "｜DSML｜", _DSML),  # DeepSeek 3.2
    _invoke("｜DSML｜tool_calls", "｜DSML｜", _DSML),  # DeepSeek 4
    _invoke("｜DSML｜ calls", "｜DSML｜ ", _DSML),
    replace(  # Muse
        _invoke("atem:function_calls", "atem:"),
        opening=(either(_ASSISTANT, "$start"), " to=$name<|message|>"),
        before_first="<atem:function_calls>",
        separator=None,
        message_end="<|eom|>",
    ),
    ToolNotation(  # MiniCPM 5
        '<function name="',
        '$name">',
        "~</function>",
        Arguments('~<param name="$key">', RawValues(("<![CDATA[", "]]>"), PYTHON), "</param>"),
    ),
    ToolNotation(  # Kimi K3
        (
            maybe((maybe("<|open|>response<|sep|>"), "<|close|>response<|sep|>")),
            "<|open|>tools<|sep|>",
        ),
        '<|open|>call tool="$name" index="$index"<|sep|>',
        "<|close|>call<|sep|>",
        Arguments(
            '<|open|>argument key="$key" type="$type"<|sep|>',
            RawValues(string_label="string", other_labels=_KIMI_TYPES),
            "<|close|>argument<|sep|>",
        ),
        separator="",
        closing="<|close|>tools<|sep|><|close|>message<|sep|>",
    ),
)

# Literals other than JSON.

_PYTHON_CALLS = ToolNotation(  # LFM 2
    "<|tool_call_start|>",
    "~$name",
    arguments=Arguments("~$key~=", PYTHON, opening="(", separator="~, ", closing="~)"),
    before_first="~[",
    separator="~, ",
    closing="~]<|tool_call_end|>",
)
_GEMMA_4 = ToolNotation(
    "<|tool_call>",
    "call:$name",
    "<tool_call|>",
    Arguments("~$key~:", GEMMA, opening="{", separator="~,", closing="~}"),
)

NOTATIONS = (*_JSON_OBJECTS, *_NAME_THEN_JSON, *_TAGGED_VALUES, _PYTHON_CALLS, _GEMMA_4)
# Some templates ask for these in their prompt, and can't show a call in the history.
DESCRIBED_IN_PROMPTS = (JSON_IN_TAGS, _GRANITE_3, _FIREFUNCTION, _PYTHON_CALLS)
