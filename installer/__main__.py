"""python -m installer [PREBUILT], as the Makefile runs it."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

from installer import prebuilt, source
from installer.pip import PACKAGE, Failure


def pinned() -> str:
    project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8"))
    return str(next(d for d in project["project"]["dependencies"] if d.startswith(PACKAGE)))


def install(choice: str) -> None:
    """Install llama-cpp-python as PREBUILT asks.

    `choice` is "1" for the best wheel for this machine, a wheel kind such as "cu124", "0" to
    compile, or empty to decide automatically.
    """
    card, flags = prebuilt.nvidia_card(), os.environ.get("CMAKE_ARGS", "")
    has_toolkit = shutil.which("nvcc") is not None
    if choice not in ("", "0"):
        try:
            prebuilt.install(pinned(), prebuilt.kinds_for(card) if choice == "1" else [choice])
        except Failure as failure:
            raise Failure(f"{failure}\nNothing was compiled. To compile, use PREBUILT=0.") from None
        return
    if not choice and card and not has_toolkit and not flags:
        print("There is an NVIDIA GPU and no CUDA toolkit, so a prebuilt llama.cpp is used.")
        try:
            prebuilt.install(pinned(), prebuilt.cuda_kinds(card))
        except Failure as failure:
            print(f"{failure}\nCompiling for the CPU instead: the GPU will NOT be used.")
            print("To try again later, run `make run PREBUILT=1`.")
        else:
            return
    # A CUDA build won't load without the driver, so it needs a GPU too. Macs get Metal by default.
    source.install(pinned(), f"-DGGML_CUDA=on {flags}" if card and has_toolkit else flags)


if __name__ == "__main__":
    try:
        install("".join(sys.argv[1:2]))
    except Failure as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
