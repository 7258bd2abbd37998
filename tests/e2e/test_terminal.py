"""The real app, on a pseudo-terminal."""

import base64
import os
import re
import signal
import sys
import termios

import psutil
import pytest

from tests.support.chats import contents, store
from tests.support.terminal import CTRL_Q, DRAFTDECK, Terminal, has_ended, wait_until

STREAMING = r"tok/s · .* (\d{3,}) tokens"


def begin(terminal):
    terminal.wait_for("draft: lookup only")
    terminal.send("hello\r")
    terminal.wait_for(STREAMING)


@pytest.mark.parametrize("ending", ["SIGHUP", "SIGTERM", "SIGQUIT", "end of input"])
def test_it_saves_and_exits(home, endless, stored_reply, ending):
    home.paths.config.write_text("exit_when_idle_minutes = 0")
    with Terminal(*DRAFTDECK, *endless, controlling=False) as terminal:
        begin(terminal)
        shown, app = int(terminal.wait_for(STREAMING)[1]), terminal.app
        if ending == "end of input":
            terminal.hang_up()
        else:
            terminal.process.send_signal(getattr(signal, ending))
            wait_until(lambda: terminal.process.poll() is not None, terminal)
        assert terminal.process.wait(30) == 0
        wait_until(lambda: has_ended(app))
    assert len(stored_reply()) >= shown


def test_a_reply_is_stored_as_it_streams(endless, stored_reply):
    with Terminal(*DRAFTDECK, *endless) as terminal:
        begin(terminal)
        before = stored_reply()
        stored_reply(len(before))
        terminal.app.kill()
        terminal.wait_for("The app was killed")
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
    assert stored_reply().startswith(before)


def journalled(home):
    """The journals, and the large values in the folders beside them."""
    paths = (*home.paths.journals.glob("*.json"), *home.paths.journals.glob("*/[!.]*"))
    return "".join(path.read_text() for path in paths)


def test_typed_and_queued_text_outlasts_a_kill(home, endless):
    with Terminal(*DRAFTDECK, *endless) as terminal:
        begin(terminal)
        terminal.send("in the queue\rhalf typed")
        wait_until(lambda: "half typed" in journalled(home), terminal)
    with Terminal(*DRAFTDECK, "--continue") as terminal:
        terminal.wait_for(r"│ +in the queue +│\n│ +half typed")
    assert home.chats.summaries()[0].messages == 2


def test_quitting_during_a_load_sends_nothing(home, models):
    slow = (
        "import time, tui.engine.measurements as t; t.calibrate = lambda *_: time.sleep(3) or 1 / 0"
    )
    program = f"{slow}; from tui.__main__ import main; main()"
    with Terminal(sys.executable, "-c", program, "-m", "big") as terminal:
        terminal.wait_for("Calibrating")
        terminal.send(f"early\r{CTRL_Q}")
        wait_until(lambda: terminal.process.poll() is not None, terminal)
    assert "early" in journalled(home) and not home.chats.summaries()
    assert terminal.process.returncode == 0 and b"Task" not in terminal.output


def test_a_kill_while_an_edit_is_read_leaves_the_old_chat_and_the_edit(home, endless):
    store(home.chats, "one", "first", "two", "second")
    with Terminal(*DRAFTDECK, *endless, "--continue") as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send(f"/edit 1\r\x1b[200~{'long ' * 38_000}\x1b[201~\r")
        terminal.wait_for(r"Prefill .* \d+/\d+ tokens")
        wait_until(lambda: "long long" in journalled(home), terminal)
    assert contents(home.chats.load(1)) == ["one", "first", "two", "second"]
    with Terminal(*DRAFTDECK) as terminal:
        terminal.wait_for(r"(?s)second.*Editing.*one\[text #1")


def test_the_screen_is_whole_again_after_a_stop_and_a_continue(models):
    with Terminal(*DRAFTDECK, "-m", "big") as terminal:
        terminal.wait_for("draft: lookup only")
        for stop in (signal.SIGTSTP, signal.SIGSTOP):
            terminal.process.send_signal(stop)
            process = psutil.Process(terminal.process.pid)
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED, terminal)  # noqa: B023
            terminal.drain(0.2)
            terminal.output += b"\x1b[2J"  # as the shell would draw over it
            terminal.process.send_signal(signal.SIGCONT)
            terminal.wait_for(r"(?s)╭─ Chat.*Same reply, sooner.*F1 help")
            terminal.send(stop.name)
            terminal.wait_for(stop.name)
        terminal.send(CTRL_Q)
        terminal.drain(0.5)
        assert terminal.process.wait(30) == 0
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO


