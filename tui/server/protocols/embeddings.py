"""OpenAI's embeddings."""

import base64
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from tui.server.body import Body
from tui.server.errors import HttpError, Json
from tui.session.serving import ClientRequests

_MAX_INPUTS = 2048


async def answer(requests: ClientRequests, body: Body) -> Json:
    given = body.take(
        "input", str | Annotated[list[object], Meta(min_length=1, max_length=_MAX_INPUTS)]
    )
    texts = [given] if isinstance(given, str) else given
    if not all(isinstance(text, str) for text in texts):
        raise HttpError(
            "input must be text, as token ids would be another tokenizer's. In LangChain, set "
            "check_embedding_ctx_length=False.",
            param="input",
        )
    encoding = body.take("encoding_format", Literal["float", "base64"] | None)
    dimensions = body.take("dimensions", Annotated[int, Meta(ge=1)] | None)
    offer = await requests.models.offers.embedding_model(body.model or "")
    model = offer.model
    if (dimensions or 0) > model.embedding_width:
        raise HttpError(f"{model.name} has {model.embedding_width} dimensions.", param="dimensions")
    embeddings = await requests.embed(model, texts)
    vectors = (_normalized(embedding.vector[:dimensions]) for embedding in embeddings)
    encoded = (
        base64.b64encode(vector.tobytes()).decode() if encoding == "base64" else vector.tolist()
        for vector in vectors
    )
    data = [{"object": "embedding", "index": i, "embedding": one} for i, one in enumerate(encoded)]
    tokens = sum(embedding.tokens for embedding in embeddings)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": offer.name, "usage": usage}


def _normalized(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vector / (np.linalg.norm(vector) or 1), "<f4")
