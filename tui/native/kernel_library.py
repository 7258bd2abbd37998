"""Loading draftdeck's own CPU kernels, which are built from `kernels/`, and switching them on."""

import contextlib
import ctypes
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from tui.base import text
from tui.base.errors import DeckError

_FOLDER = Path(__file__).with_name("kernels")
# Keyed by instruction set, the fastest first. All give bit-identical results.
PATHS = {
    "AVX-512": _FOLDER / "libkernels-avx512.so",
    "AVX-VNNI": _FOLDER / "libkernels-avxvnni.so",
    "AVX2": _FOLDER / "libkernels.so",
}
# Names the fastest instruction set that may be used, to compare it with the others.
_LIMIT = "DRAFTDECK_MAX_ISA"
FAILURE = _FOLDER / "not-built.txt"

_library: ctypes.CDLL | None = None
_problem = "they have not been loaded"
_instructions = _build_id = ""


def install(llama: ctypes.CDLL) -> None:
    """Attach the kernels to ggml, before any model loads. They run only inside `enabled`."""
    global _library, _problem, _instructions, _build_id
    try:
        _library, _instructions = _attach(llama)
        _build_id = hashlib.sha256(PATHS[_instructions].read_bytes()).hexdigest()[:16]
    except DeckError as error:
        _problem = str(error)


def _attach(llama: ctypes.CDLL) -> tuple[ctypes.CDLL, str]:
    if FAILURE.exists():
        reason = text.decode(FAILURE.read_bytes()).partition("\n")[0]
        raise DeckError(f"they were not built: {reason}")
    names = list(PATHS)
    limit = os.environ.get(_LIMIT) or names[0]
    if limit not in names:
        raise DeckError(f"{_LIMIT} is {limit!r}, which is not one of {', '.join(names)}")
    for name in names[names.index(limit) :]:
        if name == "AVX-VNNI" and not PATHS[name].exists():  # the compiler was too old for it
            continue
        library = _open(PATHS[name])
        if not library.draftdeck_processor_fits():
            continue
        if mismatch := library.draftdeck_install(ctypes.c_void_p(llama._handle)):
            raise DeckError(f"this build of llama.cpp doesn't match them ({mismatch.decode()})")
        return library, name
    raise DeckError("this processor lacks AVX2")


def _open(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
        library.draftdeck_processor_fits.restype = ctypes.c_bool
        library.draftdeck_covers.restype = ctypes.c_bool
        library.draftdeck_multiply_in_registers.restype = ctypes.c_int64
        library.draftdeck_install.restype = ctypes.c_char_p
        library.draftdeck_uncovered.restype = ctypes.c_char_p
    except (OSError, AttributeError) as error:
        raise DeckError(f"their library can't be loaded ({error})") from None
    return library


def problem() -> str | None:
    """Why the kernels aren't attached, as a clause."""
    return None if _library else _problem


def instructions() -> str:
    """The key in `PATHS` of the library that is attached."""
    return _instructions


def build_id() -> str:
    return _build_id


def covers(ggml_type: int) -> bool:
    return bool(_library and _library.draftdeck_covers(ggml_type))


def multiply_in_registers(rounds: int) -> int:
    """Do 8-bit multiply-adds at this core's peak rate, and give how many that were."""
    return int(_library.draftdeck_multiply_in_registers(ctypes.c_int64(rounds))) if _library else 0


@contextlib.contextmanager
def enabled(own: bool, shared_memory: int | None = None) -> Iterator[None]:
    """If `own`, this thread's loads and forward passes use draftdeck's kernels in the block.

    `shared_memory` is llama.cpp's handle of the KV cache, if several sequences share that.
    """
    if not (own and _library):
        yield
        return
    _library.draftdeck_enable(True)
    if shared_memory:
        _library.draftdeck_follow_positions(ctypes.c_void_p(shared_memory))
    try:
        yield
    finally:
        _library.draftdeck_enable(False)


def adopt_plain_buffers() -> None:
    """Within `enabled`: also take the weights of a loader that offers no choice of buffer."""
    if _library:
        _library.draftdeck_adopt_plain_buffers()


def defer_snapshots() -> None:
    """Within `enabled`: a context is being made that no other device will work on."""
    if _library:
        _library.draftdeck_defer_snapshots()


def uncovered() -> str | None:
    """Within `enabled`: the first operation seen that may not be batch-invariant, if any."""
    name: bytes | None = _library.draftdeck_uncovered() if _library else None
    return name.decode() if name else None


def enable_everywhere() -> None:
    """Enable the kernels on all threads, for an RPC worker. This can't be undone."""
    if _library:
        _library.draftdeck_enable_everywhere()
