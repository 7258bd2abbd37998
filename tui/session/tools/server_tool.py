"""Which server a tool belongs to: its label, the patterns that match it, and the model's name."""

import fnmatch
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tui.prompt.tools.toolset import Tool


def _split(pattern: str) -> tuple[str, str]:
    """A server's name may hold slashes. With no slash, a pattern is a server's name."""
    server, slash, tool = pattern.rpartition("/")
    return (server, tool) if slash else (pattern, "*")


def names_server(pattern: str, server: str) -> bool:
    return fnmatch.fnmatchcase(server, _split(pattern)[0])


class ServerTool(NamedTuple):
    server: str
    tool: Tool  # under the server's own name for it

    @property
    def label(self) -> str:
        """SERVER/TOOL. A slash in the tool's name is escaped, so that no two tools share one."""
        return f"{self.server}/{self.tool.name.replace('%', '%25').replace('/', '%2F')}"

    def matches(self, patterns: Iterable[str]) -> bool:
        """A pattern is SERVER/TOOL or SERVER, and may have wildcards."""
        _, name = _split(self.label)
        return any(
            names_server(pattern, self.server) and fnmatch.fnmatchcase(name, _split(pattern)[1])
            for pattern in patterns
        )


def by_name(tools: Sequence[ServerTool], given: Mapping[str, str]) -> dict[str, ServerTool]:
    """Each tool under the name that the model sees: its own, or SERVER_TOOL if that is ambiguous.

    `given` has the label for each name that the model has seen. Such a name never passes to
    another tool, which would get the calls that were meant for the first.
    """
    forms = [[re.sub(r"[^\w.-]", "_", name) for name in (t.tool.name, t.label)] for t in tools]
    uses, owners, named = Counter(itertools.chain(*forms)), dict(given), {}
    for tool, (plain, prefixed) in zip(tools, forms, strict=True):
        numbered = (f"{prefixed}_{number}" for number in range(2, len(owners) + 3))
        for name in itertools.chain([plain] * (uses[plain] == 1), [prefixed], numbered):
            if owners.setdefault(name, tool.label) == tool.label:
                named[name] = tool
                break
    return named
