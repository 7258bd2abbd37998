"""Installing the prebuilt wheels that llama-cpp-python publishes on its own index."""

import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from installer import pip
from installer.pip import PACKAGE, Failure

# The compute capabilities that each CUDA wheel covers, newest first.
_CUDA = {
    **dict.fromkeys(((13, 2), (13, 0)), (7.5, 99)),
    **dict.fromkeys(((12, minor) for minor in range(5, 0, -1)), (6.0, 99)),
    (11, 8): (6.0, 8.9),
}
_CUDA_KIND = re.compile(r"cu(\d\d)(\d)")


@dataclass(frozen=True)
class Card:
    cuda: tuple[int, int]  # the newest CUDA version that the driver supports
    capabilities: tuple[float, ...]  # of each GPU; empty if the driver is too old to say


def _nvidia_smi(*arguments: str) -> str:
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout


def nvidia_card() -> Card | None:
    if "GPU" not in _nvidia_smi("-L"):
        return None
    cuda = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    listed = _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader")
    capabilities = tuple(map(float, re.findall(r"(?m)^\d+\.\d+$", listed)))
    return Card((int(cuda[1]), int(cuda[2])) if cuda else (0, 0), capabilities)


def cuda_kinds(card: Card) -> list[str]:
    kinds = [
        f"cu{major}{minor}"
        for (major, minor), (lowest, highest) in _CUDA.items()
        if (major, minor) <= card.cuda and all(lowest <= c <= highest for c in card.capabilities)
    ]
    if not kinds:
        raise Failure(
            "The prebuilt wheels need a driver for CUDA 11.8, and a GPU of 2016 or later."
        )
    return kinds


def kinds_for(card: Card | None) -> list[str]:
    """The wheels that suit this machine, best first."""
    if card:
        return cuda_kinds(card)
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return ["metal"]
    return ["rocm72"] if Path("/opt/rocm").is_dir() and Path("/dev/kfd").exists() else ["cpu"]


def upstream_index(requirement: str) -> str:
    """The URL of the wheel index, read from the pinned release's package description."""
    report = pip.install(
        *("--dry-run", "--no-deps", "--ignore-installed", "--quiet", "--report", "-", requirement)
    )
    description = json.loads(report)["install"][0]["metadata"].get("description", "")
    if not (found := re.search(r"--extra-index-url (https://\S+)/cpu\b", description)):
        raise Failure(f"{PACKAGE} names no index of wheels. Give one as PREBUILT_INDEX.")
    return found[1]


def install(requirement: str, kinds: list[str]) -> None:
    """Install the first of `kinds` that the index has. pip is never allowed to compile."""
    print(f"Fetching a prebuilt llama.cpp ({kinds[0]}).", flush=True)
    index = (os.environ.get("PREBUILT_INDEX") or upstream_index(requirement)).rstrip("/")
    for kind in kinds:
        page = ("--no-index", "--find-links", f"{index}/{kind}/{PACKAGE}/", "--retries", "1")
        try:
            pip.install(*pip.REPLACE, "--only-binary", ":all:", *page, requirement)
        except Failure:
            continue
        pip.STAMP.unlink(missing_ok=True)
        if cuda := _CUDA_KIND.fullmatch(kind):
            _add_cuda_libraries(int(cuda[1]), int(cuda[2]))
        _require_loadable(kind)
        pip.STAMP.write_text(f"1 {kind}", "utf-8")
        print(f"The {kind} wheel is installed. {_limitations(kind)}")
        return
    raise Failure(
        f"{index} can't be reached, or has no {' or '.join(kinds)} wheel of {requirement} "
        "for this system."
    )


def _libraries() -> Path:
    return Path(sysconfig.get_path("platlib"), "llama_cpp/lib")


def _add_cuda_libraries(major: int, minor: int) -> None:
    """Install the CUDA runtime and cuBLAS, which the wheel omits.

    They are symlinked into the wheel's library folder, where it looks for them.
    """
    print("Fetching NVIDIA's CUDA runtime and cuBLAS, which take up to 1 GB.", flush=True)
    suffix = f"-cu{major}" if major < 13 else ""
    versions = f">={major}.{minor},<{major + 1}"
    names = (f"nvidia-{name}{suffix}{versions}" for name in ("cuda-runtime", "cublas"))
    pip.install("--only-binary", ":all:", *names)
    for library in _libraries().parents[1].glob(f"nvidia/*/lib/libcu*.so.{major}*"):
        link = _libraries() / library.name
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(library, link.parent))


def _require_loadable(kind: str) -> None:
    library = _libraries() / ("libllama.dylib" if sys.platform == "darwin" else "libllama.so")
    loading = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library]
    done = subprocess.run([*map(str, loading)], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(f"The {kind} wheel can't be loaded here. {pip.last_line(done.stderr)}")


def _limitations(kind: str) -> str:
    message = "It lacks RPC, so it can't use workers or be one"
    if kind.startswith(("cu", "rocm")):
        message += ", and AVX2, so layers and experts that stay in RAM run slower"
    return f"{message}. `make run PREBUILT=0` compiles a full build."
