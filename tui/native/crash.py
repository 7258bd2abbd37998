"""Running a final callback when native code is about to crash the process."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable

from tui.native.runtime import ggml

_FATAL = {
    signal.SIGABRT: "llama.cpp aborted",
    signal.SIGSEGV: "llama.cpp made a bad memory access",
    signal.SIGBUS: "a model file changed or vanished while it was in use",
    signal.SIGILL: "this build of llama.cpp uses instructions that the processor lacks",
    signal.SIGFPE: "llama.cpp divided by zero",
}
_GRACE_SECONDS = 4
_AbortCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_SignalHandler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_callbacks: list[object] = []


def on_fatal(on_crash: Callable[[str], None]) -> None:
    """On a crash, call `on_crash(reason)` on the failing thread, then exit with status 1."""
    first = threading.Lock()

    def fail(reason: str) -> None:
        first.acquire()  # never released: other failing threads wait here for the exit
        signal.alarm(_GRACE_SECONDS)  # in case the crashed code holds a lock that `on_crash` needs
        try:
            on_crash(reason)
        finally:
            os._exit(1)

    aborted = _AbortCallback(lambda text: fail(text.decode(errors="replace").split("/")[-1]))
    # A C handler is needed: Python's own run later, on the main thread, too late for a fault.
    signalled = _SignalHandler(lambda number: fail(_FATAL[number]))
    _callbacks.extend((aborted, signalled))
    ggml("ggml_set_abort_callback", ctypes.c_void_p, _AbortCallback)(aborted)
    for number in _FATAL:
        ctypes.CDLL(None).signal(int(number), signalled)
