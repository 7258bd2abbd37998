import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.terminal import DRAFTDECK, Terminal, wait_until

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


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_user_returns_to_the_whole_reply_and_the_whole_file(
    ssh, home, models, hub, cli, left, fate
):
    def remote(*flags):
        names = ("DRAFTDECK_HOME", "HOME", "OLLAMA_MODELS", "HF_ENDPOINT", "NO_PROXY")
        env = [f"{name}={os.environ[name]}" for name in names]
        command = shlex.join(["env", "LANG=C.UTF-8", *env, *DRAFTDECK, *map(str, flags)])
        return Terminal(*ssh, f"exec {command}", size=(80, 24))

    data = Path(models["foreign"]).read_bytes()
    hub.repos["org/zebra-GGUF"], hub.pause = {"zebra-Q4_0.gguf": data}, 0.5
    flags = ("-m", "big", "-t", 1, "-n", 3000, "--temp", 0)
    with remote(*flags) as lost:
        lost.wait_for("draft: lookup only")
        lost.send("/pull org/zebra-GGUF:Q4_0\r")
        wait_until(lambda: hub.downloads, lost)
        lost.send("hello\r")
        lost.wait_for("tok/s")
        lost.process.send_signal(fate)
        (app,) = cli("ps", "--json").json
        assert app["requests"] == 1
        hub.pause = 0
        with remote("--continue") as back:
            back.wait_for("3,?000 tokens", 90)
            wait_until(lambda: "zebra" in cli("models").out, back)
            assert [listed["pid"] for listed in cli("ps", "--json").json] == [app["pid"]]
            back.send("/quit\r")
            back.wait_for("closed")
    assert Path(home.catalog.find("zebra").path).read_bytes() == data
    assert hub.downloads == [("zebra-Q4_0.gguf", 0)] and not left()
    alone = cli("ask", *flags, "--json", "hello").json["text"]
    assert home.chats.load(1).messages[1].content == alone
