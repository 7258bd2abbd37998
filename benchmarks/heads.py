"""Our heads' guesses beside those of llama.cpp's own driver, on the tests' tiny models."""

import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import common
from benchmarks.common import Choices
from tui.config.settings import LoadSettings, Sampling, Settings, Speculation
from tui.decoding.planning.planner import Planner
from tui.engine.draft import HEAD, DraftModel
from tui.engine.request import Request, TokenIds
from tui.selftest import wired_features, wired_mtp

_GUESSES, _TOKENS = 3, 240
_COMPARED = 170  # of the guesses: the two cut their last rounds differently
_STIRS = (0.3, 1.0)  # some guesses are right; all hang on the cache and on every position
_PROMPT = list(range(70, 110))
_FIRST_CHOICE = re.compile(r"draft candidate +0, pos +\d+: +(\d+)")
# The DFlash2 driver logs no guesses, so they are read from the batches after its warm-up.
_VERIFIED = re.compile(r" [1-3]: id = +(\d+) .*pos = +\d\d.*output = 1")

Run = tuple[list[int], list[int]]  # the reply, and every guess that was made for it


def _ours(target: Path, head: Path | None) -> Run:
    draft = DraftModel(common.model(str(head))) if head else HEAD
    speculation = Speculation(lookup=False, draft_tokens=_GUESSES, exact=False)
    guessed, learn = list[int](), Planner.learn

    def recording(planner: Planner, *arguments: Any) -> None:
        guessed.extend(draft_token.token for draft_token in planner.draft)
        learn(planner, *arguments)

    load = LoadSettings(kernels="stock", threads=1)
    # With a time limit on its prefill, a head would skip part of the prompt on a busy machine.
    unlimited = mock.patch("tui.decoding.planning.planner._FIXED_PREFILL", 1e9)
    with unlimited, common.running(common.model(str(target)), load=load) as runner:
        runner.switch_draft(draft, speculation).result()
        settings = Settings(sampling=Sampling(temperature=0, max_tokens=_TOKENS))
        with mock.patch.object(Planner, "learn", recording):
            job = runner.generate(Request(TokenIds(_PROMPT), settings), lambda event: None)
            return job.result().tokens, guessed


def _theirs(server: Path, spec_type: str, target: Path, head: Path | None) -> Run:
    port, log = common.free_port(), target.with_suffix(".log")
    flags = f"--host 127.0.0.1 --port {port} -c 1024 -np 1 -t 1 -v --spec-type draft-{spec_type}"
    flags += f" --spec-draft-n-max {_GUESSES} --spec-draft-p-min 0"
    # For a checkpoint the server splits a hybrid target's prompt, which changes EAGLE-3's guesses.
    flags += " --ctx-checkpoints 0"
    command = [server, "-m", target, *(("-md", head) if head else ()), *flags.split()]
    asked = {"prompt": _PROMPT, "n_predict": _TOKENS, "temperature": 0, "return_tokens": True}
    env = os.environ | {"LLAMA_BATCH_DEBUG": "2"}
    with (
        log.open("wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=env) as process,
    ):
        try:
            url = common.wait_for_server(process, port)
            request = urllib.request.Request(f"{url}/completion", json.dumps(asked).encode())
            with common.direct.open(request) as response:
                tokens = json.load(response)["tokens"]
        finally:
            process.terminate()
    logged = log.read_text(errors="replace")
    if spec_type != "dflash2":
        return tokens, [int(token) for token in _FIRST_CHOICE.findall(logged)]
    batches = (part.partition("input batch info")[0] for part in logged.split("added ubatch")[1:])
    return tokens, [int(token) for batch in batches for token in _VERIFIED.findall(batch)]


def heads(choices: Choices) -> None:
    if choices.server is None:
        common.progress("skipping heads: see --server")
        return
    rows = []
    kinds = [(wired_mtp, kind, "mtp") for kind in wired_mtp.KINDS]
    kinds += [(wired_features, kind, kind.split("-")[0]) for kind in wired_features.KINDS]
    for models, kind, spec_type in kinds:
        for stir in _STIRS:
            with common.scratch() as folder:
                files = models.write(folder, kind, stir=stir)
                reply, ours = _ours(*files)
                expected, theirs = _theirs(choices.server, spec_type, *files)
            same = sum(a == b for a, b in zip(ours[:_COMPARED], theirs[:_COMPARED], strict=True))
            figures = (f"{same} of {_COMPARED}", len(set(ours[:_COMPARED])))
            rows.append((kind, stir, "yes" if reply == expected else "no", *figures))
    head = ("Head", "stir", "same reply", "same guesses", "distinct tokens")
    common.table("Guesses against llama.cpp's driver", head, rows)
