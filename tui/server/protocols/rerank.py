"""llama-server's reranking: Jina's API, or with `texts` that of Text Embeddings Inference."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from tui.base.errors import DeckError
from tui.server.body import Body, convert, unsupported
from tui.server.errors import HttpError, Json
from tui.session.serving import ClientRequests


class _Item(Struct):
    text: str | list[str] | None = None
    image: object = None
    video: object = None


_Documents = Annotated[list[str | _Item], Meta(min_length=1, max_length=2048)]


def _text(item: str | _Item, param: str) -> str:
    if isinstance(item, str):
        return item
    if item.image or item.video:
        raise unsupported("Reranking an image or a video", param)
    if item.text is None:
        raise HttpError(f"An object in {param} has no text.", param=param)
    return "".join(item.text)


async def answer(requests: ClientRequests, body: Body) -> Json | list[Json]:
    query = _text(body.take("query", str | _Item), "query")
    texts = body.take("texts", object)
    is_tei, param = texts is not None, "documents" if texts is None else "texts"
    given = convert(body.take("documents", object) or texts, _Documents, param)
    documents = [_text(item, param) for item in given]
    top_n = body.take("top_n", Annotated[int, Meta(ge=0)] | None)
    with_text = body.take("return_text" if is_tei else "return_documents", bool | None)
    offer = await requests.models.offers.reranker(body.model or "")
    found = await requests.embed(offer.model, documents, query)
    scores = [float(each.vector[0]) for each in found]
    if not all(map(math.isfinite, scores)):
        raise DeckError(f"{offer.name} gave a score that is no number. Its file may be damaged.")
    best = sorted(range(len(scores)), key=lambda index: -scores[index])[:top_n]
    if is_tei:
        return [
            {"index": i, "score": scores[i]} | ({"text": documents[i]} if with_text else {})
            for i in best
        ]
    tokens = sum(each.tokens for each in found)
    return {
        "model": offer.name,
        "object": "list",
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "results": [
            {"index": i, "relevance_score": scores[i]}
            | ({"document": {"text": documents[i]}} if with_text else {})
            for i in best
        ],
    }
