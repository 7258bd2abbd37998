"""The app outlasts its terminal, and another terminal returns to it."""

import contextlib
import json
import os
import random
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
import termios
import threading
import time

import pytest

from tests.support.chats import contents, store
from tests.support.odd_models import write_reciter
from tests.support.terminal import CTRL_Q, DRAFTDECK, F9, Terminal, has_ended, kill, wait_until
from tests.support.tool_templates import JSON_IN_TAGS
from tests.support.tool_users import declare, logged, quick_server
from tui.base.errors import DeckError
from tui.cli import terminal as command
from tui.instances import messages, sockets

READY, TOKENS = "draft: lookup only", r"tok/s · .* (\d{3,}) tokens"


def tokens(terminal):
    return int(terminal.wait_for(TOKENS)[1])


def leave(terminal):
    terminal.hang_up()
    assert terminal.process.wait(30) == 0


def quit_app(terminal, app):
    terminal.send(CTRL_Q)
    wait_until(lambda: terminal.process.poll() is not None, terminal)
    assert terminal.process.returncode == 0
    wait_until(lambda: has_ended(app))


def test_the_reply_the_queue_and_the_box_go_on_in_a_new_terminal(endless, stored_reply, left):
    with Terminal(*DRAFTDECK, *endless) as first:
        first.wait_for(READY)
        first.send("hello\r")
        before, app = tokens(first), first.app
        first.send("queued\rhalf typed")
        first.wait_for("half typed")
        leave(first)
    stored_reply(len(stored_reply()) + 500)
    poor = {"COLORTERM": "", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with Terminal(*DRAFTDECK, size=(160, 45), env=poor) as second:
        second.wait_for(r"(?s)Gauges.*queued.*half typed")
        assert int(second.wait_for(r"tok/s - .* (\d{3,}) tokens")[1]) > before
        assert second.text.splitlines()[44].strip() and not second.children
        assert b"38;5;" in second.output and not re.search(rb"[34]8;2;|[\x80-\xff]", second.output)
        quit_app(second, app)
    assert not left()


def test_the_scroll_position_stays(home, models):
    store(home.chats, *(f"line {number}" for number in range(80)))
    with Terminal(*DRAFTDECK, "-m", "big", "--continue") as first:
        first.wait_for(READY)
        first.send("\x1b[5~" * 2)
        wait_until(lambda: "line 79" not in first.text, first)
        first.drain(0.5)
        shown = re.findall(r"line \d+", first.text)
        leave(first)
    with Terminal(*DRAFTDECK, "--continue") as second:
        wait_until(lambda: re.findall(r"line \d+", second.text) == shown, second)


def test_a_frozen_terminal_stalls_nothing_and_is_taken_over(endless, stored_reply):
    with Terminal(*DRAFTDECK, *endless) as frozen:
        frozen.wait_for(READY)
        frozen.send("hello\r")
        for _ in range(60):  # far more full frames than every buffer holds
            frozen.process.send_signal(signal.SIGWINCH)
            time.sleep(0.03)
        stored_reply(len(stored_reply()) + 500)
        with Terminal(*DRAFTDECK) as second:
            tokens(second)
            assert not second.children
            frozen.wait_for("Another terminal has taken over")
            assert frozen.process.wait(30) == 0
            assert termios.tcgetattr(frozen.master)[3] & termios.ECHO
            second.send("still here")
            second.wait_for("still here")


def test_what_is_typed_into_a_frozen_terminal_never_reaches_its_shell(models):
    script = f'{shlex.join(DRAFTDECK)} -m big; echo prompt; read line; echo "got <$line>"'
    with Terminal("sh", "-c", script) as frozen:
        frozen.wait_for(READY)
        with Terminal(*DRAFTDECK) as second:
            second.wait_for(READY)
            second.drain(0.3)
            frozen.send("are you there\r")
            frozen.wait_for("prompt")
            frozen.send("next\r")
            assert frozen.wait_for("got <(.*)>")[1] == "next"


def test_ctrl_c_before_the_first_frame_ends_only_that_start(models, cli, left):
    with Terminal(*DRAFTDECK, "-m", "big") as starting:
        (child,) = wait_until(lambda: starting.children)
        time.sleep(0.1)
        starting.send("\x03")
        assert starting.process.wait(30) == 130 and has_ended(child) and not left()
        assert b"killed" not in starting.read(0.1)
    with Terminal(*DRAFTDECK, "-m", "big") as frozen:
        frozen.wait_for(READY)
        app = frozen.app
        with Terminal(*DRAFTDECK) as second:
            while b"\x1b[c" not in os.read(frozen.master, 1 << 16):
                pass
            second.send("\x03")
            assert second.process.wait(30) == 130
        with Terminal(*DRAFTDECK, "attach") as third:
            third.wait_for(READY)
            assert [listed["pid"] for listed in cli("ps", "--json").json] == [app.pid]


def test_a_return_has_the_focus_and_the_theme_of_the_flag(models):
    def backgrounds(terminal):
        return set(re.findall(rb"48;5;\d+", terminal.output))

    with Terminal(*DRAFTDECK, "-m", "big", "--theme", "light") as first:
        first.wait_for(READY)
        first.send("\x1b[O")  # its window loses the focus
        first.drain(0.3)
        leave(first)
    with Terminal(*DRAFTDECK, env={"SSH_TTY": "/dev/pts/9"}) as second:
        second.wait_for(READY)
        second.send("\x1b[200~pasted\x1b[201~")
        second.wait_for("pasted", 5)
        assert backgrounds(second) <= backgrounds(first)


def test_a_relative_path_in_another_folder_asks_for_something_else(models, tmp_path, monkeypatch):
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tools.json").write_text('{"mcpServers": {}}')
    monkeypatch.chdir(tmp_path / "one")
    with Terminal(*DRAFTDECK, "-m", "big", "--mcp-config", "tools.json") as first:
        first.wait_for(READY)
        leave(first)
    monkeypatch.chdir(tmp_path / "other")
    for name, returns in (("tools.json", False), (tmp_path / "one/tools.json", True)):
        with Terminal(*DRAFTDECK, "--mcp-config", name) as second:
            second.wait_for("Chat")
            assert bool(second.children) != returns


def test_text_that_is_saved_nowhere_keeps_the_app_until_stop_prints_it(home, models, cli):
    home.paths.config.write_text("exit_when_idle_minutes = 0.005")
    home.paths.journals.write_text("not a folder")
    with Terminal(*DRAFTDECK, "-m", "big") as first:
        first.wait_for(READY)
        first.send("the only copy")
        first.wait_for("would not outlast")
        leave(first)
    time.sleep(1.5)
    stopped = cli("stop")
    assert stopped.status == 1 and "the only copy" in stopped.err


def test_a_terminal_that_answers_keeps_its_app_until_attach(models):
    with Terminal(*DRAFTDECK, "-m", "big") as first:
        first.wait_for(READY)
        first.send("mine")
        with Terminal(*DRAFTDECK) as second:
            wait_until(lambda: second.children, first)
            second.wait_for(READY)
            assert "mine" not in second.text
            quit_app(second, second.app)
        with Terminal(*DRAFTDECK, "attach") as third:
            third.wait_for("mine")
            first.wait_for("Another terminal has taken over")


@pytest.mark.parametrize(
    ("flags", "returns"),
    [
        (("-m", "big", "--temp", "0.5"), True),
        (("-m", "small"), False),
        (("--temp", "0.6"), False),
    ],
)
def test_only_flags_that_ask_for_something_else_start_a_second_app(models, flags, returns):
    with Terminal(*DRAFTDECK, "-m", "big", "--temp", "0.5") as first:
        first.wait_for(READY)
        leave(first)
    with Terminal(*DRAFTDECK, *flags) as second:
        second.wait_for("Chat")
        assert bool(second.children) != returns


def test_an_idle_app_finishes_its_queue_and_exits_but_a_detached_one_stays(home, models, cli, left):
    home.paths.config.write_text("exit_when_idle_minutes = 0.005")
    with Terminal(*DRAFTDECK, "-m", "big", "-n", 1500, "--temp", 0) as first:
        first.wait_for(READY)
        app = first.app
        first.send("/detach\r")
        first.wait_for("The app goes on")
        assert first.process.wait(30) == 0
    time.sleep(1)
    (listed,) = cli("ps", "--json").json
    assert (listed["pid"], listed["models"], listed["attached"]) == (app.pid, ["big"], False)
    with Terminal(*DRAFTDECK) as second:
        second.wait_for(READY)
        second.send("one\rtwo\rend")
        second.wait_for("end ")
        leave(second)
    wait_until(lambda: has_ended(app), seconds=90)
    asked, replies = (contents(home.chats.load(1))[side::2] for side in (0, 1))
    assert asked == ["one", "two"] and len(replies) == 2 and min(map(len, replies)) > 1000
    assert not left()


def test_a_tool_call_waits_for_its_answer(home, tmp_path):
    pieces = ["<tool_call>", '\n{"name": "note",', ' "arguments": {"word": "a"}}\n', "</tool_call>"]
    model = write_reciter(tmp_path / "m.gguf", pieces, JSON_IN_TAGS, (pieces[0], pieces[-1]))
    declare(home, quick=quick_server(log := tmp_path / "calls"))
    with Terminal(*DRAFTDECK, "-m", model, "--temp", 0) as first:
        first.wait_for(READY)
        first.send("go\r")
        first.wait_for("Allow quick/note")
        leave(first)
    with Terminal(*DRAFTDECK) as second:
        second.wait_for("Allow quick/note")
        assert not logged(log)
        second.drain(1.5)
        second.send("1")
        wait_until(lambda: logged(log) == ["a"], second)


def test_what_the_editor_saved_before_a_hang_up_is_in_the_box(models, tmp_path):
    script = tmp_path / "editor.sh"
    script.write_text('sed -i s/before/after/ "$1"; echo saved; read line')
    with Terminal(*DRAFTDECK, "-m", "big", env={"VISUAL": f"sh {script}"}) as first:
        first.wait_for(READY)
        first.send("before\x18")
        first.wait_for("saved")
        leave(first)
    with Terminal(*DRAFTDECK, env={"VISUAL": "sed -i s/after/later/"}) as second:
        second.wait_for("after")
        second.send("\x18")
        second.wait_for("later")


def test_a_stale_socket_and_two_starts_at_once_end_well(models, cli, left):
    with Terminal(*DRAFTDECK, "-m", "big") as first:
        first.wait_for(READY)
        app = first.app
        leave(first)
    with Terminal(*DRAFTDECK) as one, Terminal(*DRAFTDECK) as other:
        wait_until(lambda: (one.drain(0.02), READY in one.text and READY in other.text)[1], other)
        assert len(one.children + other.children) == 1
        (new,) = one.children + other.children
        assert "Several are running" in cli("stop").err
        kill(app)
        (other if one.children else one).wait_for("The app was killed")
        assert [listed["pid"] for listed in cli("ps", "--json").json] == [new.pid]
        assert cli("stop", new.pid).status == 0
    assert not left() and "No app or server" in cli("stop").err


def test_attach_watches_a_server_and_switches_its_draft(models, cli, unused_tcp_port, left):
    flags = ["-m", "big", "-c", "200000", "-t", "1", "--port", str(unused_tcp_port)]
    with contextlib.ExitStack() as stack:
        serve = subprocess.Popen([*DRAFTDECK, "serve", *flags], stderr=subprocess.PIPE)
        server = stack.enter_context(serve)
        assert any(b"Serving at" in line for line in server.stderr)
        stack.callback(server.kill)
        body = json.dumps({"prompt": "hello", "temperature": 0, "max_tokens": 100_000})
        head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        with (
            socket.create_connection(("127.0.0.1", unused_tcp_port)) as client,
            Terminal(*DRAFTDECK, "attach", size=(160, 45)) as terminal,
        ):
            client.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            terminal.wait_for(r"(?s)2   small.*Context\D+[1-9].*#1 .*tok/s")
            terminal.send(F9)
            wait_until(lambda: cli("ps", "--json").json[0]["draft"] == "small", terminal)
            terminal.send("/serve 0\r")
            terminal.wait_for("`draftdeck stop` in a shell")
            terminal.send(CTRL_Q)
            terminal.wait_for("The server goes on")
            with Terminal(*DRAFTDECK, "attach", size=(80, 24)) as narrow:
                narrow.wait_for(r"#1 .*tok/s")
                assert "You are watching a server" in narrow.text and "quit watching" in narrow.text
            assert re.search(rf"serve +big +small .* {unused_tcp_port} +1\n", cli("ps").out)
        assert cli("stop").status == 0
    assert not left()


def test_a_crash_of_the_interface_is_shown_on_the_terminal_that_returned(models, left):
    code = "from tui.ui.app import DeckApp; DeckApp.on_composer_recall = lambda *_: 1 / 0"
    with Terminal(sys.executable, "-c", f"{code}; import tui.cli as c; c.main()", "-m", "big") as a:
        a.wait_for(READY)
        leave(a)
    with Terminal(*DRAFTDECK) as second:
        second.wait_for(READY)
        second.send("\x1b[A")
        second.wait_for("The interface crashed")
        assert b"ZeroDivisionError" in second.output.rpartition(b"\x1b[?1049l")[2]
        assert second.process.wait(30) == 1 and not left()


def test_another_build_is_told_apart_and_sent_nothing(home, cli):
    listening, heard = sockets.listen(home.paths.data), []

    def greet():
        with listening.socket.accept()[0] as connection:
            connection.sendall(b'{"draftdeck": "9.0", "build": "x", "pid": 7, "new": 1}\njunk')
            heard.append(connection.recv(100))

    (greeter := threading.Thread(target=greet)).start()
    listed = cli("ps").out
    greeter.join()
    listening.socket.close()
    listening.remove()
    assert "7  another build (9.0)" in listed and heard == [b""]


def test_a_server_that_is_killed_again_and_again_leaves_one_socket(home, left):
    for _ in range(3):
        sockets.listen(home.paths.data).socket.close()
    assert len(left()) == 1


def test_only_its_owner_can_reach_a_socket(home):
    listening = sockets.listen(home.paths.data)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (listening.path.parent, listening.path)]
    assert modes == [0o700, 0o600]
    if os.geteuid() == 0:
        if not (child := os.fork()):
            os.setuid(65534)
            os._exit(socket.socket(socket.AF_UNIX).connect_ex(str(listening.path)))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 13  # EACCES
    listening.socket.close()
    listening.remove()


