"""A tool call's arguments, as the user reads them before allowing it."""

import json

from tui.message.parts import ToolCall


def shown_arguments(call: ToolCall) -> str:
    """A line for each argument. A text of several lines follows its name, indented."""
    try:
        arguments = json.loads(call.arguments) if call.closed else None
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        return _visible(call.arguments)
    lines = []
    for name, value in arguments.items():
        name = name if name.isidentifier() else json.dumps(name)
        if isinstance(value, str) and "\n" in value:
            lines += [f"{name}:", *(f"    {line}" for line in value.split("\n"))]
        else:
            lines.append(f"{name}: {json.dumps(value, ensure_ascii=False)}")
    return _visible("\n".join(lines))


def _visible(words: str) -> str:
    """Characters that would show as nothing, such as zero-width ones, become escapes."""
    if words.replace("\n", "").isprintable():
        return words
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in words)
