"""No server's name or tool is taken for another's."""

import glob
import itertools
import random

from tui.prompt.tools.toolset import Tool
from tui.session.tools.server_tool import ServerTool, by_name

NAMES = ("git", "hub", "git/hub", "git_hub", "git hub", "git%2Fhub", "hub/git", "git_hub_2", "*")
TOOLS = [ServerTool(server, Tool(name, "", {})) for server, name in itertools.product(NAMES, NAMES)]


def test_a_label_or_a_servers_name_matches_nothing_else():
    for tool in TOOLS:
        assert [t for t in TOOLS if t.matches([glob.escape(tool.label)])] == [tool]
    for pattern in ("git", "git/*"):
        assert {t.server for t in TOOLS if t.matches([pattern])} == {"git"}


def test_every_tool_gets_a_name_and_no_name_passes_to_another():
    rng, given = random.Random(0), {}
    for _ in range(300):
        tools = rng.sample(TOOLS, rng.randint(1, 12))
        named = by_name(tools, given)
        assert list(named.values()) == tools
        assert all(given.setdefault(name, t.label) == t.label for name, t in named.items())
