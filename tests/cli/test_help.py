import re

import pytest

from tui.cli import cli as root


@pytest.mark.parametrize("line", ["", "ask", "serve", "bench", "profiles save"])
def test_help_lists_the_everyday_flags_and_help_all_lists_every_one(cli, line):
    command = root
    for name in line.split():
        command = command.commands[name]
    short, whole = (cli(*line.split(), flag).out for flag in ("--help", "--help-all"))
    assert len(re.findall(r"(?m)^  -", short)) <= 20
    assert "--model" in short and "--help-all" in short and "--tensor-split" not in short
    flags = [option for option in command.params if not getattr(option, "hidden", True)]
    assert len(flags) > 40 and all(name in whole for flag in flags for name in flag.opts)
