"""Loading the shared libraries once, and collecting what they log."""

import ctypes
import functools
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tui.base.errors import DeckError
from tui.native import kernel_library

try:
    import llama_cpp
except (ImportError, OSError, RuntimeError) as _error:
    raise DeckError(
        f"llama-cpp-python can't be loaded ({_error}). Reinstall it for this machine."
    ) from _error

# The bindings' pointer types are too loose for strict type checking to help.
api: Any = llama_cpp.llama_cpp
VERSION: str = llama_cpp.__version__

_log = logging.getLogger("draftdeck.llama")
_log.addHandler(logging.NullHandler())
_DEBUG, _ERROR = 1, 4


class CapturedLog:
    """What llama.cpp logged during one call."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.errors: list[str] = []

    @property
    def reason(self) -> str:
        """The most informative error line, without its function name prefixes."""
        lines = [line for line in self.errors if "error loading model" in line] or self.errors
        if not lines:
            return "it gave no reason"
        return re.sub(r"^(\w+_\w+: |error loading model: )+", "", lines[0]).rstrip(".")[:300]

    @property
    def out_of_memory(self) -> bool:
        phrases = ["failed to allocate", "unable to allocate", "out of memory", "bad_alloc"]
        phrases += ["cannot allocate", "insufficient memory"]
        return any(phrase in line.lower() for line in self.errors for phrase in phrases)


_capture = threading.local()


@contextmanager
def capture_log() -> Iterator[CapturedLog]:
    """Capture what llama.cpp logs on this thread. Initializes the library if need be."""
    start()
    _capture.log = CapturedLog()
    try:
        yield _capture.log
    finally:
        _capture.log = None


def _on_log(level: int, message: bytes | None, _data: object) -> None:
    line = (message or b"").decode(errors="replace").strip()
    if len(line) < 2:
        return
    if level != _DEBUG:
        _log.log(logging.ERROR if level == _ERROR else logging.INFO, "%s", line)
    if log := getattr(_capture, "log", None):
        (log.errors if level == _ERROR else log.lines).append(line)


_log_callback = api.llama_log_callback(_on_log)


_start_lock = threading.Lock()


def start() -> None:
    with _start_lock:  # `functools.cache` alone would let two threads initialize at once
        _start_once()


@functools.cache
def _start_once() -> None:
    api.llama_log_set(_log_callback, None)
    api.llama_backend_init()
    kernel_library.install(api._lib)


@functools.cache
def mtmd() -> Any:
    """The bindings of libmtmd, llama.cpp's library for images."""
    start()
    try:
        from llama_cpp import mtmd_cpp
    except (AttributeError, OSError, RuntimeError):
        raise DeckError(
            "This build of llama.cpp has no libmtmd, which images need. In a checkout, "
            "`make clean run` builds it. Elsewhere, reinstall llama-cpp-python."
        ) from None
    bindings: Any = mtmd_cpp
    bindings.mtmd_helper_log_set(_log_callback, None)
    return bindings


def library_path() -> Path:
    return Path(api._lib._name)


@functools.cache
def ggml(name: str, result: Any, *arguments: Any) -> Any:
    """Bind a ggml function that llama-cpp-python doesn't expose. None if this build lacks it."""
    start()
    folder = library_path().parent
    for path in (library_path(), *sorted(folder.glob(f"*ggml*{library_path().suffix}"))):
        try:
            return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.CDLL(str(path))))
        except (AttributeError, OSError):
            continue
    return None


def features() -> list[str]:
    """The vector instructions and other options that this build was compiled with."""
    start()
    parts = api.llama_print_system_info().decode(errors="replace").split("|")
    return [part.split(":")[-1].split("=")[0].strip() for part in parts if "= 1" in part]


def build_id() -> str:
    """Changes whenever a library is rebuilt, since speed and rounding may change with it."""
    status = library_path().stat()
    llama = f"{VERSION} {status.st_size} {status.st_mtime_ns} {' '.join(features())}"
    return f"{llama} {kernel_library.build_id()}"
