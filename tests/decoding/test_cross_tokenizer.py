"""A draft model with another tokenizer. The models are scripted, and the tokenizers llama.cpp's."""

import contextlib
import itertools
import json
import string

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import scripted, vocabs
from tui.config.settings import Sampling
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cross_tokenizer import CrossTokenizerDrafter
from tui.decoding.drafters.retokenizer import PieceTable, Retokenizer
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt
from tui.prompt.vocab import encode_mid_text

WORDS = [" the", " river", " understanding", " return", "2024", "202", "   ", ".\n\n", ":\n", "語"]
PIECES = ["▁t", "▁th", "▁the", "▁u", "▁un", "de", "der", "▁under", "in", "ing", "er", "▁▁", "▁▁▁▁"]
EDGES = {
    "words": " the understanding of the river, the understanding of the sea",
    "digits": "In 2024 the 1202 boats made 20245 trips, and in 2025 some 202024",
    "indentation": "def f():\n    if x:\n        return 1\n    return 2.\n\nthe end.\n\n",
    "leading space": "  the river  runs",
    "split characters": "語 é 🙂🙂 the 日本語 river",
}
texts = st.lists(
    st.sampled_from(
        [*WORDS, " ", "\n", "\t", "\r\n", "1", "é", "🙂", "▁", "\0", "<|im_end|>", "<s>"]
    )
    | st.text(st.characters(codec="utf-8"), max_size=6),
    max_size=20,
)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabs")
    paths = {
        "bpe": vocabs.write_bpe(folder / "bpe.gguf", WORDS),
        "other bpe": vocabs.write_bpe(folder / "other.gguf", [" under", "standing", "    ", "é"]),
        "spm": vocabs.write_sentencepiece(
            folder / "spm.gguf", [*PIECES, "▁", *string.ascii_letters]
        ),
    }
    with contextlib.ExitStack() as stack:
        yield {name: PieceTable(stack.enter_context(vocabs.opened(p))) for name, p in paths.items()}


each_pair = pytest.mark.parametrize(
    ("target", "draft"), list(itertools.permutations(("bpe", "other bpe", "spm"), 2))
)


def knowing(table, text):
    """It goes on with its own tokens of the text, and is lost after any other tokens."""
    own = [1, *encode_mid_text(table.vocab, text), table.vocab.eos]

    def script(tokens):
        logits = np.random.default_rng(len(tokens)).normal(size=table.vocab.size)
        if tokens == own[: len(tokens)] and len(tokens) < len(own):
            logits[own[len(tokens)]] = 30
        return logits

    return script


def run(target, draft, reply, text, lookup=False, temperature=0, **draft_options):
    """The target recites the tokens `reply`. Gives its statistics and the draft model."""
    script = scripted.reciter([1, *reply, target.vocab.eos], target.vocab.size)
    rig = scripted.decoder(
        scripted.Model(script, n_ctx=2048), lookup=lookup, fixed=3, vocab=target.vocab
    )
    small = scripted.Model(knowing(draft, text), **{"n_ctx": 2048, **draft_options})
    costs = DrafterCosts(scripted.SMALL, lambda: 1, lambda: small.clock[0] / 10)
    drafter = CrossTokenizerDrafter(small, draft, target, scripted.own_prompt, costs)
    rig.use([*rig.setup.drafters, drafter])
    tokens, _, stats = scripted.write(rig, [1], temperature=temperature)
    assert tokens == reply and rig.sequence.planner.failure is None
    return stats, small


@each_pair
@pytest.mark.parametrize("edge", EDGES)
def test_a_draft_that_knows_the_text_is_accepted(tables, target, draft, edge):
    """It may miss a token that takes it many, or a space that it would join to the next word."""
    reply = encode_mid_text(tables[target].vocab, EDGES[edge])
    stats, _ = run(tables[target], tables[draft], reply, EDGES[edge])
    least = 1 if edge in ("digits", "split characters") else 0.6
    assert stats.accepted >= least * stats.drafted and stats.accepted >= 0.5 * len(reply)


