"""Real RPC workers on loopback."""

import contextlib
import json
import socket
import struct
import subprocess
import sys
import threading
import time

import pytest

from tests.support.runs import on_target, running
from tests.support.terminal import DRAFTDECK, Terminal
from tui.native import devices
from tui.selftest import tiny

pytestmark = pytest.mark.skipif(not devices.has_rpc(), reason="llama.cpp was built without RPC")


@pytest.fixture
def worker_count():
    return 2


@pytest.fixture
def workers(unused_tcp_port_factory, worker_count, request):
    started = {}
    for port in (unused_tcp_port_factory() for _ in range(worker_count)):
        command = [*DRAFTDECK, "worker", "-p", str(port), "-t", "1"]
        command += ["--kernels", getattr(request, "param", "auto")]
        started[f"127.0.0.1:{port}"] = worker = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while worker.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
    yield started
    for worker in started.values():
        worker.kill()
        worker.wait()


def ask(*flags):
    command = [
        *DRAFTDECK,
        "ask",
        "-m",
        "big",
        "-t",
        "1",
        "-n",
        "40",
        "--seed",
        "1",
        "--json",
        "hello",
    ]
    return subprocess.run([*command, *flags], capture_output=True, text=True)


@pytest.mark.parametrize("workers", ["own", "stock"], indirect=True)
def test_the_same_text_over_two_workers_with_and_without_a_draft(models, workers):
    remote = ("--rpc", ",".join(workers))
    plain = json.loads(ask(*remote, "--no-speculation").stdout)
    ask(*remote)  # which leaves the probe done, however slow the machine is
    drafted = json.loads(ask(*remote, "-md", "small", "--draft-tokens", "3").stdout)
    assert plain["tokens"] == drafted["tokens"] and len(plain["tokens"]) == 40
    assert drafted["accepted"] > 0 and not drafted["warnings"]


@pytest.mark.parametrize(
    ("workers", "same"), [("own", True), ("stock", False)], indirect=["workers"]
)
def test_a_worker_on_our_kernels_gives_the_local_logits(
    home, models, workers, same, usable_kernels
):
    def logits(**load):
        with running(home, models["big"], kernels="own", **load) as runner:
            return on_target(runner, lambda t: t.model.decode(range(9, 29), 0, 20).tobytes())

    local = logits()
    # The second load is sent to memory that the first had packed.
    assert [logits(rpc=tuple(workers)) == local for _ in range(2)] == [same, same]


@pytest.mark.parametrize("workers", ["own", "stock"], indirect=True)
@pytest.mark.parametrize("worker_count", [1])
@pytest.mark.parametrize(("flags", "in_ram"), [(["--cpu-moe"], 2), (["--n-cpu-moe", "1"], 1)])
def test_a_mixture_with_its_experts_in_ram_and_the_rest_on_a_worker(
    home, tmp_path, workers, flags, in_ram
):
    (worker,) = workers
    target = tiny.write(tmp_path / "mixture.gguf", "experts", quantized=True)
    draft = tiny.write(tmp_path / "near.gguf", "experts", noise=0.15)
    split = ("-m", str(target), "--rpc", worker, *flags)
    plain = json.loads(ask(*split, "--no-speculation").stdout)
    ask(*split)
    drafted = json.loads(ask(*split, "-md", str(draft), "--draft-tokens", "3").stdout)
    assert plain["tokens"] == drafted["tokens"] and drafted["accepted"] > 0

    def loaded(count):
        with running(home, target, rpc=(worker,), n_cpu_moe=count) as runner:
            return runner.pairing.target

    whole, parted = loaded(0), loaded(in_ram)
    (device,) = parted.devices
    assert parted.where.startswith(f"dense parts on {device}, experts of {in_ram} layer")
    moved = whole.devices[device] - parted.devices[device]
    assert parted.expert_bytes == sum(parted.model.shape.expert_bytes[:in_ram]) and moved > 0
    assert parted.ram.weights - whole.ram.weights == pytest.approx(parted.expert_bytes, rel=0.2)


def test_a_worker_that_dies_in_mid_reply_loses_no_chat(endless, workers, stored_reply):
    with Terminal(*DRAFTDECK, *endless, "--rpc", ",".join(workers), size=(160, 45)) as terminal:
        terminal.wait_for(r"(?s)Target: \d layers? on RPC0.*RPC1")
        for address in workers:
            terminal.wait_for(address)
        terminal.send("hello\r")
        shown = int(terminal.wait_for(r"tok/s · .* (\d+) tokens")[1])
        next(iter(workers.values())).kill()
        terminal.wait_for(r"connection to a worker .* was lost\. The chat is saved")
        assert terminal.process.wait(30) == 1
    assert len(stored_reply()) >= shown


def test_an_absent_worker(models):
    with socket.socket() as reserved:  # bound without listening, so no other test can take the port
        reserved.bind(("127.0.0.1", 0))
        failed = ask("--rpc", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert failed.returncode == 1 and "No worker at" in failed.stderr


def test_a_worker_of_another_version(models):
    def serve(server):
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    if head := client.recv(9, socket.MSG_WAITALL):
                        size = struct.unpack("<Q", head[1:])[0]
                        client.recv(size, socket.MSG_WAITALL)
                        client.sendall(struct.pack("<Q", size + 4) + b"\x63" + bytes(size + 3))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        failed = ask("--rpc", f"127.0.0.1:{server.getsockname()[1]}")
    assert failed.returncode == 1 and "another version" in failed.stderr


@pytest.mark.parametrize("worker_count", [1])
@pytest.mark.parametrize("workers", ["auto", "stock"], indirect=True)
def test_a_vocabulary_is_cut_on_the_device_that_has_the_output_matrix(tmp_path, workers):
    path = tiny.write(tmp_path / "m.gguf", spoken=None, quantized=True)
    subprocess.run([sys.executable, "-m", "tests.support.cut_logits", path, *workers], check=True)
