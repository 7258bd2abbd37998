"""The devices that ggml can compute on, local and remote."""

import socket
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass

from tui.base.errors import DeckError
from tui.native.runtime import VERSION, capture_log, ggml

_CPU, _GPU, _INTEGRATED_GPU = 0, 1, 2
_CONNECT_SECONDS = 5

NO_RPC = "This build of llama.cpp has no RPC backend. `draftdeck doctor` says how to get it."


class _Properties(Structure):
    """ggml_backend_dev_props"""

    _fields_ = [
        *((name, c_char_p) for name in ("name", "description")),
        *((name, c_size_t) for name in ("free", "total")),
        ("type", c_int),
        ("device_id", c_char_p),
        ("capabilities", c_bool * 16),
    ]


@dataclass(frozen=True)
class NativeDevice:
    handle: int
    name: str
    description: str
    backend: str
    kind: str  # cpu, gpu, unified (a GPU that shares the machine's RAM) or remote

    def memory(self) -> tuple[int, int]:
        """Free and total bytes. For a remote device this makes a network request."""
        free, total = c_size_t(), c_size_t()
        read = ggml("ggml_backend_dev_memory", None, c_void_p, *[POINTER(c_size_t)] * 2)
        read(self.handle, byref(free), byref(total))
        return free.value, total.value

    def bus(self) -> str:
        """The device's PCI address, if its backend knows it."""
        properties = _Properties()
        read = ggml("ggml_backend_dev_get_props", None, c_void_p, POINTER(_Properties))
        read(self.handle, byref(properties))
        address: bytes = properties.device_id or b""
        return address.decode(errors="replace")


def _string(function: str, handle: int) -> str:
    value: bytes | None = ggml(function, c_char_p, c_void_p)(handle)
    return (value or b"").decode(errors="replace")


def _describe(handle: int) -> NativeDevice | None:
    registry = ggml("ggml_backend_dev_backend_reg", c_void_p, c_void_p)(handle)
    backend = _string("ggml_backend_reg_name", registry)
    kinds = {_CPU: "cpu", _GPU: "gpu", _INTEGRATED_GPU: "unified"}
    kind = kinds.get(ggml("ggml_backend_dev_type", c_int, c_void_p)(handle))
    if kind is None:
        return None
    if backend.startswith("RPC"):
        backend, kind = "RPC", "remote"
    elif backend in ("Metal", "MTL"):
        kind = "unified"
    name = _string("ggml_backend_dev_name", handle)
    return NativeDevice(
        handle, name, _string("ggml_backend_dev_description", handle), backend, kind
    )


def local() -> list[NativeDevice]:
    count = ggml("ggml_backend_dev_count", c_size_t)()
    handles = (ggml("ggml_backend_dev_get", c_void_p, c_size_t)(index) for index in range(count))
    return [device for handle in handles if (device := _describe(handle))]


def backends() -> list[str]:
    """The backends compiled into this build, whether or not they found a device."""
    get = ggml("ggml_backend_reg_get", c_void_p, c_size_t)
    count = ggml("ggml_backend_reg_count", c_size_t)()
    return [_string("ggml_backend_reg_name", get(index)) for index in range(count)]


def has_rpc() -> bool:
    return ggml("ggml_backend_rpc_add_server", c_void_p, c_char_p) is not None


def remote(endpoint: str, connected: bool) -> list[NativeDevice]:
    """The devices of the RPC worker at HOST:PORT.

    `connected` says that this process already has a model loaded on the worker.
    """
    if not has_rpc():
        raise DeckError(NO_RPC)
    if not connected:
        _check_worker(endpoint)
    with capture_log() as log:
        registry = ggml("ggml_backend_rpc_add_server", c_void_p, c_char_p)(endpoint.encode())
    if not registry:
        raise DeckError(
            f"The worker at {endpoint} is of another version, or is not a worker ({log.reason}). "
            f"Run draftdeck with llama-cpp-python {VERSION} on both machines."
        )
    count = ggml("ggml_backend_reg_dev_count", c_size_t, c_void_p)(registry)
    get = ggml("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)
    return [device for index in range(count) if (device := _describe(get(registry, index)))]


def _check_worker(endpoint: str) -> None:
    """Check that a worker is listening and idle, since llama.cpp would otherwise wait forever.

    A worker serves one client at a time, and closes the connection as soon as a client closes its
    side without sending. So a timeout means that the worker is busy, or that this is another
    service.
    """
    host, _, port = endpoint.rpartition(":")
    try:
        with socket.create_connection((host, int(port)), _CONNECT_SECONDS) as connection:
            connection.shutdown(socket.SHUT_WR)
            greeting = connection.recv(1)
    except TimeoutError:
        raise DeckError(
            f"The worker at {endpoint} doesn't answer. It may be busy with another client."
        ) from None
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise DeckError(
            f"No worker at {endpoint}: {reason.lower()}. Start one there with `draftdeck worker`."
        ) from None
    if greeting:
        raise DeckError(f"The service at {endpoint} is not a worker. Check the port.")


def serve(endpoint: str, devices: list[NativeDevice], threads: int) -> None:
    """Run an RPC server for these devices. Returns only if the address can't be used."""
    arguments = (c_char_p, c_char_p, c_size_t, c_size_t, POINTER(c_void_p))
    start_server = ggml("ggml_backend_rpc_start_server", None, *arguments)
    handles = (c_void_p * len(devices))(*(device.handle for device in devices))
    start_server(endpoint.encode(), None, threads, len(devices), handles)
