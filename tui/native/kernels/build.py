"""Compiling the kernels. Hatchling runs this when the package is built.

It imports nothing from draftdeck, whose dependencies aren't installed at that point.
"""

import functools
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
FAILURE = "not-built.txt"  # written instead of the libraries, with the reason

# -ffp-contract=off: if the compiler chose where to fuse multiplies and adds, rounding could differ
# between batch widths.
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fPIC", "-pthread")
# Vectorize loops only. GCC would also pack the kernels' pointers into vectors, which is slower.
_VECTORIZE = ("-ftree-vectorize", "-fno-tree-slp-vectorize")
_HIDDEN = ("-fvisibility=hidden", "-fvisibility-inlines-hidden")
_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mprfchw")
_AVX_VNNI = (*_AVX2, "-mavxvnni")
_AVX512 = (*_AVX2, "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni")

# The files that depend on the number of lanes in a vector.
_WITH_STRIPS = ("embedding", "kernels", "product", "strips", "weights")
_WITH_WIDE_VECTORS = ("attention", "deferred", "delta_net", "encoder_attention", "encoder_rows")

# For each library, the flags of the files that don't use the default `_AVX2`. Each instruction set
# has its own library because, within one, the linker could give AVX2 code the AVX-512 copy of an
# inline function.
LIBRARIES: dict[str, dict[str, tuple[str, ...]]] = {
    "libkernels.so": {"processor": ()},
    "libkernels-avxvnni.so": {"processor": ("-DLIBRARY_USES_AVX_VNNI",), "kernels": _AVX_VNNI},
    "libkernels-avx512.so": {
        "processor": ("-DLIBRARY_USES_AVX512",),
        **dict.fromkeys(_WITH_STRIPS + _WITH_WIDE_VECTORS, _AVX512),
    },
}
_OPTIONAL = "libkernels-avxvnni.so"  # it needs GCC 11 or Clang 12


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


def compile_libraries(folder: Path, extra_flags: Sequence[str] = ()) -> list[str]:
    """Gives the names of the libraries that it has written."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise NotBuilt(f"they are for x86-64, and this is {platform.machine()}")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compile_one(source: Path, flags: tuple[str, ...]) -> Path:
            output = Path(scratch, f"{source.stem}{''.join(flags)}.o")
            common = (*_FLAGS, *_VECTORIZE, *_HIDDEN)
            _run_compiler(*common, *flags, *extra_flags, "-c", source, "-o", output)
            return output

        start_once, sources = functools.cache(pool.submit), sorted(SOURCES.glob("*.cpp"))
        compiling = {
            name: [start_once(compile_one, path, flags.get(path.stem, _AVX2)) for path in sources]
            for name, flags in LIBRARIES.items()
        }
        if any(future.exception() for future in compiling.get(_OPTIONAL, ())):
            del compiling[_OPTIONAL]
        for name, futures in compiling.items():
            objects = (future.result() for future in futures)
            _run_compiler(
                "-shared", "-pthread", *extra_flags, *objects, "-ldl", "-o", folder / name
            )
    return list(compiling)


class KernelsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Build beside the sources for an editable install, or in a temporary folder."""
        self._scratch = tempfile.TemporaryDirectory()
        folder = SOURCES if version == "editable" else Path(self._scratch.name)
        for name in (*LIBRARIES, FAILURE):
            (folder / name).unlink(missing_ok=True)
        try:
            results = compile_libraries(folder)
            # The libraries are loaded with ctypes, so the wheel works with any Python version.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{system}")
        except NotBuilt as reason:
            self.app.display_warning(f"draftdeck's kernels were not built: {reason}")
            results = [FAILURE]
            (folder / FAILURE).write_text(str(reason), encoding="utf-8")
        if version != "editable":
            for name in results:
                build_data["force_include"][str(folder / name)] = f"tui/native/kernels/{name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
