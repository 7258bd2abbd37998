"""Compiling llama.cpp for this machine."""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from installer import pip, vulkan

_FLAGS = "-DGGML_NATIVE=on -DGGML_RPC=on -DMTMD_VIDEO=off"
_STEP = re.compile(r"\s*\[(?:(\d+)/(\d+)| *(\d+)%)\] ")  # Ninja's or Make's progress prefix
_BAR = 30
_LINES_SHOWN = 25


class Progress:
    """Build progress: a bar on a terminal, and otherwise a line for every 10%."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._tenths = -1

    def feed(self, line: str) -> None:
        if not (step := _STEP.match(line)):
            return
        share = int(step[3]) / 100 if step[3] else int(step[1]) / int(step[2])
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        shown = f"  [{'#' * int(share * _BAR):{_BAR}}] {share:4.0%}  {minutes}:{seconds:02}"
        if sys.stdout.isatty():
            print(f"\r{shown}", end="", flush=True)
        elif int(share * 10) > self._tenths:
            print(shown, flush=True)
        self._tenths = int(share * 10)


def install(requirement: str, flags: str) -> None:
    vulkan.require_toolchain(flags)
    print("Compiling llama.cpp for this machine. This happens once, and takes a few minutes.")
    sys.stdout.flush()
    lean = f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(__file__).with_name('lean.cmake')}"
    variables = {"CMAKE_ARGS": f"{_FLAGS} {shlex.quote(lean)} {flags}"}
    log, progress = Path(sys.prefix, "llama-build.log"), Progress()
    with (
        log.open("w", encoding="utf-8") as log_file,
        subprocess.Popen(
            [*pip.INSTALL, *pip.REPLACE, "--verbose", "--no-binary", pip.PACKAGE, requirement],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | variables,
        ) as building,
    ):
        for line in building.stdout or ():
            log_file.write(line)
            progress.feed(line)
    print()
    if building.returncode:
        lines = log.read_text("utf-8").splitlines()
        errors = [line[:300] for line in lines if re.search(r"(?i)\berror\b[: ]", line)]
        raise pip.Failure(
            "\n".join((errors or lines)[:_LINES_SHOWN])
            + f"\nllama.cpp could not be compiled. All of the output is in {log}."
            + "\n`make run PREBUILT=1` needs no compiler."
        )
    pip.STAMP.write_text("0", "utf-8")
