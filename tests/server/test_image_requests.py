import base64
import io

import PIL.Image
import PIL.ImageFile
import pytest

from tui.engine.vision import Vision
from tui.selftest.pictures import picture, write_seeing


def bodies(url, source=None):
    """A request with an image, for each protocol."""
    source = source or {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    contents = {
        "/chat/completions": [{"type": "image_url", "image_url": {"url": url}}],
        "/responses": [{"type": "input_image", "image_url": url}],
        "/messages": [{"type": "image", "source": source}],
    }
    for path, content in contents.items():
        text = {"type": "input_text" if path == "/responses" else "text", "text": "what?"}
        key = "input" if path == "/responses" else "messages"
        yield path, {key: [{"role": "user", "content": [*content, text]}], "max_tokens": 16}


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


@pytest.fixture
def seer(served, tmp_path):
    return served(target=str(write_seeing(tmp_path / "seer")), draft="lookup")


async def test_each_protocol_takes_an_image_and_gives_the_same_text(seer):
    async with seer as user:
        url, texts = data_url(picture() + bytes(5 << 20)), []
        for path, body in bodies(url):
            reply = (await user.post(path, **body)).json()
            message = reply["choices"][0]["message"] if "choices" in reply else reply
            content = message["output"][0]["content"] if "output" in reply else message["content"]
            texts.append(content if isinstance(content, str) else content[0]["text"])
        assert len(set(texts)) == 1 and reply["usage"]["cache_read_input_tokens"] > 64
        counted = await user.post("/messages/count_tokens", **body)
        assert counted.json()["input_tokens"] > 64
        assert (await user.http.get(f"{user.url}/props")).json()["modalities"]["vision"]


async def test_only_sound_data_is_taken(seer, tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    async with seer as user:
        cases = [
            (url, {"type": "url", "url": url}, "fetches no URL")
            for url in (f"{user.url}/health", (tmp_path / "a.png").as_uri(), f"{tmp_path}/a.png")
        ]
        cases += [(data_url(b"text"), None, "not a PNG"), ("data:;base64,A", None, "base64")]
        for url, source, words in cases:
            for path, body in bodies(url, source):
                refusal = await user.post(path, **body)
                assert refusal.status_code == 400 and words in refusal.json()["error"]["message"]
        assert not [line for line in user.log if "health" in line]


async def test_a_model_that_cannot_see_says_so(served):
    async with served() as user:
        for path, body in bodies(data_url(picture())):
            refusal = await user.post(path, **body, stream=True)
            assert refusal.status_code == 400 and "can't see images" in refusal.text


def many(data, count):
    """Requests with that many different files."""
    requests = zip(*(bodies(data_url(data + bytes(n))) for n in range(count)), strict=True)
    for (path, body), *others in requests:
        key = "input" if path == "/responses" else "messages"
        body[key] += [message for _, other in others for message in other[key]]
        yield path, body
        if path == "/messages":
            yield f"{path}/count_tokens", body


@pytest.fixture(scope="module")
def huge():
    PIL.Image.new("1", (10_000, 10_000)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def no_decoding(monkeypatch):
    monkeypatch.delattr(PIL.ImageFile.ImageFile, "load_prepare")


async def test_nothing_is_decoded_for_a_model_that_cannot_see(served, huge, no_decoding):
    async with served() as user:
        for path, body in many(huge, 20):
            answer = await user.post(path, **body)
            assert ("input_tokens" if "count" in path else "can't see images") in answer.text


async def test_the_work_for_a_model_that_sees_is_bounded(seer, huge, no_decoding, monkeypatch):
    measured, tokens, small = set(), Vision.tokens, picture(size=(8, 8))
    monkeypatch.setattr(Vision, "tokens", lambda *a: measured.add(a[1].digest) or tokens(*a))
    async with seer as user:
        for data, count, words in ((huge, 20, "1500 megapixels"), (small, 1001, "1000 images")):
            for path, body in many(data, count):
                refusal = await user.post(path, **body)
                assert refusal.status_code == 400 and words in refusal.text
        assert not measured
        refusal = await user.post("/chat/completions", **next(many(small, 400))[1])
        assert "too long" in refusal.text and len(measured) < 100


async def test_damage_that_shows_only_in_the_pixels_is_the_clients_fault(seer):
    async with seer as user:
        for path, body in bodies(data_url(picture(kind="JPEG")[:-200])):
            refusal = await user.post(path, **body)
            assert refusal.status_code == 400 and "damaged" in refusal.text
