"""draftdeck worker"""

import signal
import sys

import click

from tui.base.errors import DeckError, UsageError, os_reason
from tui.cli import options


def listening_address(host: str, insecure: bool) -> str:
    import ipaddress
    import socket

    try:
        address = socket.gethostbyname(host)
    except (OSError, UnicodeError):
        raise UsageError(f"{host} is not an IPv4 address or a known host name.") from None
    if not ipaddress.ip_address(address).is_loopback and not insecure:
        raise UsageError(
            f"Anyone who can reach {address} could run code on this machine, since the protocol "
            "has no authentication. Use an SSH tunnel, or pass --insecure."
        )
    return address


@click.command("worker")
@click.option("-H", "--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("-p", "--port", type=click.IntRange(1, 65535), default=50052, show_default=True)
@click.option("-t", "--threads", type=click.IntRange(1, 512), metavar="N", help="CPU threads.")
@click.option("-dev", "--device", "names", metavar="A,B", help="Default: every GPU, else the CPU.")
@click.option("--insecure", is_flag=True, help="Allow an address other than loopback.")
@click.option(
    "--kernels",
    type=click.Choice(["auto", "own", "stock"]),
    default="auto",
    show_default=True,
    help="CPU kernels: draftdeck's own, or llama.cpp's.",
)
def command(
    host: str, port: int, threads: int | None, names: str | None, insecure: bool, kernels: str
) -> None:
    """Serve this machine's devices to another draftdeck (see --rpc)."""
    address = listening_address(host, insecure)
    home = options.open_home()

    import socket

    from tui.engine.hardware import as_device
    from tui.engine.kernels import OWN, KernelChoice
    from tui.library.devices import choose_devices
    from tui.monitor.cpu import default_threads
    from tui.native import devices, kernel_library

    if not devices.has_rpc():
        raise DeckError(devices.NO_RPC)
    known = {device.name.lower(): device for device in devices.local()}
    gpus = choose_devices([as_device(d) for d in known.values() if d.kind != "cpu"], ())
    chosen = [known[gpu.name.lower()] for gpu in gpus] or [*known.values()]
    if names:
        wanted = dict.fromkeys(name.strip().lower() for name in names.split(","))
        if not wanted.keys() <= known.keys():
            raise UsageError(f"--device takes any of: {', '.join(d.name for d in known.values())}.")
        chosen = [known[name] for name in wanted]
    try:
        socket.create_server((address, port)).close()
    except OSError as error:
        raise DeckError(f"Can't listen on {address}:{port}: {os_reason(error)}.") from error
    served = ", ".join(device.name for device in chosen)
    if all(device.kind == "cpu" for device in chosen):
        kernels = KernelChoice(home.paths.kernel_speeds).default_for_machine(kernels)
        served += f" with {kernels} kernels"
        if kernels == OWN:
            kernel_library.enable_everywhere()
    print(f"Serving {served} on {address}:{port}. Ctrl+C stops it.", file=sys.stderr, flush=True)
    # Python can't run a handler while the RPC server blocks in native code.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    devices.serve(f"{address}:{port}", chosen, threads or default_threads())
    raise DeckError(f"The worker on {address}:{port} stopped accepting connections.")
