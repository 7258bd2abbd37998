"""Tools' definitions in a form that a chat template can show.

Many templates walk through a schema, and raise an error at a shape that their authors didn't
expect. Such a tool's schema moves into its descriptions. The grammar still enforces all of it.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tui.prompt.template import ChatTemplate

Definition = dict[str, Any]
_MAX_KEPT = 4096


class ShownDefinitions:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._tried: dict[str, Definition] = {}  # by the JSON of the tool's own

    def of(self, definitions: Sequence[Definition]) -> list[Definition]:
        tried = self._tried
        return [tried.get(json.dumps(each), each) if tried else each for each in definitions]

    def simplify(self, definitions: Sequence[Definition]) -> bool:
        """After the template has failed. True if `of` now gives something else."""
        before = self.of(definitions)
        if len(self._tried) > _MAX_KEPT + len(definitions):
            self._tried = {}
        for own in definitions:
            if (key := json.dumps(own)) not in self._tried:
                self._tried[key] = next(filter(self._is_shown, _forms(own)), own)
        return self.of(definitions) != before

    def _is_shown(self, definition: Definition) -> bool:
        return self._template.render_probe({"tools": [definition]}) is not None


def _forms(definition: Definition) -> Iterator[Definition]:
    """The fullest first."""
    yield definition
    function = definition["function"]
    rest = dict(function["parameters"])
    listed, required = rest.pop("properties"), rest.pop("required", [])
    if isinstance(listed, dict) and isinstance(required, list):
        plain = {key: _plain(schema) for key, schema in listed.items()}
        del rest["type"]
        yield _with(function, rest, plain, required)
    yield _with(function, function["parameters"], {}, [])


def _with(function: Definition, described: Any, properties: Any, required: list[str]) -> Definition:
    parameters = {"type": "object", "properties": properties, "required": required}
    words = _description(function["description"], described)
    shown = {**function, "description": words, "parameters": parameters}
    return {"type": "function", "function": shown}


def _plain(schema: Any) -> dict[str, str]:
    rest = dict(schema) if isinstance(schema, dict) else {}
    kind = rest.pop("type") if isinstance(rest.get("type"), str) else "any"
    return {"type": kind, "description": _description(rest.pop("description", None) or "", rest)}


def _description(words: object, schema: Any) -> str:
    spelt = f"JSON schema: {json.dumps(schema, ensure_ascii=False)}" if schema else ""
    return f"{words} {spelt}".strip()
