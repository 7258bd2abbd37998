"""Prompts to measure with: the built-in ones, or a user's file."""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tui.base import files, text
from tui.base.errors import DeckError
from tui.message.parts import Turn

BUILT_IN = Path(__file__).with_name("suite.toml")
CHAT = "chat"  # the workload that is the open chat
_MAX_BYTES = 16 << 20
_DEFAULT_WORKLOAD = "prompts"


@dataclass(frozen=True)
class Case:
    workload: str
    turns: tuple[Turn, ...]
    system: str | None = None


def _case(workload: str, prompt: str) -> Case:
    return Case(text.wellformed(workload), (Turn.of("user", text.wellformed(prompt)),))


def built_in(path: Path = BUILT_IN) -> list[Case]:
    suite = tomllib.loads(path.read_text(encoding="utf-8"))
    return [_case(workload, prompt) for workload, prompts in suite.items() for prompt in prompts]


def workloads(chat: Sequence[Turn]) -> dict[str, list[Case]]:
    """The workloads for a race. The first is the default: the chat's last question, if any."""
    known: dict[str, list[Case]] = {"code": []}
    turns = list(chat)
    while turns and turns[-1].role != "user":
        turns.pop()
    if turns:
        known = {CHAT: [Case(CHAT, tuple(turns))]}
    for case in built_in():
        known.setdefault(case.workload, []).append(case)
    return known | {"all": built_in()[::2]}


def from_file(path: Path) -> list[Case]:
    """Text with one prompt a line, or JSON Lines with `prompt` or `turns`, and maybe `category`."""
    content = files.read_text(path, _MAX_BYTES)
    lines = [(n, line.strip()) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
    if not lines:
        raise DeckError(f"{path} holds no prompts.")
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or lines[0][1].startswith('{"'):
        return [_from_json(line, f"{path}, line {number},") for number, line in lines]
    return [_case(_DEFAULT_WORKLOAD, line) for _, line in lines]


def _from_json(line: str, place: str) -> Case:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise DeckError(f"{place} is not valid JSON. Write one object a line.") from None
    record = record if isinstance(record, dict) else {"prompt": record}
    prompt = next(
        (record[key] for key in ("prompt", "turns", "text", "user") if key in record), None
    )
    if isinstance(prompt, list) and prompt:
        prompt = prompt[0]
    if not isinstance(prompt, str) or not prompt.strip():
        raise DeckError(f'{place} needs "prompt" (a string) or "turns" (a list of strings).')
    return _case(str(record.get("category") or record.get("workload") or _DEFAULT_WORKLOAD), prompt)
