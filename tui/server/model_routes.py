"""The routes that tell about the models or use their tokenizer, and write no reply."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from tui import __version__
from tui.config.settings import Settings
from tui.engine.prompter import Prompter
from tui.library.info import ModelInfo
from tui.prompt.prompt import PromptSource
from tui.prompt.vocab import decode
from tui.server.body import Body
from tui.server.errors import Json
from tui.server.protocols import anthropic_request
from tui.session.serving import ClientRequest
from tui.session.session import Session


def _listed(name: str, model: ModelInfo, n_ctx: int | None) -> Json:
    """The context's length is under each name that some client looks for."""
    return {
        "id": name,
        "object": "model",
        "created": model.modified // 10**9,
        "owned_by": "draftdeck",
        "context_length": n_ctx,
        "max_model_len": n_ctx,
        "meta": {"n_ctx": n_ctx, "n_ctx_train": model.context},
    }


class ModelRoutes:
    def __init__(self, session: Session) -> None:
        self._requests = session.requests
        self._props: Json = {}

    async def models(self) -> list[Json]:
        """The main model comes first."""
        pool, loaded = self._requests.models, self._requests.models.pairing.target
        listed = [_listed(pool.main_name(), pool.main, loaded.n_ctx if loaded else None)]
        if pool.naming.by_name:
            offers, without_replies = await pool.offers.listing()
            others = (offer for offer in offers if offer.name != pool.main_name())
            listed += (_listed(o.name, o.model, pool.loaded_context(o)) for o in others)
            listed += (_listed(o.name, o.model, None) for o in without_replies)
        return listed

    async def props(self) -> Json:
        """Of the main model, in the shape of llama.cpp's server. Asleep, it gives its last ones."""

        def describe(prompter: Prompter, settings: Settings) -> Json:
            loaded, vocab = prompter.placed, prompter.vocab
            sampling = msgspec.structs.replace(settings.sampling, json_schema=None)
            defaults = {"n_ctx": loaded.n_ctx, "params": msgspec.to_builtins(sampling)}
            return {
                "default_generation_settings": defaults,
                "total_slots": self._requests.models.pairing.slots,
                "model_alias": self._requests.models.main_name(loaded.model),
                "model_path": Path(loaded.model.path).name,
                "modalities": {"vision": prompter.vision is not None, "audio": False},
                "build_info": f"draftdeck {__version__}",
                "chat_template": prompter.builder(settings.prompt.template).template.source,
                "chat_template_caps": {"supports_tools": True, "supports_tool_calls": True},
                "bos_token": "" if vocab.bos is None else decode(vocab, [vocab.bos]),
                "eos_token": "" if vocab.eos is None else decode(vocab, [vocab.eos]),
            }

        if not (is_asleep := self._requests.models.is_asleep):
            self._props = await self._requests.consult(ClientRequest(""), describe, is_use=False)
        return self._props | {"is_sleeping": is_asleep}

    async def tokenize(self, body: Body) -> Json:
        text = body.take("content", str | None) or ""
        add_special, with_pieces, parse_special = (
            body.take(name, bool | None) for name in ("add_special", "with_pieces", "parse_special")
        )

        def tokenize(prompter: Prompter, settings: Settings) -> list[Any]:
            vocab = prompter.vocab
            markers = prompter.builder(settings.prompt.template).markers
            tokens = vocab.encode(text) if parse_special is False else markers.tokenize(text)
            tokens = markers.with_bos(tokens) if add_special else tokens
            if not with_pieces:
                return tokens
            return [{"id": token, "piece": _text_or_bytes(vocab.piece(token))} for token in tokens]

        return {
            "tokens": await self._requests.consult(ClientRequest("", model=body.model), tokenize)
        }

    async def detokenize(self, body: Body) -> Json:
        tokens = body.take("tokens", list[int] | None) or []
        text = await self._requests.consult(
            ClientRequest("", model=body.model),
            lambda prompter, _: decode(prompter.vocab, tokens),
        )
        return {"content": text}

    async def count_tokens(self, body: Body) -> Json:
        """Anthropic's. Far beyond the context, the count is an estimate."""
        asked = (await asyncio.to_thread(anthropic_request.read, body)).request

        def count(prompter: Prompter, settings: Settings) -> int:
            assert isinstance(asked.prompt, list)
            chat = PromptSource(settings.system, asked.prompt, settings.prompt, asked.options)
            return prompter.builder(settings.prompt.template).count(chat)[0]

        named = dataclasses.replace(asked, model=body.model)
        return {"input_tokens": await self._requests.consult(named, count)}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
