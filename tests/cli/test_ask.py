import io
import signal
import subprocess
import sys

import pytest

from tests.support.terminal import DRAFTDECK, Terminal
from tui.base.errors import DeckError
from tui.selftest import tiny

KEYS = {"text", "tokens", "prompt", "prompt_tokens", "stop_reason", "seed", "draft", "drafted"}
KEYS |= {"accepted", "exact", "tokens_per_second", "seconds_to_first_token", "warnings"}
BIG = ("ask", "-m", "big", "-t", "1", "--min-p", "0.2")


def test_json_and_the_same_reply_with_any_draft(cli, models):
    flags = (*BIG, "-n", 30, "--seed", 3, "--json", "hello")
    plain = cli(*flags, "--no-speculation").json
    drafted = cli(*flags, "-md", "small", "--draft-tokens", 3).json
    assert plain.keys() >= KEYS and len(plain["tokens"]) == 30
    assert (plain["draft"], plain["drafted"], plain["stop_reason"]) == (None, 0, "max_tokens")
    assert drafted["draft"] == str(models["small"]) and drafted["accepted"] > 0
    assert drafted["tokens"] == plain["tokens"]


def test_the_reply_is_alone_on_stdout_and_its_seed_repeats_it(cli, models):
    first = cli(*BIG, "-n", 20, "hello")
    assert "tok/s" in first.err
    assert (
        cli(*BIG, "-n", 20, "--seed", first.err.split()[-1], "--json", "hello").json["text"] + "\n"
        == first.out
    )


def test_flags_override_the_profile_which_overrides_the_config(home, cli, models):
    home.paths.config.write_text('system = "config"\n[sampling]\nmax_tokens = 3\nseed = 1')
    cli("profiles", "save", "p", "-m", "big", "--system", "profile", "--seed", 2)
    reply = cli("ask", "--profile", "p", "--seed", 3, "--json", "hi").json
    assert (len(reply["tokens"]), reply["seed"]) == (3, 3) and "system\nprofile" in reply["prompt"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb"),
        ("é".encode("utf-16"), "é"),
        ("Señor, ¿cómo está?".encode("cp1252"), "Señor, ¿cómo está?"),
        (b"a\x81b", "a\ufffdb"),
    ],
)
def test_input_from_any_editor(cli, models, monkeypatch, data, message):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert f"user\n{message}<|im_end|>" in cli(*BIG, "-n", 1, "--json", "-").json["prompt"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("-m", "/no/such.gguf"), 1, "No such file"),
        (("-md", "head"), 1, "has no MTP head"),
        (("--profile", "none"), 1, "No profile is named none"),
        (("-c", "16"), 1, "the context holds 16"),
        (("--chat-template", "/no/such"), 1, "Can't read"),
        (("-dev", "CUDA9"), 1, "no device named"),
        (("-c", "1"), 2, "--ctx-size must be"),
        (("-t", "0"), 2, "--threads must be"),
        (("--temp", "nan"), 2, "--temp must be"),
        (("--top-p", "high"), 2, "--top-p must be"),
        (("--rpc", "nowhere"), 2, "HOST:PORT"),
        (("--tmep", "1"), 2, "No such option"),
    ],
)
def test_a_mistake_gets_one_sentence(cli, models, flags, status, words):
    failed = cli(*BIG, *flags, "hello")
    assert (failed.status, failed.out) == (status, "")
    assert words in failed.err.splitlines()[-1] and "Unexpected" not in failed.err


def test_a_prompt_longer_than_a_batch_with_a_quantized_cache(cli, models):
    assert len(cli(*BIG, "-ctk", "q8_0", "-n", 5, "--json", "word " * 300).json["tokens"]) == 5


def test_a_missing_template_warns_and_a_flag_replaces_it(cli, tmp_path):
    flags = ("ask", "-m", tiny.write(tmp_path / "m.gguf", template=None), "-n", 1, "--json", "hi")
    assert "no chat template" in cli(*flags).json["warnings"][0]
    (tmp_path / "t.jinja").write_text("Q: {{ messages[0].content }}")
    reply = cli(*flags, "--chat-template", tmp_path / "t.jinja").json
    assert (reply["prompt"], reply["warnings"]) == ("Q: hi", [])


