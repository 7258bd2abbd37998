"""A draft model with another tokenizer, through the real library."""

import pytest

from tests.support.runs import as_draft, ask, running, switch
from tui.config.settings import Speculation
from tui.engine.draft import LOOKUP, OFF
from tui.engine.foreign_model import ForeignModel
from tui.selftest import tiny

ALWAYS = Speculation(lookup=False, draft_tokens=3)


@pytest.fixture
def twin(tmp_path):
    """The model `big`, with its tokens under other ids."""
    tokens, others = tiny.vocabulary(), tiny.foreign_vocabulary()
    order = [tokens.index(token) for token in others]
    spoken = b"abcdefghijklmnopqrsuvwxyz .,"
    tensors = list(tiny.tensors_of("dense", len(tokens), spoken=spoken.translate(None, b"hnr")))
    facts = {f"llama.{key}": value for key, value in tiny.facts_of("dense", 1024).items()}
    target = tiny.save(tmp_path / "t.gguf", "llama", facts | tiny.tokenizer(tokens), tensors, True)
    moved = [
        (n, v[order] if n in ("token_embd.weight", "output.weight") else v) for n, v in tensors
    ]
    return target, tiny.save(
        tmp_path / "d.gguf", "llama", facts | tiny.tokenizer(others), moved, True
    )


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 1.5, "repeat_penalty": 1.3},
        {"json_schema": '{"type": "string", "pattern": "^[a-g ]{60}$"}'},
    ],
    ids=["greedy", "sampled", "schema"],
)
def test_the_same_model_under_other_ids_is_accepted(home, twin, sampling):
    with running(home, twin[0]) as runner:
        plain = ask(runner, "hi", **sampling)
    with running(home, *twin, ALWAYS) as runner:
        reply = ask(runner, "hi", **sampling)
    drafted, accepted = reply.stats.by_source["draft"]
    assert reply.tokens == plain.tokens and accepted > 0.6 * drafted > 10


def test_it_joins_in_mid_reply_and_after_an_edit(home, twin):
    draft = as_draft(home, twin[1])
    with running(home, twin[0], LOOKUP, ALWAYS) as runner:
        switch(runner, OFF, ALWAYS).result()
        plain = [ask(runner, text).tokens for text in ("hi", "ho")]

        def listen(event):
            if getattr(event, "stats", None) and event.stats.tokens == 10:
                switch(runner, draft, ALWAYS)

        replies = [ask(runner, "hi", listen=listen), ask(runner, "ho")]
    assert [reply.tokens for reply in replies] == plain
    assert min(reply.stats.by_source["draft"][1] for reply in replies) > 10


@pytest.mark.parametrize(
    ("template", "seen"),
    [
        ("{% for m in messages %}[{{ m.content }}]{% endfor %}", "[why?][so][and?]"),
        ("{{ 1 / 0 }}", "<|im_start|>user\nwhy?<|im_end|>\n<|im_start|>assistant\nso<|im_end|>"),
    ],
    ids=["its own", "broken"],
)
def test_the_draft_sees_the_chat_in_its_own_template(
    home, models, tmp_path, monkeypatch, template, seen
):
    draft = tiny.write(tmp_path / "d.gguf", tokens=tiny.foreign_vocabulary(), template=template)
    prompts, draft_prompt = [], ForeignModel._own_prompt

    def watched(model, prompt):
        tokens = draft_prompt(model, prompt)
        prompts.append(b"".join(map(model.vocab.piece, tokens)).decode())
        return tokens

    monkeypatch.setattr(ForeignModel, "_own_prompt", watched)
    with running(home, models["big"], draft, ALWAYS) as runner:
        assert ask(runner, "why?", "<think>hm</think>so", "and?").stats.drafted
    assert prompts[-1].startswith(seen)


@pytest.mark.real
def test_granite_drafts_for_smollm2(home, real_pair, real_granite):
    prompt, four = (
        "Write a Python function that sums 120, 2024 and 35.",
        Speculation(lookup=False, draft_tokens=4),
    )
    with running(home, real_pair[0], real_granite, four) as runner:
        drafted = ask(runner, prompt, temperature=0, max_tokens=40)
        switch(runner, OFF, four).result()
        assert ask(runner, prompt, temperature=0, max_tokens=40).tokens == drafted.tokens
    assert drafted.stats.by_source["draft"][1] > 12