@pytest.mark.parametrize("fault", ["open", "link"])
def test_a_folder_that_others_could_reach_is_not_used(home, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(sockets, "_PARENT", tmp_path)
    folder = tmp_path / f"draftdeck-{os.geteuid()}"
    if fault == "open":
        folder.mkdir(0o755)
    else:
        (tmp_path / "elsewhere").mkdir(0o700)
        folder.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(DeckError, match="Can't use"):
        sockets.listen(home.paths.data)


def test_200_hang_ups_at_random_moments_lose_nothing(home, models, cli, left):
    """Each return is the command's own code in a forked process, which spares Python's start."""
    flags = ("-m", "big", "-t", 1, "-c", 8192, "-n", 150, "--temp", 0)
    chance, sent, typed = random.Random(37), [], ""

    def come_back():
        for instance in sockets.running(home.paths.data):
            wanted = messages.Wanted({}, None, None, (), ())
            command.attach(instance, command.describe(), wanted)

    with Terminal(*DRAFTDECK, *flags) as first:
        first.wait_for(READY)
        app = first.app
        leave(first)
    descriptors = app.num_fds()
    for number in range(200):
        with Terminal(come_back, size=chance.choice([(80, 24), (100, 30), (130, 36)])) as terminal:
            if chance.random() < 0.6:
                wait_until(lambda: b"\x1b[?1049h" in terminal.output, terminal)
                terminal.send(word := f"w{number}.")
                typed += word
                terminal.wait_for(re.escape(typed))
                if len(typed) > 25:
                    terminal.send("\rx")
                    sent.append(typed)
                    typed = "x"
                    terminal.wait_for("│ +x +│")
            terminal.drain(chance.random() * 0.03)
            terminal.hang_up() if chance.random() < 0.7 else terminal.process.kill()
            terminal.process.wait(30)
    wait_until(lambda: not cli("ps", "--json").json[0]["requests"], seconds=90)
    assert app.num_fds() < descriptors + 20
    family = [app, *app.children(recursive=True)]
    with Terminal(*DRAFTDECK) as last:
        last.wait_for(re.escape(typed))
        quit_app(last, app)
    wait_until(lambda: all(map(has_ended, family)))
    messages_stored = home.chats.load(1).messages
    assert [message.content for message in messages_stored[::2]] == sent and not left()
    assert [message.details.stats.tokens for message in messages_stored[1::2]] == [150] * len(sent)
