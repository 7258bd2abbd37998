"""Replaying a recorded command line or request, and comparing the answer with the recorded one.

A recording is one line of JSON. Beside its input and its `status`, it may have:

- `text`: the whole of stdout
- `json`: the whole of the answer's JSON
- `values`: part of that JSON, since a later release may add keys
- `keys`: dotted paths that the JSON must have, whatever their values
- `now`: what to expect instead, where that release refused something that is now possible
"""

import contextlib
import io
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
from unittest import mock

from tests.support.terminal import DRAFTDECK

_DELTAS = (".delta", "block_delta")


def read(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    recorded = (json.loads(os.path.expandvars(line)) for line in lines)
    return [_with_input(then, then["now"]) if "now" in then else then for then in recorded]


def _with_input(then, expected):
    return {key: then[key] for key in ("line", "serve", "route", "body") if key in then} | expected


def key_paths(value, at=""):
    if isinstance(value, dict):
        return {
            p for key, item in value.items() for p in {at + key, *key_paths(item, f"{at}{key}.")}
        }
    return {p for item in value for p in key_paths(item, at)} if isinstance(value, list) else set()


def restricted(value, like):
    """`value` without the keys that `like` lacks, at any depth."""
    if isinstance(value, dict) and isinstance(like, dict):
        return {key: restricted(item, like[key]) for key, item in value.items() if key in like}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(restricted, value, like))
    return value


def check_json(answer, recording):
    """A later release may add keys."""
    for kind in recording.keys() & {"json", "values"}:
        assert restricted(answer, recording[kind]) == recording[kind], recording
    assert key_paths(answer) >= set(recording.get("keys", ())), recording


def run(cli, recording):
    stdin = io.TextIOWrapper(io.BytesIO(recording.get("stdin", "").encode()))
    with mock.patch("sys.stdin", stdin):
        return cli(*shlex.split(recording["line"]))


@contextlib.contextmanager
def serve_command(flags):
    """Runs `draftdeck serve` on a free port, and gives its URL."""
    command = [*DRAFTDECK, "serve", "--port", "0", *shlex.split(flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"(http://\S+)/v1", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield found[1]
        finally:
            process.send_signal(signal.SIGINT)


def request(http, recording):
    """The body is the JSON of `body` and then `padding` spaces, or else the text `raw`."""
    method, path = recording["route"].split()
    body = json.dumps(recording["body"]) if "body" in recording else recording.get("raw", "")
    body += " " * recording.get("padding", 0)
    return http.build_request(method, path, content=body, headers=recording.get("headers"))


def answer(response):
    """The response's media type, and its JSON."""
    media_type, text = response.headers["content-type"].partition(";")[0], response.text
    return media_type, _stream(text) if media_type == "text/event-stream" else json.loads(text)


def _named_events(events):
    """The names in their order, with no repeats in a row, and the last event of each name."""
    named = [re.fullmatch(r"event: (\S+)\ndata: (.*)", event).groups() for event in events]
    return {
        "names": [name for name, _ in itertools.groupby(name for name, _ in named)],
        "last": {name: json.loads(data) for name, data in named if not name.endswith(_DELTAS)},
    }


def _stream(text):
    """Where a stream is cut into chunks depends on timing, so its deltas are joined."""
    events = text.removesuffix("\n\n").split("\n\n")
    if events[0].startswith("event: "):
        return _named_events(events)
    assert all(event.startswith("data: ") for event in events), text
    done = events[-1] == "data: [DONE]"
    chunks = [json.loads(event.removeprefix("data: ")) for event in events[: -1 if done else None]]
    choices = [choice for chunk in chunks for choice in chunk.get("choices", ())]
    joined = {}
    for choice in choices:
        delta = choice["delta"] if "delta" in choice else {"text": choice["text"]}
        for name, piece in delta.items():
            joined[name] = joined.get(name, "") + piece
    return {
        "first": chunks[0],
        "joined": joined,
        "finish_reasons": [c["finish_reason"] for c in choices if c["finish_reason"]],
        "last": chunks[-1],
        "done": done,
    }
