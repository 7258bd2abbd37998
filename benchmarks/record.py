"""Record what a target writes and what drafts would have guessed, for `benchmarks.replay`.

python -m benchmarks.record OUT.pickle TARGET.gguf DRAFT.gguf [DRAFT.gguf ...]
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from tui.bench import suite
from tui.config.settings import Sampling
from tui.decoding.caches.kv_cache import KVCache, shared_prefix
from tui.decoding.caches.table import cache_for
from tui.decoding.sampling import Sampler
from tui.library.header import read_header
from tui.message.parts import Turn
from tui.monitor.cpu import default_threads
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.prompt.builder import PromptBuilder
from tui.prompt.template import ChatTemplate, Sandbox

TOKENS, KEPT, SEED = 128, 48, 1
_WINDOWS = (16, 32, 64, 128, 256)
_PAGE_CHARACTERS = 2800
_ABOUT_PAGES = {
    "ssh": "Summarise this page.\n\n{}",
    "drafts": "{}\n\nWhen does speculation pay?",
    "gpus": "{}\n\nSummarise this page for a beginner.",
    "troubleshooting": "List the problems that this page covers.\n\n{}",
    "how-it-works": "{}\n\nWhy is the text the same with any draft?",
}


def _cases() -> list[suite.Case]:
    cases = suite.built_in(Path(__file__).with_name("tuning.toml"))
    for page, question in _ABOUT_PAGES.items():
        text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text(encoding="utf-8")
        cases.append(
            suite.Case("long", (Turn.of("user", question.format(text[:_PAGE_CHARACTERS])),))
        )
    return cases


def _top(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids = np.argpartition(logits, -KEPT)[-KEPT:].copy()
    return ids, logits[ids]


def _prefill(cache: KVCache, prompt: list[int]) -> np.ndarray:
    """The logits after the prompt."""
    cache.rewind(min(shared_prefix(cache.tokens, prompt), len(prompt) - 1))
    while len(cache) < len(prompt):
        logits = cache.forward(prompt[len(cache) :][: cache.model.batch], 1)
    return np.asarray(logits[0])


def _follow(model: NativeModel, prompt: list[int], reply: list[int]) -> list[object]:
    """A model's best logits before each token of a given reply."""
    cache = cache_for(model)
    model.truncate(0)
    rows: list[object] = [_top(_prefill(cache, prompt))]
    for start in range(0, len(reply), 32):
        chunk = reply[start : start + 32]
        rows += [_top(row) for row in cache.forward(chunk, len(chunk))]
    return rows


def _by_window(model: NativeModel, prompt: list[int], reply: list[int]) -> dict[int, list[object]]:
    """`_follow`, by how many of the prompt's tokens the draft has read."""
    windows = [*(window for window in _WINDOWS if window < len(prompt)), len(prompt)]
    return {n: _follow(model, prompt[:1] + prompt[1 - n :], reply) for n in windows}


def main(out: Path, target_path: Path, *draft_paths: Path) -> None:
    options = Options(2048, default_threads(), mmap=False, own_kernels=True)
    target = NativeModel(target_path, options)
    drafts = {path.stem: NativeModel(path, options) for path in draft_paths}
    source = read_header(target_path).text("tokenizer.chat_template")
    builder = PromptBuilder(target.vocab, ChatTemplate(source, target.vocab, Sandbox()), 2048)
    cache, traces = cache_for(target), []
    for index, case in enumerate(_cases()):
        prompt = builder.build(None, case.turns).tokens
        for temperature in (0.0,) if index % 2 else (0.0, 0.8):
            sampler = Sampler(Sampling(temperature=temperature), SEED)
            tokens = [*prompt, sampler.pick(_prefill(cache, prompt), prompt)]
            while len(tokens) < len(prompt) + TOKENS and not target.vocab.ends_turn(tokens[-1]):
                tokens.append(sampler.pick(cache.forward(tokens[-1:], 1)[0], tokens))
            reply = tokens[len(prompt) :]
            guesses = {name: _by_window(draft, prompt, reply) for name, draft in drafts.items()}
            trace = {"prompt": prompt, "reply": reply, "drafts": guesses}
            traces.append({"workload": case.workload, "temperature": temperature, **trace})
            print(case.workload, temperature, len(reply), flush=True)
    out.write_bytes(pickle.dumps(traces))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