def test_a_home_that_cannot_be_written_still_answers(cli, models, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DRAFTDECK_HOME", str(tmp_path / "file/home"))
    assert cli("ask", "-m", models["big"], "-n", 5, "--json", "hi").json["text"]
    assert "Can't write" in cli("profiles", "save", "p", "-m", models["big"]).err


def test_a_context_beyond_the_memory_is_a_sentence(models):
    limited = ("sh", "-c", 'ulimit -v 4000000; exec "$@"', "sh", *DRAFTDECK)
    done = subprocess.run([*limited, *BIG, "-c", "16000000", "hi"], capture_output=True, text=True)
    assert done.returncode == 1 and "Out of memory" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("ending", [signal.SIGPIPE, signal.SIGINT])
def test_a_closed_pipe_and_ctrl_c_end_it_quietly(models, ending):
    command = [*DRAFTDECK, *BIG, "-c", "100000", "--temp", "0", "hi"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(5)
        process.stdout.close() if ending == signal.SIGPIPE else process.send_signal(ending)
        complaints = process.stderr.read()
        assert process.wait() == 128 + ending
    assert b"Traceback" not in complaints and b"Exception" not in complaints


@pytest.mark.parametrize(
    ("redirection", "status", "words"),
    [
        (">&-", 1, "Standard output is closed"),
        ("> /dev/full", 1, "the disk is full"),
        ("2>&-", 0, ""),
        ("<&-", 0, "seed 1"),
    ],
)
def test_streams_that_are_closed_or_full(models, redirection, status, words):
    command = ("sh", "-c", f'exec "$@" {redirection}', "sh", *DRAFTDECK, *BIG)
    done = subprocess.run([*command, "-n", "9", "-s", "1", "hi"], capture_output=True, text=True)
    assert done.returncode == status and words in done.stderr and "Error" not in done.stderr
    assert len(done.stdout) == (0 if status else 10)


@pytest.mark.parametrize("importing", ["click", "numpy"])
def test_ctrl_c_in_the_middle_of_an_import(models, importing):
    program = f"""
import os, signal, sys
signal.signal(2, signal.default_int_handler)  # a background job inherits it as ignored
def hook(event, arguments):
    if event == "import" and arguments[0] == "{importing}":
        os.kill(os.getpid(), 2)
sys.addaudithook(hook)
from tui.__main__ import main
main()
"""
    done = subprocess.run([sys.executable, "-c", program, *BIG, "hi"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_escape_sequences_reach_a_terminal_as_text(tmp_path):
    model = tiny.write(tmp_path / "m.gguf", spoken=b"\x07\x1bc")
    with Terminal(
        *DRAFTDECK, "ask", "-m", model, "-n", 99, "--temp", 1, "--seed", 1, "hi"
    ) as terminal:
        terminal.wait_for("seed 1")
    assert b"^G" in terminal.output and b"\x07" not in terminal.output


def test_a_turn_that_cannot_be_stored_is_printed_and_fails(cli, models, home, monkeypatch):
    def refuse(*_):
        raise DeckError("Can't write chats.db: the disk is full.")

    monkeypatch.setattr("tui.store.chats.Chats.save", refuse)
    flags = (*BIG, "-n", 8, "--seed", 1, "hello")
    done = cli(*flags, "--continue")
    assert (done.status, done.out) == (1, cli(*flags).out) and "the disk is full" in done.err


def test_code_that_the_limit_cut_gets_a_warning_even_when_quiet(cli, models):
    assert "code may be incomplete" in cli(*BIG, "-n", 8, "--code", "--quiet", "hello").err


def test_a_new_chat_is_stored_and_continued_by_its_id(cli, models):
    ask = (*BIG, "-n", 2, "--json")
    first, second = (cli(*ask, "--new-chat", word).json["chat"] for word in ("owls", "tea"))
    later = cli(*ask, "--chat", first, "more").json
    assert first != second and later["chat"] == first
    assert "owls" in later["prompt"] and "tea" not in later["prompt"]
    assert cli(*ask, "hi").json["chat"] is None
    assert "no chat 99" in cli(*ask, "--chat", 99, "hi").err
    assert cli(*ask, "--chat", first, "--continue", "hi").status == 2


def test_a_setting_adds_piped_input_with_no_dash(cli, models, home, monkeypatch):
    home.paths.config.write_text("always_read_stdin = true")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"piped")))
    assert "Explain\n\npiped" in cli(*BIG, "-n", 1, "--json", "Explain").json["prompt"]


def test_a_stray_byte_in_a_file_is_replaced_with_a_warning(cli, models, tmp_path):
    (tmp_path / "a").write_bytes("Größe\n".encode() * 20 + b"\xe9" + "Größe\n".encode() * 20)
    reply = cli(*BIG, "-n", 1, "--json", "-f", tmp_path / "a", "hi").json
    assert (reply["prompt"].count("Größe"), reply["prompt"].count("\ufffd")) == (40, 1)
    assert "Bad bytes were replaced" in reply["warnings"][0]