def test_a_native_abort_restores_the_terminal_and_is_not_repeated(home, endless, stored_reply):
    with Terminal(*DRAFTDECK, *endless) as terminal:
        begin(terminal)
        # A signal sent to the process may land on any thread, as an abort may.
        terminal.app.send_signal(signal.SIGABRT)
        terminal.wait_for("had to stop")
        terminal.drain(0.3)
        assert terminal.process.wait(30) == 1
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
    last_words = terminal.output.split(b"\x1b[?1049l")[-1].decode()
    assert "llama.cpp aborted" in last_words and str(home.paths.log) in last_words
    assert stored_reply()
    with Terminal(*DRAFTDECK) as terminal:
        terminal.wait_for("stopped unexpectedly")


@pytest.mark.parametrize(
    ("env", "unwanted"),
    [
        ({"COLORTERM": ""}, rb"[34]8;2;"),
        ({"COLORTERM": "", "TERM": "xterm"}, rb"[34]8;[25];"),
        ({"NO_COLOR": "1"}, rb"\x1b\[([0-9]+;)*([39][0-8]|4[0-8])[;m]"),
        ({"LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, rb"[\x80-\xff]"),
    ],
    ids=["256 colours", "16 colours", "NO_COLOR", "not UTF-8"],
)
def test_it_keeps_to_what_the_terminal_has_and_copies_by_osc_52(
    models, stored_reply, env, unwanted
):
    with Terminal(
        *DRAFTDECK, "-m", "big", "-n", "20", "--temp", "0", env=env, size=(80, 24)
    ) as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("hello\r")
        terminal.wait_for("token limit")
        terminal.send("\x19")
        terminal.wait_for("Copied")
        terminal.send(CTRL_Q)
        terminal.drain(0.5)
        assert terminal.process.wait(30) == 0
    assert not re.search(unwanted, terminal.output)
    assert b"\x1b]52;c;" + base64.b64encode(stored_reply(18).encode()) in terminal.output


def test_the_box_goes_to_an_editor_and_back(models, tmp_path):
    editor = {"VISUAL": "sed -i s/before/after/"}
    with Terminal(*DRAFTDECK, "-m", "big", env=editor) as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("\x1b[200~" + "log\n" * 20 + "\x1b[201~\x1b\rbefore\x18")
        terminal.wait_for(r"\[text #1: 20 lines\] +│\n│ +after")
        terminal.send("\r")
        terminal.wait_for(r"▸ \[text #1: 20 lines\]")


def test_pasted_terminal_output_is_one_paste_and_bad_bytes_end_nothing(home, models):
    pasted = "\x1b[31mFAILED\x1b[0m one\r\x1b]8;;https://example.com\x07link\x1b]8;;\x07\rtwo"
    with Terminal(*DRAFTDECK, "-m", "big", "-n", 2) as terminal:
        terminal.wait_for("draft: lookup only")
        os.write(terminal.master, f"\x1b[200~{pasted}".encode() + b"\xff\x1b[201~")
        terminal.wait_for(r"\[text #1: 3 lines\]")
        terminal.send("\r")
        terminal.wait_for("tok/s")
        terminal.send(CTRL_Q)
        terminal.drain(1)
    (chat,) = home.chats.summaries()
    assert contents(home.chats.load(chat.id))[::2] == [pasted.replace("\r", "\n") + "\ufffd"]


def test_what_the_editor_saved_comes_back_after_a_kill(models, tmp_path):
    script = tmp_path / "editor.sh"
    script.write_text('sed -i s/before/after/ "$1"; kill -9 $(cat "$0.pid") $PPID')
    with Terminal(*DRAFTDECK, "-m", "big", env={"VISUAL": f"sh {script}"}) as terminal:
        terminal.wait_for("draft: lookup only")
        (tmp_path / "editor.sh.pid").write_text(str(terminal.app.pid))
        terminal.send("\x1b[200~" + "log\n" * 20 + "\x1b[201~\x1b\rbefore\x18")
        while terminal.process.poll() is None:
            terminal.drain(0.1)
    with Terminal(*DRAFTDECK, "-m", "big", "-n", 2) as terminal:
        terminal.wait_for(r"\[text #1: 20 lines\] +│\n│ +after")
        terminal.wait_for("draft: lookup only")
        terminal.send("\r")
        terminal.wait_for(r"▸ \[text #1: 20 lines\]")
        assert "before" not in terminal.text


def test_text_in_a_dialog_comes_back_after_a_kill(home, models):
    with Terminal(*DRAFTDECK, "-m", "big") as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("/system\r")
        terminal.wait_for("System prompt")
        terminal.send("Be a pirate")
        while not any("pirate" in path.read_text() for path in home.paths.journals.glob("*.json")):
            terminal.drain(0.1)
    with Terminal(*DRAFTDECK, "-m", "big") as terminal:
        terminal.wait_for("typed in a dialog")
        terminal.wait_for("draft: lookup only")
        terminal.send("\x1b[A")
        terminal.wait_for("Be a pirate")


def test_alt_keys_in_one_packet_type_nothing(endless):
    with Terminal(*DRAFTDECK, *endless) as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("left" + "\x1by" * 5 + "\x1bx\x1b[999zright")
        terminal.wait_for("leftright")
