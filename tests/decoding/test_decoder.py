import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import CPU, Model, Rig, Vocab, babbler, decoder, drafter, reciter, write
from tui.base.errors import DeckError
from tui.config.settings import Sampling
from tui.decoding.probe import Exactness
from tui.engine.prompt_cache import PromptCache
from tui.message.deltas import TextDelta
from tui.prompt.prompt import Prompt

PROMPT = [1, 2, 3]
samplings = st.fixed_dictionaries(
    {
        "temperature": st.sampled_from([0, 0.8, 2]),
        "top_k": st.sampled_from([0, 3]),
        "top_p": st.sampled_from([1, 0.8]),
        "min_p": st.sampled_from([0, 0.1]),
        "repeat_penalty": st.sampled_from([1, 1.4]),
        "frequency_penalty": st.sampled_from([0, 0.5]),
        "max_tokens": st.integers(0, 50),
        "stop": st.sampled_from([(), ("abc", "ee")]),
    }
)
drafts = st.builds(
    Model,
    st.builds(
        babbler, st.just(0), st.sampled_from([9, 12, 20]), error=st.sampled_from([0, 0.3, 1])
    ),
    n_ctx=st.sampled_from([16, 512]),
    rewindable=st.booleans(),
)


@given(
    st.lists(st.none() | drafts, min_size=1, max_size=3),
    st.booleans(),
    st.none() | st.integers(1, 9),
    st.sampled_from([None, 0, 3]),
    st.sampled_from([24, 512]),
    samplings,
    st.randoms(),
)
def test_no_drafter_changes_the_reply(small, lookup, fixed, rollback, n_ctx, sampling, rng):
    target = Model(babbler(0), n_ctx, rollback is None, rollback=rollback or 0)
    guessing = decoder(target, lookup=lookup, fixed=fixed)
    free = guessing.setup.drafters
    drafters = [[drafter(model, guessing)] if model else [] for model in small]

    def switch():
        if rng.random() < 0.3:
            guessing.use(free + rng.choice(drafters))

    prompt = PROMPT
    for seed in range(3):
        plain = write(decoder(Model(babbler(0), n_ctx)), prompt, seed, **sampling)
        guessed = write(guessing, prompt, seed, switch, **sampling)
        assert guessed[:2] == plain[:2]
        assert guessed[2].stop_reason == plain[2].stop_reason
        assert 0 <= guessed[2].accepted <= guessed[2].drafted
        prompt = [*(prompt + plain[0])[: rng.choice((2, n_ctx - 4))], 5]


def test_a_perfect_draft_is_accepted_whole_at_any_temperature():
    made = decoder(Model(babbler(0)), Model(babbler(0)), fixed=3)
    stats = write(made, PROMPT, temperature=1.5, max_tokens=41)[2]
    assert (stats.drafted, stats.accepted) == (30, 30)
    assert stats.by_position == ((10, 10),) * 3


def test_an_end_token_inside_an_accepted_run_ends_the_reply():
    text = [*PROMPT, 4, 5, 6, 0, 7, 8]
    tokens, _, stats = write(decoder(Model(reciter(text)), Model(reciter(text)), fixed=7), PROMPT)
    assert (tokens, stats.stop_reason) == ([4, 5, 6], "end")


def test_characters_that_span_tokens_come_out_whole():
    pieces = [b"", b"a", b"\xf0\x9f", b"\x99", b"\x82!"]
    made = decoder(Model(reciter([1, 2, 3, 4, 2], 5)), vocab=Vocab(pieces))
    rounds = list(made.generate(Prompt("", [1]), Sampling()))
    assert [delta for r in rounds for delta in getattr(r, "deltas", ())] == [TextDelta("🙂!")]


@pytest.mark.parametrize(("stop", "text"), [("efg", "d"), ("ghx", "defgh"), ("d", "")])
def test_stop_strings_span_tokens_and_are_left_out(stop, text):
    made = decoder(Model(reciter([*PROMPT, 4, 5, 6, 7, 8])))
    assert write(made, PROMPT, stop=(stop,))[1] == text


@pytest.mark.parametrize("rewindable", [True, False])
def test_a_follow_up_reads_only_what_is_new(rewindable):
    made = decoder(Model(babbler(0), rewindable=rewindable), Model(babbler(0, error=0.3)), fixed=3)
    reply = write(made, PROMPT, max_tokens=30)[0]
    assert write(made, [*PROMPT, *reply, 1, 2], max_tokens=1)[2].prompt_evaluated == 3


def test_guesses_stop_at_the_end_of_the_context():
    made = decoder(Model(babbler(0), n_ctx=20), Model(babbler(0)), fixed=15)
    tokens, _, stats = write(made, PROMPT)
    assert (len(tokens), stats.stop_reason) == (17, "context_full")


def test_a_draft_that_fails_is_dropped_and_the_reply_goes_on():
    def fail(*_):
        raise DeckError("out of memory")

    draft = Model(babbler(0))
    draft.decode = fail
    made = decoder(Model(babbler(0)), draft, fixed=3)
    plain = write(decoder(Model(babbler(0))), PROMPT, max_tokens=9)[0]
    assert write(made, PROMPT, max_tokens=9)[0] == plain
    assert str(made.sequence.planner.failure) == "out of memory"


