"""Compiling the kernels. Hatchling runs this as the package is built.

It imports nothing of draftdeck's, whose dependencies aren't installed at that point.
"""

import os
import platform
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent
LIBRARY = "libkernels.so"
FAILURE = "not-built.txt"  # stands in for the library, and says why

# A compiler that fused multiplications and additions as it saw fit could round differently at
# each width.
_FLAGS = ("-std=c++17", "-O2", "-ftree-vectorize", "-ffp-contract=off", "-fPIC", "-pthread")
_HIDDEN = ("-fvisibility=hidden", "-fvisibility-inlines-hidden")
_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mprfchw")


class NotBuilt(Exception):
    """The message finishes the sentence "The kernels were not built: …"."""


def _run_compiler(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    try:
        done = subprocess.run([*compiler, *arguments], capture_output=True, text=True)
    except OSError:
        raise NotBuilt(f"there was no C++ compiler ({compiler[0]})") from None
    if done.returncode:
        raise NotBuilt(f"the C++ compiler ({compiler[0]}) failed\n{done.stderr}")


def compile_library(library: Path, extra_flags: Sequence[str] = ()) -> None:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise NotBuilt(f"they are for x86-64, and this is {platform.machine()}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compile_one(source: Path) -> Path:
            output = Path(folder, f"{source.stem}.o")
            instructions = () if source.stem == "processor" else _AVX2
            _run_compiler(
                *_FLAGS, *_HIDDEN, *instructions, *extra_flags, "-c", source, "-o", output
            )
            return output

        objects = pool.map(compile_one, sorted(SOURCES.glob("*.cpp")))
        _run_compiler("-shared", "-pthread", *extra_flags, *objects, "-ldl", "-o", library)


class KernelsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """An editable install finds the result beside the sources. A wheel gets its own."""
        self._scratch = tempfile.TemporaryDirectory()
        folder = SOURCES if version == "editable" else Path(self._scratch.name)
        for name in (LIBRARY, FAILURE):
            (folder / name).unlink(missing_ok=True)
        result = folder / LIBRARY
        try:
            compile_library(result)
            # ctypes loads the library, so it suits any Python.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{system}")
        except NotBuilt as reason:
            self.app.display_warning(f"draftdeck's kernels were not built: {reason}")
            result = folder / FAILURE
            result.write_text(str(reason), encoding="utf-8")
        if version != "editable":
            build_data["force_include"][str(result)] = f"tui/native/kernels/{result.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
