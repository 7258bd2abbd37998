import base64
import io

import PIL.Image
import PIL.ImageFile
import pytest

from tests.server.conftest import BODIES, HELLO
from tui.engine.vision import Vision
from tui.selftest import tiny
from tui.selftest.pictures import picture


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


def later(body):
    """The same request, a reply and a message later."""
    key = "input" if "input" in body else "messages"
    more = [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Go on."}]
    return {**body, key: [*body[key], *more]}


def in_result(path, body):
    """The same request, with the message's content as a tool's result."""
    content, go = body.get("input", body.get("messages"))[0]["content"], HELLO[0]
    if path == "/responses":
        call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": content}
        return {**body, "input": [go, call, result]}
    if path == "/messages":
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]}
        block = {"type": "tool_result", "tool_use_id": "c", "content": content}
        return {**body, "messages": [go, call, {"role": "user", "content": [block]}]}
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
    return {
        **body,
        "messages": [go, call, {"role": "tool", "tool_call_id": "c", "content": content}],
    }


async def test_a_model_that_sees_gets_a_results_image_in_its_place(seer, prompts):
    async with seer as user:
        for path, body in bodies(data_url(picture())):
            assert (await user.post(path, **in_result(path, body))).status_code == 200
            assert "<tool_response>\n[image]\nwhat?" in prompts.pop()


@pytest.mark.parametrize("sees", [False, True])
async def test_a_part_that_cannot_be_taken_is_a_note_unless_it_is_new(served, seer, prompts, sees):
    unusable = [picture(kind="JPEG")[:-200], b"text"] if sees else [picture()]
    requests = [each for data in unusable for each in bodies(data_url(data))]
    for path, body in bodies("", {}):
        kind = "document" if path == "/messages" else "input_audio"
        body.get("input", body.get("messages"))[0]["content"][0] = {"type": kind}
        requests.append((path, body))
    async with seer if sees else served() as user:
        for path, body in requests:
            assert (await user.post(path, **body)).status_code == 400
            for history in (later(body), in_result(path, body)):
                assert (await user.post(path, **history)).status_code == 200
                assert " left out: " in prompts.pop()


async def test_each_protocol_gives_the_template_earlier_reasoning(served, prompts):
    thought = {"type": "thinking", "thinking": "Aha."}
    replies = {
        "/chat/completions": [{"role": "assistant", "content": "Hm.", "reasoning_content": "Aha."}],
        "/messages": [{"role": "assistant", "content": [thought, {"type": "text", "text": "Hm."}]}],
        "/responses": [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Aha."}]},
            {"role": "assistant", "content": "Hm."},
        ],
    }
    template = tiny.CHATML.replace("{{ m.content", "{{ m.reasoning_content }}{{ m.content")
    async with served(prompt={"template": template}) as user:
        for path, reply in replies.items():
            await user.post(path, **{next(iter(BODIES[path])): [*HELLO, *reply, *HELLO]})
            assert "Aha.Hm." in prompts.pop()


async def test_a_message_that_fills_the_context_says_so(served):
    async with served() as user:
        for limit, reason in ((4, "max_tokens"), (100_000, "model_context_window_exceeded")):
            reply = await user.post("/messages", messages=HELLO, max_tokens=limit)
            assert reply.json()["stop_reason"] == reason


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