def test_a_width_that_is_not_exact_marks_the_reply():
    made = decoder(Model(babbler(0)), Model(babbler(0)), fixed=3)
    assert write(made, PROMPT, max_tokens=9)[2].exact
    made.losslessness.note_probe(Exactness((1, 2)))
    assert not write(made, PROMPT, max_tokens=9)[2].exact


def test_a_drafts_window_does_not_outlive_its_text():
    draft = Model(babbler(0), n_ctx=256)
    made = decoder(Model(babbler(0), n_ctx=2048), draft, fixed=2)
    write(made, [3] * 600, max_tokens=5)
    write(made, [4] * 480, max_tokens=5)
    assert len(draft.held) > 100


@pytest.mark.parametrize(("fixed", "copied"), [(3, False), (4, True)])
def test_a_recurrent_target_is_copied_only_for_passes_that_it_cannot_roll_back(fixed, copied):
    costs = dict.fromkeys(range(1, 9), 1.0)
    target = Model(babbler(0), rewindable=False, costs=costs, rollback=3)
    stats = write(
        decoder(target, Model(babbler(0, error=0.4)), fixed=fixed), PROMPT, max_tokens=60
    )[2]
    assert 0 < stats.accepted < stats.drafted
    assert bool(target.snapshots) == copied


@pytest.mark.parametrize("rollback", [0, 7])
@pytest.mark.parametrize("cut", range(1, 9))
def test_a_recurrent_target_cuts_the_next_prompt_alike_with_any_draft(cut, rollback):
    def evaluated(draft):
        made = decoder(Model(babbler(0), rewindable=False, rollback=rollback), draft, fixed=5)
        prompt = PROMPT * 9
        reply = write(made, prompt, max_tokens=20 + cut)[0]
        return write(made, [*prompt, *reply[:-2], 11, 11, 11], max_tokens=1)[2].prompt_evaluated

    assert evaluated(None) == evaluated(Model(babbler(0, error=0.4)))


@pytest.mark.parametrize("is_probed", [False, True])
def test_a_pass_that_is_not_batch_invariant_ends_an_unprobed_claim_to_be_exact(is_probed):
    made = decoder(Model(babbler(0)), Model(babbler(0)), fixed=3)
    made.losslessness.probed = Exactness(tuple(CPU)) if is_probed else None
    assert write(made, PROMPT, max_tokens=9)[2].exact
    made.model.batch_invariant = False
    assert write(made, PROMPT, max_tokens=9)[2].exact == is_probed


def batch_of(target, prompts, error, fixed=None, tokens=30):
    """Each prompt's reply, when all of them share the passes."""
    rig = Rig(target, Vocab(), fixed, slots=len(prompts))
    for slot in range(len(prompts) if error is not None else 0):
        rig.use([drafter(Model(babbler(0, error=error)), rig)], slot)
    sampling = Sampling(seed=7, max_tokens=tokens)
    jobs = [rig.add(Prompt("", prompt), sampling, lambda event: None).job for prompt in prompts]
    while rig.scheduler.running or rig.scheduler.waiting:
        rig.step()
    return [job.result() for job in jobs]


@pytest.mark.parametrize("fixed", [None, 2, 7])
@pytest.mark.parametrize("rollback", [None, 0, 3])
def test_sequences_that_share_passes_write_what_they_write_alone(rollback, fixed):
    prompts = ([1, 2, 3], [4, 5], [6] * 70)
    alone = [write(decoder(Model(babbler(0))), p, 7, max_tokens=30)[0] for p in prompts]
    flat = dict.fromkeys((*range(1, 9), 32), 1.0)
    target = Model(babbler(0), rewindable=rollback is None, rollback=rollback or 0, costs=flat)
    replies = batch_of(target, prompts, 0.3, fixed)
    assert [reply.tokens for reply in replies] == alone
    assert all(reply.stats.accepted for reply in replies) and len(target.passes) < 45


@pytest.mark.parametrize(
    ("costs", "error", "least"),
    [(CPU, 0, 1.1), (CPU, 0.3, 0.97), (CPU, 1, 0.97), ({1: 1.0, 4: 1.02, 32: 1.3}, 0, 2)],
)
def test_a_batch_gains_from_drafts_where_it_can_and_is_never_much_slower(costs, error, least):
    def seconds(error):
        target = Model(babbler(0), n_ctx=1024, costs=costs)
        batch_of(target, ([1, 2], [3, 4]), error, tokens=300)
        return target.clock[0]

    assert seconds(None) / seconds(error) > least


def test_a_failed_admission_leaves_the_other_slots_alone(monkeypatch):
    rig, heard = Rig(Model(babbler(0)), Vocab(), slots=2), []
    first = rig.add(Prompt("", PROMPT), Sampling(seed=0, max_tokens=20), heard.append)
    for _ in range(10):
        rig.step()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PromptCache, "take_slot", lambda *_: 1 / 0)
        rig.add(Prompt("", [4]), Sampling(seed=0), heard.append)
        rig.step()
    assert rig.target.cache.tokens == first.tokens[:-1] and len(first.reply_tokens) == 11
