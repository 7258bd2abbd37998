import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.support.terminal import DRAFTDECK, F9, Terminal

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
pytestmark = pytest.mark.skipif(
    not (SSHD and shutil.which("ssh")), reason="OpenSSH isn't installed"
)


@pytest.fixture
def ssh(tmp_path, unused_tcp_port):
    """The command that logs in to a server of our own, on loopback."""
    for name in ("host", "key"):
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / name], check=True
        )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = {"ListenAddress": f"127.0.0.1:{unused_tcp_port}", "HostKey": tmp_path / "host"}
    options |= {"AuthorizedKeysFile": tmp_path / "key.pub", "StrictModes": "no", "PidFile": "none"}
    options |= {"PasswordAuthentication": "no", "KbdInteractiveAuthentication": "no"}
    flags = [f"-o{name}={value}" for name, value in options.items()]
    with subprocess.Popen([SSHD, "-D", "-e", "-f", os.devnull, *flags]) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", unused_tcp_port)) == 0:
                    break
            time.sleep(0.05)
        client = f"ssh -tt -F none -p {unused_tcp_port} -oStrictHostKeyChecking=no -oBatchMode=yes"
        user = f"{getpass.getuser()}@127.0.0.1"
        yield [*client.split(), f"-oUserKnownHostsFile={os.devnull}", "-i", tmp_path / "key", user]
        server.terminate()


def test_a_dropped_connection_ends_the_app_and_keeps_the_reply(
    ssh, endless, stored_reply, tmp_path
):
    def remote(*flags):
        env = [f"{name}={os.environ[name]}" for name in ("DRAFTDECK_HOME", "HOME", "OLLAMA_MODELS")]
        command = shlex.join(["env", "LANG=C.UTF-8", *env, *DRAFTDECK, *map(str, flags)])
        return Terminal(*ssh, f"echo $$ > {tmp_path}/pid; exec {command}", size=(80, 24))

    with remote(*endless) as terminal:
        terminal.wait_for("draft: lookup only")
        app = psutil.Process(int((tmp_path / "pid").read_text()))
        terminal.send("hello\r")
        terminal.wait_for("tok/s")
        terminal.send(F9)
        terminal.wait_for("draft small")
        terminal.process.kill()
    for _ in range(50):
        try:
            if app.status() == psutil.STATUS_ZOMBIE:
                break
        except psutil.NoSuchProcess:
            break
        time.sleep(0.1)
    else:
        app.kill()
        pytest.fail("the app outlived its connection by 5 seconds")
    ending = max(stored_reply()[-200:].split(), key=len)[:8]
    with remote("--continue") as terminal:
        assert ending in terminal.wait_for(r"(?s).*\d+ tokens.*")[0]
        terminal.send("/quit\r")
        terminal.wait_for("closed")
