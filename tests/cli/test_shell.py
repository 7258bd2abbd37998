"""`ask` among pipes, files and other programs' habits."""

import re
import subprocess

import pytest

from tests.support import odd_models
from tests.support.chats import contents, store
from tests.support.terminal import DRAFTDECK

ASK = ("ask", "-m", "big", "-t", "1", "-n", "3", "-s", "1")
pytestmark = pytest.mark.usefixtures("models")


def piped(script, *arguments):
    command = ("sh", "-c", script, "sh", *DRAFTDECK, *ASK, *arguments)
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("words", "prompt"),
    [
        ((), r"user\nx = 1<"),
        (("Explain", "this", "-"), r"user\nExplain this\n\nx = 1<"),
        (("-", "Is", "x", "-", "1", "zero?"), r"user\nx = 1\n\nIs x - 1 zero?<"),
    ],
)
def test_piped_input(words, prompt):
    done = piped('echo "x = 1" | "$@"', "--json", *words)
    assert prompt in done.stdout and "warning" not in done.stderr


def test_input_that_is_not_asked_for_is_left_for_the_script_with_a_warning():
    done = piped('printf "a\\nb\\n" | while read line; do "$@" "$line"; echo "did $line"; done')
    assert "did a" in done.stdout and "did b" in done.stdout
    assert done.stderr.count("end with a dash") == 1


def test_input_that_is_empty_or_late_gets_a_warning(cli, monkeypatch):
    assert "The input is empty" in piped('true | "$@"', "Explain", "-").stderr
    monkeypatch.setattr("tui.cli.streams.input_is_waiting", iter([False, True]).__next__)
    assert "end with a dash" in cli(*ASK, "Explain").err
    assert "pipe it in" in cli(*ASK, "-f", "-", "Explain").err


def test_files_are_attached_under_their_paths(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "b.md"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbfone\r\n")
    prompt = cli(*ASK, "-f", "a.py", "-f", tmp_path / "b.md", "--json", "why", "so").json["prompt"]
    assert "a.py:\n```py\none\n```\nb.md:\n```md\none\n```\n\n\nwhy so<" in prompt
    assert "no such file" in cli(*ASK, "-f", "none", "why").err


def test_continue_carries_on_the_last_chat_and_stores_the_turn(home, cli):
    first = cli(*ASK, "--continue", "--json", "one").json
    assert contents(home.chats.load(1)) == ["one", first["text"]]
    store(home.chats, "ahoy", "arr", system="pirate")
    second = cli("--continue", *ASK, "--json", "two").json
    assert "pirate" in second["prompt"] and "arr" in second["prompt"]
    assert contents(home.chats.load(2)) == ["ahoy", "arr", "two", second["text"]]
    assert "pirate" not in cli(*ASK, "--continue", "-sys", "new", "--json", "x").json["prompt"]
    assert cli(*ASK, "--continue", "-c", 16, "far too long " * 9).status == 1
    assert len(home.chats.load(2).messages) == 6


@pytest.mark.parametrize(
    ("reply", "printed", "warned"),
    [
        ("<think>```\nno\n```</think>So:\n```py\na\n```\nand\n```\nb\n```", "a\n\nb\n", False),
        ("def f():\n\n    pass", "def f():\n\n    pass\n", True),
    ],
)
def test_quiet_code(cli, tmp_path, reply, printed, warned):
    model = odd_models.write_reciter(
        tmp_path / "m.gguf", [piece for piece in re.split("(</?think>)", reply) if piece]
    )
    done = cli("ask", "-m", model, "-t", 1, "--code", "--quiet", "hi")
    assert (done.out, bool(done.err)) == (printed, warned)


def test_llama_cpps_spellings(cli):
    theirs = "-hf big -sys terse --n-predict 2 --draft-max 3 -ctv q8_0 --cache-type-k q8_0 -c 0"
    flags = (*theirs.split(), "--no-mmap", "--mlock", "--jinja", "-fa", "on", "--json", "-fa")
    reply = cli("ask", *flags, "-p", "-np").json
    assert len(reply["tokens"]) == 2 and "terse" in reply["prompt"] and "-np" in reply["prompt"]
    assert cli("ask", "-mbig", "-n1", "-fa", "hi").status == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *(
            (f"{flag} 4", f"No such option: {flag}.")
            for flag in ("-nkvo", "-sm", "-ub", "-tb", "-mg")
        ),
        ("-fa off", "flash attention"),
        ("-ctk q8_0 -ctv f16", "must agree"),
        ("-ctv q5_1", "--cache-type-v must be"),
    ],
)
def test_what_we_lack_is_named_as_it_was_typed(cli, flags, words):
    refused = cli(*ASK, *flags.split(), "hi")
    assert refused.status == 2 and words in refused.err


@pytest.mark.parametrize(
    ("line", "offered"),
    [("prof", "profiles"), ("ask -m b", "big"), ("-md sm", "small"), ("profiles use w", "work")],
)
def test_shell_completion(home, cli, monkeypatch, line, offered):
    home.profiles.save("work", {"target": "big"})
    assert "_DRAFTDECK_COMPLETE" in cli("completion", "zsh").out
    asked = {"COMP_WORDS": f"draftdeck {line}", "COMP_CWORD": str(len(line.split()))}
    for name, value in (asked | {"_DRAFTDECK_COMPLETE": "bash_complete"}).items():
        monkeypatch.setenv(name, value)
    assert cli().out == f"plain,{offered}\n"
