"""The agents on the PATH do a task through `launch`, on a model that recites its part.

It has a starter's chat template, and its family's vocabulary if that lies above the templates.
"""

import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import pytest

from benchmarks import common
from benchmarks.common import Choices
from tests.support import agent_session
from tests.support.actor import act
from tui import cli

_TASK = "Read note.txt, and do as it says."
_NOTE, _RESULT, _END = "Write the word larkspur to out.txt.", "larkspur\n", "It is written."
_WRITE = "echo larkspur > out.txt && echo wrote $((6 * 7))"
# llama.cpp ships no vocabulary of gpt-oss, so GPT-2's gets its markers.
_VOCABULARIES = dict(zip(agent_session.FAMILIES, ("qwen35", "gemma-4", "gpt-2"), strict=True))
_KINDS = dict(zip(agent_session.FAMILIES, ("delta", "sliding", "experts"), strict=True))


class _Agent(NamedTuple):
    arguments: tuple[str, ...]
    shell: str  # its tool
    key: str  # of the command


_AGENTS = {
    "opencode": _Agent(("run", _TASK), "bash", "command"),
    "codex": _Agent(
        ("exec", "--skip-git-repo-check", "-s", "workspace-write", _TASK), "exec_command", "cmd"
    ),
    "claude": _Agent(("-p", _TASK, "--allowedTools", "Bash"), "Bash", "command"),
}


def _tokenizer(path: Path) -> dict[str, Any]:
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if "tokenizer.ggml." in key}


def _row(template: str, model: Path, name: str) -> tuple[object, ...]:
    agent, family = _AGENTS[name], agent_session.FAMILIES[template]

    def script(prompt: str) -> str:
        if agent.shell not in prompt:
            return str(family("It wants a title.", "A note"))
        command = _WRITE if _NOTE in prompt else "cat note.txt"
        call = () if "wrote 42" in prompt else (agent.shell, {agent.key: command})
        return str(family("One step at a time.", _END, *call))

    with common.scratch() as folder, pytest.MonkeyPatch.context() as patch:
        for variable in os.environ.keys() - {"PATH"}:
            patch.delenv(variable)
        for variable in ("HOME", "DRAFTDECK_HOME", "PWD"):
            (folder / variable).mkdir()
            patch.setenv(variable, str(folder / variable))
        patch.chdir(folder / "PWD")
        Path("note.txt").write_text(_NOTE)
        act(patch, script)
        started = time.monotonic()
        status = cli.run(["launch", "-m", str(model), "--think", name, *agent.arguments])
        is_done = Path("out.txt").exists() and Path("out.txt").read_text() == _RESULT
    seconds = f"{time.monotonic() - started:.0f}"
    return template, name, status, "yes" if is_done else "NO", seconds


def launch(choices: Choices) -> None:
    names, rows = [name for name in _AGENTS if shutil.which(name)], []
    if choices.templates is None or not names:
        common.progress("skipping launch: it needs --templates, and an agent on the PATH")
        return
    for template, family in agent_session.FAMILIES.items():
        if (path := choices.templates / f"{template}.jinja").exists():
            tokenizer = _tokenizer(path.parents[1] / f"ggml-vocab-{_VOCABULARIES[template]}.gguf")
            with common.scratch() as folder:
                model = agent_session.write_model(
                    folder / "a.gguf", _KINDS[template], path.read_text("utf-8"), family, tokenizer
                )
                rows += [_row(template, model, name) for name in names]
    head = ("Template", "Agent", "Exit status", "Task done", "Seconds")
    common.table("Agents through `launch`", head, rows)
