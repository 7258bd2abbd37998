"""Running pip."""

import subprocess
import sys

PACKAGE = "llama-cpp-python"
INSTALL = (sys.executable, "-m", "pip", "install")
# Its dependencies come with draftdeck's. The cache could hand back a build with other flags.
REPLACE = ("--force-reinstall", "--no-deps", "--no-cache-dir")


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
