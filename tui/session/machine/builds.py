"""Whether this build of llama.cpp can use this machine, and the command for one that can."""

import platform
import shlex
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tui.monitor import amd, intel
from tui.monitor.watcher import vendor_gpus

_FLAGS = {
    "CUDA": "GGML_CUDA",
    "ROCm": "GGML_HIP",
    "Metal": "GGML_METAL",
    "MTL": "GGML_METAL",
    "Vulkan": "GGML_VULKAN",
    "SYCL": "GGML_SYCL",
    "OpenCL": "GGML_OPENCL",
    "MUSA": "GGML_MUSA",
    "CANN": "GGML_CANN",
    "BLAS": "GGML_BLAS",
    "RPC": "GGML_RPC",
}
# Any of a vendor's backends can drive its GPUs. The first is the one to advise.
_BACKENDS = {
    "nvidia": ("CUDA", "Vulkan"),
    "amd": ("ROCm", "Vulkan"),
    "apple": ("Metal", "MTL"),
    "intel": ("Vulkan", "SYCL"),
}


@dataclass(frozen=True)
class Build:
    version: str
    built_in: Collection[str]  # backends
    working: Collection[str]  # the backends that found a device


def gpu_vendors(root: Path = Path("/")) -> set[str]:
    """The vendors of the GPUs. Integrated graphics don't count if there is a discrete card."""
    cards = {gpu.vendor for gpu in vendor_gpus() if gpu.vendor != "amd"}
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        cards.add("apple")
    if intel.has_card(root):
        cards.add("intel")
    radeons = amd.devices(root)
    if radeons and not (cards and all(map(amd.is_built_in, radeons))):
        cards.add("amd")
    return cards


def reinstall_command(backends: Collection[str], version: str) -> str:
    flags = dict.fromkeys(_FLAGS[name] for name in (*backends, "RPC") if name in _FLAGS)
    python = shlex.quote(sys.executable)
    has_pip = (Path(sys.executable).parent / "pip").exists() or not shutil.which("uv")
    installer = (
        f"{python} -m pip install --force-reinstall --no-cache-dir"
        if has_pip
        else f"uv pip install --python {python} --reinstall --no-cache"
    )
    return (
        f'CMAKE_ARGS="{" ".join(f"-D{flag}=on" for flag in flags)}" {installer} --no-deps '
        f"--no-binary llama-cpp-python llama-cpp-python=={version}"
    )


def _advised(vendor: str) -> str:
    return "Vulkan" if vendor == "amd" and not shutil.which("hipcc") else _BACKENDS[vendor][0]


def unused_gpus(vendors: Collection[str], build: Build) -> list[str]:
    """Advice for each GPU that the build can't use. The advice keeps the existing backends."""
    unused = [v for v in sorted(vendors) if not set(_BACKENDS[v]) & set(build.working)]
    problems, missing = [], []
    for vendor in unused:
        if idle := [name for name in _BACKENDS[vendor] if name in build.built_in]:
            problems.append(
                f"This build has {idle[0]}, which doesn't find the {vendor.upper()} GPU. "
                "Update its driver, and check variables such as CUDA_VISIBLE_DEVICES."
            )
        else:
            missing.append(vendor)
    if missing:
        added = list(dict.fromkeys(map(_advised, missing)))
        problems.append(
            f"This build can't use the {' or '.join(map(str.upper, missing))} GPU. With the "
            f"{' and '.join(added)} toolkit installed, run: "
            + reinstall_command([*build.built_in, *added], build.version)
        )
    return problems


def lacks(build: Build, instructions: Sequence[str], has_avx2: bool) -> list[str]:
    """The optional features that this build lacks, as a prebuilt wheel may. None is an error."""
    found = [] if "RPC" in build.built_in else ["RPC, so it can't use workers or be one"]
    if has_avx2 and "AVX2" not in instructions:
        found.append("AVX2, so layers and experts in RAM beside a GPU run slower")
    return found


def this_build() -> Build:
    from tui.native import devices, runtime

    return Build(runtime.VERSION, devices.backends(), {d.backend for d in devices.local()})


def build_problems() -> list[str]:
    return unused_gpus(gpu_vendors(), this_build())
