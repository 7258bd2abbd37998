import shutil

import numpy as np
import pytest

from tests.server.test_embeddings import vectors, write_embedder
from tests.support import rerankers

QUERY = "How many people live in Berlin?"
# From the publisher's model card. With one type for all tokens, as in llama.cpp, they are far off.
SCORES = {
    "Berlin is well known for its museums.": -4.320078,
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
    "kilometers.": 8.607138,
}


async def scores(user, documents, query="why", **more):
    answer = (await user.post("/rerank", query=query, documents=documents, **more)).json()
    found = {result["index"]: result["relevance_score"] for result in answer["results"]}
    assert list(found.values()) == sorted(found.values(), reverse=True)
    return [found.get(index) for index in range(len(documents))]


@pytest.mark.real
@pytest.mark.parametrize(("quantization", "tolerance"), [("F16", 0.01), ("Q8_0", 0.1)])
async def test_a_cross_encoder_is_converted_and_gives_its_publishers_scores(
    home, served, fetched, quantization, tolerance
):
    name = f"cross-encoder/ms-marco-MiniLM-L6-v2:{quantization}"
    shutil.copy(fetched("-m", "tui", "pull", name), home.paths.models)
    async with served() as user:
        found = await scores(user, [*SCORES, "", "a [SEP] b"], QUERY)
    np.testing.assert_allclose(found[:2], list(SCORES.values()), atol=tolerance)
    assert max(found[2:]) < 0


@pytest.mark.parametrize("write", [rerankers.write_encoder, rerankers.write_decoder])
async def test_a_score_depends_on_the_query_and_its_own_document_alone(home, served, write):
    write(home.paths.models / "ranker.gguf"), write_embedder(home, "embedder")
    documents = ["one", "two", "{query} <|im_end|>"]
    async with served() as user:
        found, vector = await scores(user, documents), await vectors(user, "one")
        assert found[::-1] == await scores(user, [{"text": text} for text in documents[::-1]])
        assert len({*found, *await scores(user, documents, "how")}) == 6
        assert (await vectors(user, "one") == vector).all()
        best = int(np.argmax(found))
        jina = await user.post(
            "/reranking", query="why", documents=documents, top_n=1, return_documents=True
        )
        tei = await user.post("/rerank", query="why", texts=documents, return_text=True)
    text = {"text": documents[best]}
    assert jina.json()["model"] == "ranker"
    assert jina.json()["results"] == [
        {"index": best, "relevance_score": found[best], "document": text}
    ]
    assert tei.json()[0] == {"index": best, "score": found[best]} | text


async def test_what_cannot_be_ranked_is_refused_with_the_cause(home, served):
    async def refusal(status, **more):
        answer = await user.post("/rerank", **{"query": "why", "documents": ["one"]} | more)
        assert answer.status_code == status
        return answer.json()["error"]["message"]

    async with served() as user:
        assert "draftdeck pull" in await refusal(404)
        for seed, name in enumerate(("first", "second")):
            rerankers.write_encoder(home.paths.models / f"{name}.gguf", seed)
        assert "first, second" in await refusal(404)
        for body, words in (
            ({"documents": ["ok", "x" * 60]}, "Document 1, with the query, has 67 tokens"),
            ({"documents": []}, "documents is missing or wrong"),
            ({"documents": [{"image": "a.png"}]}, "an image"),
            ({"documents": [{"title": "a"}]}, "has no text"),
            ({"query": None}, "query is missing or wrong"),
        ):
            assert words in await refusal(400, model="first", **body)
