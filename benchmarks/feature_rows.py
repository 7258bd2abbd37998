"""The rows of the table of features. Each input is new, so that no cache answers it."""

import base64
import functools
import io
import json
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks import common, feature_files
from benchmarks.feature_sides import Sides, Timer

Json = dict[str, Any]

_SMALL, _TOOL_USER = common.smol("135M"), "ibm-granite/granite-4.0-350m"
_EMBEDDER, _SEER = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolVLM-256M-Instruct"
_SMALL_WEIGHTS = 135  # millions
_QUESTION = "Why is the sky blue?"
_NO_END = {"0": -100, "2": -100}  # SmolLM2's tokens that end a reply
_CHAT = "/v1/chat/completions"
_ASK = ("ask", "--temp", 0, "-n", 1)


class Row(NamedTuple):
    feature: str
    interface: str
    size: int
    unit: str
    open: Callable[[Sides], Timer]
    repeats: int = 1  # of each run, for a short measurement

    @property
    def name(self) -> str:
        return f"{self.feature}/{self.interface}"

    @property
    def has_peer(self) -> bool:
        return self.interface not in ("command", "app")

    def is_among(self, names: Sequence[str]) -> bool:
        return not names or bool({self.name, self.feature, self.interface} & set(names))


@functools.cache
def _path(name: str) -> str:
    return common.model(name).path


@functools.cache
def _sentences(choices: common.Choices) -> list[str]:
    lines = common.real_text(choices).splitlines()
    return " ".join(line for line in lines if line[:1].isalpha()).split(". ")


def _prose(side: Sides, words: int, seed: int) -> str:
    sentences = random.Random(seed).choices(_sentences(side.choices), k=words)
    return " ".join(f"{seed}. {'. '.join(sentences)}".split()[:words])


def _message(content: object, tokens: int = 1, **more: object) -> Json:
    messages = [{"role": "user", "content": content}]
    return {"model": "any", "messages": messages, "max_tokens": tokens, "temperature": 0, **more}


def _starting(first_token: Callable[[Sides, str], float]) -> Callable[[Sides], Timer]:
    """Each start follows one like it: a virtual machine is slow to touch memory that lay unused."""

    def timer(side: Sides, size: int, seed: int) -> float:
        path = _path(_SMALL if size == _SMALL_WEIGHTS else common.smol("1.7B", "Q4_K_M"))
        first_token(side, path)
        return first_token(side, path)

    return lambda side: functools.partial(timer, side)


def _first_served(side: Sides, path: str) -> float:
    started = time.perf_counter()
    with side.serving(path) as client:
        client.post(_CHAT, _message(_QUESTION))
        return time.perf_counter() - started


def _first_asked(side: Sides, path: str) -> float:
    return side.command(*_ASK, "-m", path, _QUESTION)


def _reading(path: str, body: Callable[[str], Json]) -> Callable[[Sides], Timer]:
    def open_(side: Sides) -> Timer:
        client = side.server(_path(_SMALL))
        return lambda size, seed: client.post(path, body(_prose(side, size, seed)))

    return open_


def _reading_ask(side: Sides) -> Timer:
    return lambda size, seed: side.command(*_ASK, "-m", _path(_SMALL), _prose(side, size, seed))


def _long_context(side: Sides) -> Timer:
    """32 tokens after a context that has been read."""
    client = side.server(_path(_SMALL))

    def timer(size: int, seed: int) -> float:
        body = {"prompt": _prose(side, size, size), "temperature": 1, "seed": seed}
        client.post("/v1/completions", body | {"max_tokens": 1})
        return client.post("/v1/completions", body | {"max_tokens": 32, "logit_bias": _NO_END})

    return timer


def _schema(size: int, seed: int) -> Json:
    names = [f"field_{seed}_{n}" for n in range(size)]
    properties = {name: {"type": ("string", "integer")[n % 2]} for n, name in enumerate(names)}
    return {"type": "object", "properties": properties, "required": names}


def _schemas(side: Sides) -> Timer:
    client = side.server(_path(_SMALL))

    def timer(size: int, seed: int) -> float:
        wanted = {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": _schema(size, seed)},
        }
        return client.post(_CHAT, _message(_prose(side, 10, seed), 8, response_format=wanted))

    return timer


def _schemas_ask(side: Sides) -> Timer:
    return lambda size, seed: side.command(
        *_ASK, "-m", _path(_SMALL), "--json-schema", json.dumps(_schema(size, seed)), "Fill it in."
    )


