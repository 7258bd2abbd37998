"""Running pip."""

import subprocess
import sys
from pathlib import Path

PACKAGE = "llama-cpp-python"
INSTALL = (sys.executable, "-m", "pip", "install")
# draftdeck already installs the dependencies. pip's cache could hold a build with other flags.
REPLACE = ("--force-reinstall", "--no-deps", "--no-cache-dir")
# Tells the Makefile that the install works. It lists the values of PREBUILT that it satisfies.
STAMP = Path(sys.prefix, ".llama")


class Failure(Exception):
    """An install failure, whose message is shown to the user."""


def install(*arguments: str) -> str:
    """Run `pip install`, and return its output."""
    done = subprocess.run([*INSTALL, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(last_line(done.stderr))
    return done.stdout


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