def test_a_proposal_is_priced_by_the_passes_that_recent_ones_took(tables):
    """The target has one token for "語", and the draft model three."""
    target, draft, text = tables["bpe"], tables["other bpe"], "語" * 30
    small = scripted.Model(knowing(draft, text), n_ctx=2048)
    costs = DrafterCosts(scripted.SMALL, lambda: 1, lambda: small.clock[0] / 10)
    drafter = CrossTokenizerDrafter(small, draft, target, scripted.own_prompt, costs)
    tokens = [1]
    drafter.prepare(Prompt("", [1]))
    drafter.begin(tokens, Sampler(Sampling(temperature=0), 0), None)

    def passes():
        return drafter.cost(tokens).next / costs.curve(1)

    assert passes() == 1
    for token in encode_mid_text(target.vocab, text):
        assert [proposal.token for proposal in drafter.propose(tokens)] == [token]
        tokens.append(token)
        drafter.commit(tokens)
    assert passes() == pytest.approx(3, abs=0.5)
    for _ in range(60):  # rounds without it, after which it is worth a try again
        drafter.commit(tokens)
    assert passes() == 1


def check_any_text(target, draft, chunks, extra, options):
    """The chunks are tokenized one by one, as no tokenizer would, with stray tokens among them."""
    size, reply = target.vocab.size, []
    for chunk, stray in itertools.zip_longest(chunks, extra):
        reply += target.vocab.encode(chunk or "") + ([] if stray is None else [stray % size])
    reply = [token for token in reply if not target.vocab.ends_turn(token)]
    run(target, draft, reply, "".join(chunks), **options)


any_text = given(
    chunks=texts,
    extra=st.lists(st.none() | st.integers(0, 400), max_size=6),
    options=st.fixed_dictionaries(
        {
            "lookup": st.booleans(),
            "temperature": st.sampled_from([0, 0.8]),
            "n_ctx": st.sampled_from([16, 2048]),
            "rewindable": st.booleans(),
        }
    ),
)


@each_pair
@settings(max_examples=25)
@any_text
@example(chunks=["🙂" * 30, " " * 70], extra=[], options={"n_ctx": 16})
def test_no_text_changes_the_reply_or_raises(tables, target, draft, chunks, extra, options):
    check_any_text(tables[target], tables[draft], chunks, extra, options)


@pytest.fixture(scope="module")
def real_tables(real_pair, fetched, tmp_path_factory):
    """SmolLM2's byte-level BPE, and T5's SentencePiece pieces with a fallback to bytes."""
    download = "import huggingface_hub as hub, sys; print(hub.hf_hub_download(*sys.argv[1:]))"
    t5 = json.loads(fetched("-c", download, "google-t5/t5-small", "tokenizer.json").read_bytes())
    pieces = [piece for piece, _ in t5["model"]["vocab"] if not piece.startswith("<")]
    spm = vocabs.write_sentencepiece(tmp_path_factory.mktemp("t5") / "spm.gguf", pieces)
    with vocabs.opened(real_pair[1]) as bpe, vocabs.opened(spm) as sentencepiece:
        yield PieceTable(bpe), PieceTable(sentencepiece)


@pytest.mark.real
@pytest.mark.parametrize("order", [1, -1], ids=["for BPE", "for SentencePiece"])
@settings(max_examples=15)
@any_text
def test_no_text_does_with_real_vocabularies(real_tables, order, chunks, extra, options):
    check_any_text(*real_tables[::order], chunks, extra, options)


@pytest.mark.parametrize("rewindable", [True, False])
def test_a_round_runs_and_tokenizes_only_the_end_of_the_text(tables, monkeypatch, rewindable):
    target, draft, text = tables["bpe"], PieceTable(tables["spm"].vocab), EDGES["words"] * 12
    lengths, encode = [], draft.encode
    monkeypatch.setattr(draft, "encode", lambda data: lengths.append(len(data)) or encode(data))
    stats, small = run(target, draft, target.vocab.encode(text), text, rewindable=rewindable)
    assert stats.accepted > 100 and max(lengths) < 100 and max(small.passes) < 30


@pytest.mark.parametrize("name", ["bpe", "spm"])
@given(chunks=st.lists(st.binary(max_size=5) | st.sampled_from(["🙂".encode(), b" the"])))
def test_retokenizing_loses_no_byte(tables, name, chunks):
    growing = Retokenizer(tables[name], [])
    for chunk in chunks:
        growing.append(chunk)
    assert tables[name].text([*growing.fixed, *growing.tail()]) == b"".join(chunks)
