"""The tools that a request offers the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema
    strict: bool = False  # a schema that can't be enforced in full is an error

    def definition(self) -> dict[str, Any]:
        """In OpenAI's shape, which chat templates expect."""
        parameters = dict(self.parameters)
        parameters.setdefault("type", "object")
        parameters.setdefault("properties", {})
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Toolset:
    tools: tuple[Tool, ...]
    choice: Literal["auto", "required", "none"] = "auto"
    only: frozenset[str] | None = None  # the names that may be called, if not all
    parallel: bool = True  # a reply may have several calls
    stays_shown: bool = False  # even with the choice "none"

    @property
    def shown(self) -> tuple[Tool, ...]:
        """A model that sees tools and may not call them tends to write its calls as text."""
        return () if self.choice == "none" and not self.stays_shown else self.tools

    @property
    def callable(self) -> tuple[Tool, ...]:
        allowed = () if self.choice == "none" else self.tools
        return tuple(tool for tool in allowed if self.only is None or tool.name in self.only)
