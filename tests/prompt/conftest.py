import contextlib

import pytest

from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.prompt.builder import PromptBuilder
from tui.prompt.template import ChatTemplate, Sandbox
from tui.selftest import tiny


@pytest.fixture(scope="session")
def sandbox():
    with contextlib.closing(Sandbox()) as shared:
        yield shared


@pytest.fixture
def build(tmp_path, sandbox):
    opened = []

    def builder(template=tiny.CHATML, n_ctx=256, **model):
        path = tiny.write(tmp_path / f"{len(opened)}.gguf", **model)
        opened.append(NativeModel(path, Options(64, 1)))
        vocab = opened[-1].vocab
        made = PromptBuilder(vocab, ChatTemplate(template, vocab, sandbox), n_ctx)
        made.vocab = vocab
        return made

    yield builder
    for model in opened:
        model.close()
