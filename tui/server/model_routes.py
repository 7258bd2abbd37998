"""The routes that tell about the loaded model or use its tokenizer, and write no reply."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec

from tui import __version__
from tui.engine.engine import Engine, NoModel
from tui.prompt.prompt import PromptSource
from tui.prompt.vocab import decode
from tui.server.body import Body
from tui.server.errors import Json
from tui.server.protocols import anthropic_request
from tui.session.session import Session


class ModelRoutes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._requests = session.requests

    def model(self) -> Json:
        """The context's length is under each name that some client looks for."""
        target, loaded = self._session.target(), self._session.snapshot.pairing.target
        n_ctx = loaded.n_ctx if loaded else None
        return {
            "id": target.name,
            "object": "model",
            "created": target.modified // 10**9,
            "owned_by": "draftdeck",
            "context_length": n_ctx,
            "max_model_len": n_ctx,
            "meta": {"n_ctx": n_ctx, "n_ctx_train": target.context},
        }

    async def props(self) -> Json:
        """In the shape of llama.cpp's server."""
        if (loaded := self._session.snapshot.pairing.target) is None:
            raise NoModel
        settings = self._requests.settings({})

        def describe(engine: Engine) -> Json:
            vocab = engine.target.native.vocab
            builder = engine.target.prompt_builder(settings.prompt.template)
            return {
                "chat_template": builder.template.source,
                "chat_template_caps": {"supports_tools": True, "supports_tool_calls": True},
                "bos_token": "" if vocab.bos is None else decode(vocab, [vocab.bos]),
                "eos_token": "" if vocab.eos is None else decode(vocab, [vocab.eos]),
            }

        params = msgspec.to_builtins(msgspec.structs.replace(settings.sampling, json_schema=None))
        return {
            "default_generation_settings": {"n_ctx": loaded.n_ctx, "params": params},
            "total_slots": 1,
            "model_alias": loaded.model.name,
            "model_path": Path(loaded.model.path).name,
            "modalities": {"vision": self._session.snapshot.pairing.can_see, "audio": False},
            "build_info": f"draftdeck {__version__}",
            **await self._requests.consult(describe),
        }

    async def tokenize(self, body: Body) -> Json:
        text = body.take("content", str | None) or ""
        add_special, with_pieces, parse_special = (
            body.take(name, bool | None) for name in ("add_special", "with_pieces", "parse_special")
        )
        template = self._requests.settings({}).prompt.template

        def tokenize(engine: Engine) -> list[Any]:
            vocab, markers = (
                engine.target.native.vocab,
                engine.target.prompt_builder(template).markers,
            )
            tokens = vocab.encode(text) if parse_special is False else markers.tokenize(text)
            tokens = markers.with_bos(tokens) if add_special else tokens
            if not with_pieces:
                return tokens
            return [{"id": token, "piece": _text_or_bytes(vocab.piece(token))} for token in tokens]

        return {"tokens": await self._requests.consult(tokenize)}

    async def detokenize(self, body: Body) -> Json:
        tokens = body.take("tokens", list[int] | None) or []
        text = await self._requests.consult(
            lambda engine: decode(engine.target.native.vocab, tokens)
        )
        return {"content": text}

    async def count_tokens(self, body: Body) -> Json:
        """Anthropic's. The count of a huge prompt is an estimate."""
        asked = (await asyncio.to_thread(anthropic_request.read, body)).request
        self._requests.require_model()
        settings = self._requests.request(asked).settings
        assert isinstance(asked.prompt, list)
        chat = PromptSource(settings.system, asked.prompt, settings.prompt, asked.options)
        count, _ = await self._requests.consult(
            lambda engine: engine.target.prompt_builder(settings.prompt.template).count(chat)
        )
        return {"input_tokens": count}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
