"""How each agent is pointed at an endpoint, for one run and with none of its files changed.

The key is never among the arguments, which other users can read.
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tui.base.errors import DeckError
from tui.server import KEY_VARIABLE

if TYPE_CHECKING:
    from tui.instances.messages import Endpoint

_PROVIDER = "draftdeck"
_OPENCODE_CONFIG = "OPENCODE_CONFIG_CONTENT"
# Claude Code compacts this many tokens early, besides the room for a reply. With 32,768 that is
# less than its own instructions, so it would compact at every step, and then give up.
_CLAUDE_RESERVE = 13_000


class Invocation(NamedTuple):
    arguments: Sequence[str]
    environment: dict[str, str]  # is added to the user's


class Agent(NamedTuple):
    package: str  # on npm
    # Takes the user's arguments, and a private folder that lasts for the run.
    invocation: Callable[["Endpoint", Sequence[str], Path], Invocation]


def _longest_reply(endpoint: "Endpoint") -> int:
    """An agent keeps this much of the context free, and compacts its history to do so."""
    return min(endpoint.context // 4, 32_000)


def _opencode(endpoint: "Endpoint", arguments: Sequence[str], _folder: Path) -> Invocation:
    model = {
        "limit": {"context": endpoint.context, "output": _longest_reply(endpoint)},
        "modalities": {"input": ["text", *["image"] * endpoint.can_see], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": endpoint.address, "apiKey": endpoint.key},
        "models": {endpoint.model: model},
    }
    try:
        config = json.loads(os.environ.get(_OPENCODE_CONFIG) or "{}")
        config |= dict.fromkeys(("model", "small_model"), f"{_PROVIDER}/{endpoint.model}")
        config.setdefault("provider", {})[_PROVIDER] = provider
    except (ValueError, TypeError):
        raise DeckError(f"{_OPENCODE_CONFIG} must be a JSON object, with no comments.") from None
    return Invocation(arguments, {_OPENCODE_CONFIG: json.dumps(config)})


def _codex(endpoint: "Endpoint", arguments: Sequence[str], _folder: Path) -> Invocation:
    provider = {"name": _PROVIDER, "base_url": endpoint.address, "env_key": KEY_VARIABLE}
    config = {
        "model": endpoint.model,
        "model_provider": _PROVIDER,
        "model_context_window": endpoint.context,
        **{f"model_providers.{_PROVIDER}.{key}": value for key, value in provider.items()},
    }
    flags = [f"-c{key}={json.dumps(value, ensure_ascii=False)}" for key, value in config.items()]
    return Invocation([*flags, *arguments], {KEY_VARIABLE: endpoint.key})


def _claude(endpoint: "Endpoint", arguments: Sequence[str], folder: Path) -> Invocation:
    """Its settings' `env` wins over the environment, so the variables go there too."""
    tiers = (f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU"))
    clouds = (f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY"))
    variables = {
        "ANTHROPIC_BASE_URL": endpoint.address.removesuffix("/v1"),
        "ANTHROPIC_AUTH_TOKEN": endpoint.key,
        **dict.fromkeys(("ANTHROPIC_API_KEY", *clouds), ""),
        **dict.fromkeys(("ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", *tiers), endpoint.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(endpoint.context + _CLAUDE_RESERVE),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(_longest_reply(endpoint)),
    }
    (settings := folder / "settings.json").write_text(json.dumps({"env": variables}))
    return Invocation(["--settings", str(settings), *arguments], variables)


AGENTS = {
    "opencode": Agent("opencode-ai", _opencode),
    "codex": Agent("@openai/codex", _codex),
    "claude": Agent("@anthropic-ai/claude-code", _claude),
}