def _tools(side: Sides) -> Timer:
    """The first 8 tokens of a call."""
    client = side.server(_path(_TOOL_USER))

    def timer(size: int, seed: int) -> float:
        functions = (
            {"name": f"f{n}", "description": _prose(side, 8, n), "parameters": _schema(2, n)}
            for n in range(100 * seed, 100 * seed + size)
        )
        tools = [{"type": "function", "function": function} for function in functions]
        return client.post(_CHAT, _message("Call one.", 8, tools=tools, tool_choice="required"))

    return timer


def _picture(seed: int) -> bytes:
    colours = np.random.default_rng(seed).integers(0, 256, (3, 24, 3), np.uint8)
    picture = Image.fromarray(colours).resize((512, 64), Image.Resampling.BICUBIC)
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _images(side: Sides) -> Timer:
    model = Path(_path(_SEER))
    client = side.server(str(model), "--mmproj", next(model.parent.glob("mmproj*.gguf")))

    def timer(size: int, seed: int) -> float:
        data = (base64.b64encode(_picture(100 * seed + n)).decode() for n in range(size))
        urls = ({"url": f"data:image/png;base64,{one}"} for one in data)
        parts = [{"type": "image_url", "image_url": url} for url in urls]
        return client.post(_CHAT, _message([*parts, {"type": "text", "text": "What is this?"}]))

    return timer


def _images_ask(side: Sides) -> Timer:
    def timer(size: int, seed: int) -> float:
        paths = [side.home / f"{n}.png" for n in range(size)]
        for n, path in enumerate(paths):
            path.write_bytes(_picture(100 * seed + n))
        files = (f"--file={path}" for path in paths)
        return side.command(*_ASK, "-m", _path(_SEER), *files, "What is this?")

    return timer


def _embeddings(words: int) -> Callable[[Sides], Timer]:
    def open_(side: Sides) -> Timer:
        (side.home / "models").mkdir()
        (side.home / "models/embedder.gguf").symlink_to(_path(_EMBEDDER))
        model = _path(_EMBEDDER if side.is_peer else _SMALL)
        client = side.server(model, "--embeddings", "-np", 4)

        def timer(size: int, seed: int) -> float:
            texts = [_prose(side, words, 1000 * seed + n) for n in range(size)]
            return client.post("/v1/embeddings", {"input": texts})

        return timer

    return open_


def _completion(text: str) -> Json:
    return {"prompt": text, "max_tokens": 1, "temperature": 0}


def _response(text: str) -> Json:
    return {"model": "any", "input": text, "max_output_tokens": 1, "temperature": 0}


ROWS = (
    Row("start-up", "chat", _SMALL_WEIGHTS, "M weights", _starting(_first_served)),
    Row("start-up", "command", _SMALL_WEIGHTS, "M weights", _starting(_first_asked)),
    Row("prefill", "chat", 100, "words", _reading(_CHAT, _message)),
    Row("prefill", "completions", 100, "words", _reading("/v1/completions", _completion)),
    Row("prefill", "responses", 100, "words", _reading("/v1/responses", _response)),
    Row("prefill", "messages", 100, "words", _reading("/v1/messages", _message)),
    Row("prefill", "command", 100, "words", _reading_ask),
    Row("context", "completions", 300, "words", _long_context),
    Row("schemas", "chat", 5, "fields", _schemas, 3),
    Row("schemas", "command", 5, "fields", _schemas_ask),
    Row("tools", "chat", 1, "tool", _tools),
    Row("images", "chat", 1, "image", _images),
    Row("images", "command", 1, "image", _images_ask),
    Row("queries", "embeddings", 1, "text of 12 words", _embeddings(12), 15),
    Row("passages", "embeddings", 20, "texts of 60 words", _embeddings(60)),
    Row(
        "tokenizing", "tokenize", 5000, "words", _reading("/tokenize", lambda t: {"content": t}), 7
    ),
    Row("tokenizing", "messages", 400, "words", _reading("/v1/messages/count_tokens", _message), 7),
    Row("opening", "command", 100, "messages", feature_files.exporting),
    Row("opening", "app", 100, "messages", feature_files.opening),
    Row("searching", "command", 1000, "chats", feature_files.searching),
    Row("searching", "app", 1000, "chats", feature_files.searching_in_app),
    Row("conversion", "command", 20, "layers", feature_files.converting),
)
