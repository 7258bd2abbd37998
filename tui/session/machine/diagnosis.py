"""What `draftdeck doctor` reports: whether this build and this machine suit each other."""

import os
import platform
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tui import __version__
from tui.base import files
from tui.base.errors import DeckError
from tui.config.settings import LoadSettings
from tui.engine.kernels import OWN, STOCK, USUAL_EXPERT_SHARE, KernelChoice
from tui.library.stores import hub_cache
from tui.monitor.cpu import default_threads, has_avx2
from tui.monitor.memory import read_memory
from tui.session.machine import builds, logout
from tui.session.setup.home import Home

if TYPE_CHECKING:
    from tui.native.devices import NativeDevice


def _kernels(home: Home, setting: str) -> tuple[str, str, list[str]]:
    """The kernels used for CPU models, the reason, and any problem that the user can fix."""
    from tui.native import kernel_checks, kernel_library

    chosen = KernelChoice(home.paths.kernel_speeds).default_for_machine(setting)
    if setting == STOCK:
        return chosen, "as the config asks", []
    if not (problem := kernel_checks.problem()):
        reason = "llama.cpp's are faster here" if chosen == STOCK else kernel_library.instructions()
        return chosen, reason, []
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


_PUBLIC_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _hub() -> tuple[str, bool]:
    from tui.hub import client

    try:
        client.repository(_PUBLIC_REPOSITORY, timeout=10)
    except DeckError as error:
        return str(error), False
    return "reachable", True


def load_settings(home: Home) -> LoadSettings:
    """The defaults, if the config can't be read. `report` says why."""
    try:
        return home.config.load
    except DeckError:
        return LoadSettings()


def _kernels_beside(gpu: "NativeDevice", home: Home, load: LoadSettings) -> str:
    """For the experts of a usual mixture, in RAM. The first time, both ways are timed."""
    if load.kernels == OWN:
        return OWN
    choice, threads = KernelChoice(home.paths.kernel_speeds), load.threads or default_threads()
    return OWN if choice.suits_beside(gpu, "Q4_K", USUAL_EXPERT_SHARE, threads) else STOCK


def report(home: Home, asks_hub: bool = True) -> dict[str, Any]:
    problems: list[str] = []
    try:
        load = home.config.load
    except DeckError as error:
        load = LoadSettings()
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
        if gpu := next((device for device in found if device.kind in ("gpu", "unified")), None):
            build["kernels_beside_gpu"] = (
                _kernels_beside(gpu, home, load) if kernels == OWN else STOCK
            )
        installed = builds.this_build()
        if lacking := builds.lacks(installed, runtime.features(), has_avx2()):
            command = builds.reinstall_command(installed.built_in, installed.version)
            build |= {"lacks": lacking, "compile": command}
        problems += builds.build_problems() + kernel_problems
    except DeckError as error:
        problems.append(str(error))
    ram = read_memory()
    for device in build["devices"]:
        if device["kind"] == "cpu":  # ggml reports all of the RAM as free
            device.update(free_bytes=ram.free, total_bytes=ram.total)
    problems += (listed.problem for listed in home.profiles.listing() if listed.problem)
    paths = home.paths
    folders = {"settings": paths.settings, "data": paths.data, "cache": paths.cache}
    folders["downloads"] = hub_cache().absolute()
    problems += (
        f"{f} is not writable." for f in dict.fromkeys(folders.values()) if not _writable(f)
    )
    access, reachable = _hub() if asks_hub else ("not asked", True)
    if not reachable and not os.environ.get("HF_HUB_OFFLINE"):
        problems.append(access)
    return {
        "version": __version__,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        **build,
        "threads": load.threads or default_threads(),
        "folders": {name: str(folder) for name, folder in folders.items()},
        "log": str(paths.log),
        "terminal": _terminal(),
        "logout_ends_processes": logout.ends_processes(),
        "hub": access,
        "problems": problems,
    }
