"""Running pip."""

import subprocess
import sys
from pathlib import Path

PACKAGE = "llama-cpp-python"
INSTALL = (sys.executable, "-m", "pip", "install")
# Its dependencies come with draftdeck's. The cache could hand back a build with other flags.
REPLACE = ("--force-reinstall", "--no-deps", "--no-cache-dir")
# The Makefile's record of a working install: the values of PREBUILT that it answers to.
STAMP = Path(sys.prefix, ".llama")


class Failure(Exception):
    """Its message is for the user."""


def install(*arguments: str) -> str:
    """Gives what pip printed."""
    done = subprocess.run([*INSTALL, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(last_line(done.stderr))
    return done.stdout


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
