"""Mutating valid files to see that our readers refuse them cleanly."""

import contextlib
import json
import random
import re
from pathlib import Path

import numpy as np

from tests.support import checkpoint
from tui.base.errors import DeckError
from tui.config import layers, settings
from tui.hub.safetensors import read_index
from tui.library import pairing, placement
from tui.library.describe import describe
from tui.library.devices import Device
from tui.library.ollama import read_manifest
from tui.selftest import tiny
from tui.store import documents

_BYTES = [bytes(8), b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x01\0\0\0", b"\x09\0\0\0", b"\x08\0\0\0"]
_WORDS = ["-1", "0", "1e999", "nan", "9" * 5000, "true", "null", "[]", "{}", '""', '"\\u0000"']
_WORDS += ["[" * 3000, '"\\ud800"', "[[1]]", '"~x/y"', "{a=1}", "1979-05-27", '"../.."', "1.5"]


def _header(path):
    model = describe(path)
    model.require_usable()
    card = Device("G", "gpu", 1 << 30, 1 << 30)
    placement.plan(model, model, [card], 0, settings.LoadSettings())
    pairing.judge(describe(path.with_name("original")), model)


def _tensors(path):
    for tensor in read_index(path).values():
        tensor.read(np.float16)


def _manifest(path):
    if read_manifest(path.parent, path) is None:
        raise DeckError("It names no model.")


def _settings(path):
    layers.build(documents.read_config(path))


def sample(reader, folder):
    """A valid file, and how far into it the part worth changing reaches."""
    if reader == "headers":
        data = tiny.write(folder / "original", quantized=True).read_bytes()
        return data, data.rindex(b"blk.") + 64
    if reader == "safetensors":
        data = checkpoint.safetensors(
            {"a": np.ones((2, 3), np.float32), "b": np.ones(4, np.float32)}
        )
    elif reader == "manifests":
        layer = {
            "mediaType": "application/vnd.ollama.image.model",
            "digest": "sha256:ab",
            "size": 1,
        }
        data = json.dumps({"schemaVersion": 2, "layers": [layer]}).encode()
    else:
        example = (Path(__file__).parents[2] / "config.example.toml").read_bytes()
        data = re.sub(rb"(?m)^# (?=\w+ = )|^#.*\n", b"", example)
    return data, len(data)


READERS = {
    "headers": _header,
    "safetensors": _tensors,
    "manifests": _manifest,
    "settings": _settings,
}


def mutate(data, reach, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at = rng.randrange(min(reach, len(data)) + 1)
        words = list(re.finditer(rb'"[^"\n]*"|[\w.]+', bytes(data[at : at + 80])))
        match rng.randrange(6):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1 | 2:
                value = rng.choice(_BYTES)
                data[at : at + len(value)] = value
            case 3 if words:
                start, end = rng.choice(words).span()
                data[at + start : at + end] = rng.choice(_WORDS).encode()
            case 4:
                del data[at : at + rng.choice((1, 8, len(data)))]
            case _:
                data[at:at] = data[rng.randrange(at + 1) :][:40]
    return bytes(data)


def attempts(reader, folder, seed):
    """Yields, for ever, whether each mutant was read. Any error but a DeckError escapes."""
    (data, reach), rng, path = sample(reader, folder), random.Random(seed), folder / "mutant"
    path.write_bytes(data)
    READERS[reader](path)
    while True:
        path.write_bytes(mutate(data, reach, rng))
        read = False
        with contextlib.suppress(DeckError):
            READERS[reader](path)
            read = True
        yield read
