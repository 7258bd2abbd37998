"""What `draftdeck doctor` reports: whether this build and this machine suit each other."""

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tui import __version__, files
from tui.errors import DeckError
from tui.library.stores import hub_cache
from tui.monitor.cpu import default_threads
from tui.monitor.memory import read_memory
from tui.monitor.watcher import vendor_gpus
from tui.runner.kernels import STOCK, KernelChoice
from tui.session.home import Home
from tui.settings import Load


@dataclass(frozen=True)
class _Toolkit:
    name: str
    flag: str
    backends: tuple[str, ...]  # any of these can drive the GPU


_TOOLKITS = {
    "nvidia": _Toolkit("CUDA", "GGML_CUDA", ("CUDA", "Vulkan")),
    "amd": _Toolkit("ROCm", "GGML_HIP", ("ROCm", "Vulkan")),
    "apple": _Toolkit("Metal", "GGML_METAL", ("Metal", "MTL")),
    "intel": _Toolkit("Vulkan", "GGML_VULKAN", ("Vulkan", "SYCL")),
}
_VULKAN = _TOOLKITS["intel"]


def gpu_vendors(root: Path = Path("/")) -> set[str]:
    vendors = {gpu.vendor for gpu in vendor_gpus()}
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        vendors.add("apple")
    if any(root.glob("sys/class/drm/card*/lmem_total_bytes")):  # a card with memory of its own
        vendors.add("intel")
    return vendors


def reinstall_command(flag: str, version: str) -> str:
    python = shlex.quote(sys.executable)
    has_pip = (Path(sys.executable).parent / "pip").exists() or not shutil.which("uv")
    installer = (
        f"{python} -m pip install --force-reinstall --no-cache-dir"
        if has_pip
        else f"uv pip install --python {python} --reinstall --no-cache"
    )
    return (
        f'CMAKE_ARGS="-D{flag}=on -DGGML_RPC=on" {installer} --no-deps '
        f"--no-binary llama-cpp-python llama-cpp-python=={version}"
    )


def unused_gpus(vendors: Collection[str], backends: Collection[str], version: str) -> list[str]:
    """A sentence, ending in a command, for each kind of GPU that the build can't use."""
    problems = []
    for vendor in sorted(vendors):
        toolkit = _TOOLKITS[vendor]
        if not set(toolkit.backends) & set(backends):
            if vendor == "amd" and not shutil.which("hipcc"):
                toolkit = _VULKAN
            problems.append(
                f"This build can't use the {vendor.upper()} GPU. With the {toolkit.name} toolkit "
                f"installed, run: {reinstall_command(toolkit.flag, version)}"
            )
    return problems


def build_problems() -> list[str]:
    from tui.native import devices, runtime

    backends = {device.backend for device in devices.local()}
    return unused_gpus(gpu_vendors(), backends, runtime.VERSION)


def _kernels(home: Home, setting: str) -> tuple[str, str, list[str]]:
    """The kernels that models on the CPU get, why, and any problem that the user can mend."""
    from tui.native import kernel_trials

    chosen = KernelChoice(home.paths.kernel_speeds).for_any_model(setting)
    if setting == STOCK:
        return chosen, "as the config asks", []
    if not (problem := kernel_trials.problem()):
        return chosen, "llama.cpp's are faster here" if chosen == STOCK else "AVX2", []
    if platform.machine() != "x86_64" or "lacks AVX2" in problem:
        return chosen, f"draftdeck's own can't be used: {problem}", []
    remedy = "Install a C++ compiler, such as g++, and then install draftdeck again."
    if "not built" not in problem:
        remedy = "Install draftdeck again, with the llama-cpp-python that it pins."
    advice = f"draftdeck's faster CPU kernels can't be used: {problem}. {remedy}"
    return chosen, "draftdeck's own can't be used", [advice]


def _writable(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if files.exists(path))
    return existing.is_dir() and os.access(existing, os.W_OK)


def _terminal() -> dict[str, Any]:
    term, size = os.environ.get("TERM", ""), shutil.get_terminal_size()
    colours = "256" if "256" in term else "16"
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        colours = "true colour"
    return {
        "term": term,
        "size": f"{size.columns}x{size.lines}",
        "colours": "none" if os.environ.get("NO_COLOR") else colours,
        "encoding": sys.stdout.encoding,
        "ssh": "SSH_CONNECTION" in os.environ,
        "tmux": "TMUX" in os.environ,
    }


def _hub() -> tuple[str, bool]:
    from tui.hub import client
    from tui.hub.starters import starters

    try:
        client.repository(starters()[0].draft.sources[-1].partition(":")[0], timeout=10)
    except DeckError as error:
        return str(error), False
    return "reachable", True


def report(home: Home) -> dict[str, Any]:
    problems: list[str] = []
    try:
        load = home.config.load
    except DeckError as error:
        load = Load()
        problems.append(str(error))
    build: dict[str, Any] = {"devices": [], "backends": [], "instructions": []}
    build |= {"kernels": STOCK, "kernels_reason": "llama.cpp can't be loaded"}
    try:
        from tui.native import devices, runtime

        found = devices.local()
        kernels, reason, kernel_problems = _kernels(home, load.kernels)
        build = {
            "kernels": kernels,
            "kernels_reason": reason,
            "llama_cpp_python": runtime.VERSION,
            "backends": sorted(
                {d.backend for d in found} | ({"RPC"} if devices.has_rpc() else set())
            ),
            "instructions": runtime.features(),
            "devices": [
                {"name": d.name, "description": d.description, "kind": d.kind}
                | dict(zip(("free_bytes", "total_bytes"), d.memory(), strict=True))
                for d in found
            ],
        }
        problems += build_problems() + kernel_problems
    except DeckError as error:
        problems.append(str(error))
    ram = read_memory()
    for device in build["devices"]:
        if device["kind"] == "cpu":  # ggml calls all of the RAM free
            device.update(free_bytes=ram.free, total_bytes=ram.total)
    problems += (listed.problem for listed in home.profiles.listing() if listed.problem)
    paths = home.paths
    folders = {"settings": paths.settings, "data": paths.data, "cache": paths.cache}
    folders["downloads"] = hub_cache().absolute()
    problems += (
        f"{f} is not writable." for f in dict.fromkeys(folders.values()) if not _writable(f)
    )
    access, reachable = _hub()
    if not reachable and not os.environ.get("HF_HUB_OFFLINE"):
        problems.append(access)
    return {
        "version": __version__,
        **build,
        "threads": load.threads or default_threads(),
        "folders": {name: str(folder) for name, folder in folders.items()},
        "log": str(paths.log),
        "terminal": _terminal(),
        "hub": access,
        "problems": problems,
    }
