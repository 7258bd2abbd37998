import re
import shutil

import numpy as np
import openai
import pytest

from tui.selftest import tiny

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The first components from the publisher's own weights under ONNX Runtime, pooled and normalized.
EXPECTED = {
    "The harbour was still.": [0.0492, 0.08, 0.0289, 0.0334, 0.0994, -0.0154],
    "def naïve_sum(xs): return 1_000 + sum(xs)  # 合計": [
        -0.0453,
        0.0333,
        -0.026,
        0.0156,
        0.0163,
        -0.1091,
    ],
}


def write_embedder(home, name, seed=0):
    facts = {"llama.pooling_type": 1}
    return tiny.write(home.paths.models / f"{name}.gguf", seed=seed, context=64, metadata=facts)


async def vectors(user, texts, model="any", **more):
    answer = await user.client.embeddings.create(model=model, input=texts, **more)
    return np.array([item.embedding for item in answer.data])


@pytest.mark.real
async def test_minilm_is_converted_and_gives_its_publishers_vectors(home, served, fetched):
    shutil.copy(fetched("-m", "tui", "pull", f"{MINILM}:F16"), home.paths.models)
    async with served() as user:
        found = await vectors(user, list(EXPECTED))
        crowd = [" ".join(["word", *map(str, range(n * n % 90))]) for n in range(50)]
        together = await vectors(user, crowd)
        for n in range(0, 50, 7):
            assert (await vectors(user, crowd[n]) == together[n]).all()
    assert found.shape == (2, 384)
    np.testing.assert_allclose(found[:, :6], list(EXPECTED.values()), atol=1e-3)


async def test_vectors_are_normalized_and_the_same_in_any_company_and_encoding(home, served):
    write_embedder(home, "embedder")
    async with served() as user:
        both, one = await vectors(user, ["one", "two"]), await vectors(user, "two")
        plain = await vectors(user, "two", encoding_format="float")
        short = await vectors(user, "two", dimensions=8)
        answer = (await user.post("/embeddings", input=["one", "two"])).json()
        assert (await user.chat()).model == "big"
    assert (both[1] == one[0]).all() and (plain == one).all() and (both[0] != both[1]).any()
    np.testing.assert_allclose(np.linalg.norm(both, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(short, one[:, :8] / np.linalg.norm(one[:, :8]), atol=1e-6)
    assert (answer["model"], answer["usage"]["total_tokens"]) == ("embedder", 6)


async def test_what_cannot_be_embedded_is_refused_with_the_cause(home, served):
    async with served() as user:
        with pytest.raises(openai.NotFoundError, match="draftdeck pull"):
            await vectors(user, "one")
        write_embedder(home, "first"), write_embedder(home, "second", seed=1)
        with pytest.raises(openai.NotFoundError, match="first, second"):
            await vectors(user, "one")
        assert (await vectors(user, "one", "first") != await vectors(user, "one", "second")).any()
        for body, words in (
            ({"input": ["ok", "x" * 65]}, "Input 1 has 65 tokens"),
            ({"input": [[1, 2]]}, "must be text"),
            ({"input": []}, "input is missing or wrong"),
            ({"input": "a", "dimensions": 65}, "has 64 dimensions"),
        ):
            refusal = await user.post("/embeddings", model="first", **body)
            assert refusal.status_code == 400 and words in refusal.json()["error"]["message"]


async def test_a_name_keeps_its_weights_from_run_to_run_or_is_refused(home, served):
    first = write_embedder(home, "a/north")
    async with served() as user:
        before = {name: await vectors(user, "one", name) for name in ("north", "any", "south")}
    write_embedder(home, "b/north", seed=1), write_embedder(home, "south", seed=2)
    async with served() as user:
        for name in ("north", "any"):
            assert (await vectors(user, "one", name) == before[name]).all()
        with pytest.raises(openai.NotFoundError, match="came from another model"):
            await vectors(user, "one", "south")
        first.unlink()
        with pytest.raises(openai.NotFoundError, match="came from another model") as refusal:
            await vectors(user, "one", "north")
        other = re.search(r"north@\w+", refusal.value.message)[0]
        assert (await vectors(user, "one", other) != before["north"]).any()
        write_embedder(home, "c/renamed")  # as from a second download
        assert (await vectors(user, "one", "any") == before["any"]).all()


async def test_a_new_name_that_two_models_have_is_refused(home, served):
    write_embedder(home, "a/north"), write_embedder(home, "b/north", seed=1)
    async with served() as user:
        with pytest.raises(openai.NotFoundError, match=r"north@\w+ \(b\), north@\w+ \(a\)"):
            await vectors(user, "one", "north")


async def test_a_long_run_of_one_character_is_refused(home, served):
    facts = {"llama.pooling_type": 1, "tokenizer.ggml.pre": "default"}
    tiny.write(home.paths.models / "embedder.gguf", context=2048, metadata=facts)
    async with served() as user:
        for length, words in ((100_000, "100000 tokens"), (10**6, "1000000 characters")):
            with pytest.raises(openai.BadRequestError, match=words):
                await vectors(user, "=" * length)
