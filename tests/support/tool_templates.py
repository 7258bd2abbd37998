"""Small chat templates, one for each main notation of tool calls."""

_FRAME = """\
{%- if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}
<|im_end|>\n{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}
{%- if m.tool_calls %}BEFORE{% for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}AFTER
{%- endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant{{ '\\n' }}"""
_JSON = "{{ f.arguments | tojson }}"
_RAW = "{{ v if v is string else v | tojson }}"
_GEMMA = """{% macro show(v) %}
{%- if v is string %}<|"|>{{ v }}<|"|>
{%- elif v is mapping %}{{ '{' }}{% for k, x in v.items() %}{{ k }}:{{ show(x) }}
{{- '' if loop.last else ',' }}{% endfor %}}
{%- elif v is iterable %}[{% for x in v %}{{ show(x) }}{{ '' if loop.last else ',' }}{% endfor %}]
{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}"""


def template(call, before="", after=""):
    source = _FRAME.replace("BEFORE", before).replace("CALL", call).replace("AFTER", after)
    return source.replace("%}\n<", "%}{{ '\\n' }}<")


def _each(member, between=""):
    return (
        f"{{% for k, v in f.arguments.items() %}}{member}"
        f"{{{{ '' if loop.last else '{between}' }}}}{{% endfor %}}"
    )


JSON_IN_TAGS = template(
    f'<tool_call>\n{{"name": "{{{{ f.name }}}}", "arguments": {_JSON}}}\n</tool_call>'
)
TEMPLATES = {
    "json in tags": JSON_IN_TAGS,
    "bare json": template(
        "{{ raise_exception('one call') if not loop.first }}"
        f'{{"name": "{{{{ f.name }}}}", "parameters": {_JSON}}}'
    ),
    "mistral": template(f"[TOOL_CALLS]{{{{ f.name }}}}[CALL_ID]{{{{ c.id }}}}[ARGS]{_JSON}"),
    "gpt-oss": template(
        "{% if loop.first %} to=functions.{{ f.name }}<|channel|>commentary json<|message|>"
        f"{_JSON}{{% endif %}}{{# <|end|><|start|><|constrain|> #}}"
    ),
    "deepseek": template(
        f"<｜tool▁call▁begin｜>{{{{ f.name }}}}<｜tool▁sep｜>{_JSON}<｜tool▁call▁end｜>",
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
    ),
    "kimi": template(
        f"<|tool_call_begin|>{{{{ c.id if ':' in c.id else 'functions.' + f.name + ':0' }}}}"
        f"<|tool_call_argument_begin|>{_JSON}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "qwen coder": template(
        "<tool_call>\n<function={{ f.name }}>\n"
        + _each(f"<parameter={{{{ k }}}}>\n{_RAW}\n</parameter>\n")
        + "</function>\n</tool_call>"
    ),
    "glm": template(
        "<tool_call>{{ f.name }}"
        + _each(f"<arg_key>{{{{ k }}}}</arg_key><arg_value>{_RAW}</arg_value>")
        + "</tool_call>"
    ),
    "gemma": _GEMMA + template("<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>"),
    "python": template(
        "{{ f.name }}("
        + _each("{{ k }}={{ v | tojson }}", ", ")
        + "){{ '' if loop.last else ', ' }}",
        "<|tool_call_start|>[",
        "]<|tool_call_end|>",
    ),
}
