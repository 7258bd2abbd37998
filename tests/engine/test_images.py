"""Images through tiny projectors, with and without M-RoPE and bidirectional attention."""

import ctypes

import numpy as np
import pytest

from tests.support.runs import on_core, on_target, running, settings
from tests.support.sessions import driving
from tui.base.errors import Cancelled
from tui.config.settings import Speculation
from tui.engine.draft import HEAD, LOOKUP
from tui.engine.jobs import CancelToken
from tui.engine.request import Request
from tui.library.projectors import CannotSee
from tui.message import images
from tui.message.parts import Text, Turn
from tui.native.projector import NativeProjector
from tui.native.runtime import api, mtmd
from tui.prompt.images import position_after
from tui.selftest import tiny, wired_mtp
from tui.selftest.pictures import MODELS, image, write_projector, write_seeing

A, B = image(0), image(1)
FIXED = Speculation(draft_tokens=3, exact=False)


@pytest.fixture
def encoded(monkeypatch):
    """Counts the chunks that are encoded."""
    chunks, encode = [], NativeProjector.encode
    monkeypatch.setattr(NativeProjector, "encode", lambda *a: chunks.append(1) or encode(*a))
    return chunks


def user(*content):
    return Turn("user", tuple(Text(each) if isinstance(each, str) else each for each in content))


def reply(runner, *turns, key=None, **sampling):
    request = Request(list(turns), settings(max_tokens=24, **sampling), chat_key=key)
    return runner.generate(request, lambda _: None).result()


def afresh(runner, *turns):
    on_target(runner, lambda target: target.cache.clear())
    return reply(runner, *turns)


def reference_logits(core, prompt_text, picture):
    """By libmtmd's own tokenizer and loop, as llama.cpp's programs do it."""
    library, native, handle = mtmd(), core.target.model, core.vision._native._handle
    text = prompt_text.replace("[image]", library.mtmd_default_marker().decode()).encode()
    pixels = images.pixels(picture)  # a cast alone wouldn't keep them alive
    data = ctypes.cast(pixels, ctypes.POINTER(ctypes.c_uint8))
    bitmap = library.mtmd_bitmap_init(picture.width, picture.height, data)
    chunks, end = library.mtmd_input_chunks_init(), api.llama_pos()
    source = library.mtmd_input_text(text, len(text), False, True)
    assert not library.mtmd_tokenize(
        handle, chunks, source, ctypes.pointer(ctypes.c_void_p(bitmap)), 1
    )
    core.target.cache.clear()
    context = native.context.handle
    assert not library.mtmd_helper_eval_chunks(handle, context, chunks, 0, 0, 128, True, end)
    logits = native.context.logits(0, 1)[0].copy()
    native.truncate(0)
    return logits, end.value


@pytest.mark.parametrize("kind", MODELS)
def test_the_logits_and_positions_are_those_of_libmtmds_own_loop(home, tmp_path, kind):
    with running(home, write_seeing(tmp_path, kind)) as runner:
        assert runner.pairing.can_see and runner.pairing.projector is None
        prompt = reply(runner, user("see", A, "this")).prompt
        ours = on_target(runner, lambda target: target.cache.prompt_logits)
        theirs, end = on_core(runner, lambda core: reference_logits(core, prompt.text, A))
        assert runner.pairing.projector.ram.weights or runner.pairing.projector.devices
        reply(runner, user("see", B, "this"))
        other = on_target(runner, lambda target: target.cache.prompt_logits)
    assert np.abs(ours - theirs).max() < 0.01 < np.abs(ours - other).max()
    assert position_after(prompt.tokens) == end
    assert (end < len(prompt.tokens)) == (kind == "qwen2vl_merger")


@pytest.mark.parametrize("kind", MODELS)
def test_later_turns_and_edits_encode_nothing_and_match_a_fresh_cache(
    home, tmp_path, kind, encoded
):
    with running(home, write_seeing(tmp_path, kind, quantized=True)) as runner:
        first = reply(runner, user("one ", A, "what is it, at some length?"))
        chunks, said = len(encoded), Turn("assistant", first.parts)
        chats = [
            [user("one ", A, "what is it, at some length?"), said, user("and then?")],
            [user("one ", A, "edited")],
            [user("edited before it ", A, A)],
        ]
        replies = [reply(runner, *chat) for chat in chats]
        assert (
            replies[0].stats.prompt_evaluated
            < len(replies[0].prompt.tokens) - first.prompt.images[A]
        )
        assert [afresh(runner, *chat).text for chat in chats] == [r.text for r in replies]
        assert len(encoded) == chunks > 0
        changed = reply(runner, user("edited before it ", A, B))
        assert len(encoded) == 2 * chunks
        assert changed.text == afresh(runner, user("edited before it ", A, B)).text


@pytest.mark.parametrize("kind", MODELS)
def test_any_draft_gives_the_same_text(home, tmp_path, kind):
    target = write_seeing(tmp_path, kind, quantized=True)
    same = write_seeing(tmp_path / "draft", kind, quantized=True, noise=0.02)
    other = tiny.write(tmp_path / "other.gguf", tokens=tiny.foreign_vocabulary())
    chat = [user("ab ab ", A, "ab ab ", B, "ab")]
    texts = []
    for draft in (None, LOOKUP, same, other):
        with running(home, target, *([draft, FIXED] if draft else [])) as runner:
            written = reply(runner, *chat, repeat_penalty=1.1)
            assert bool(written.stats.drafted) == bool(draft) and runner.pairing.why_plain is None
            texts.append(written.text)
    assert len(set(texts)) == 1


def test_an_mtp_head_drafts_after_an_image_under_m_rope(home, tmp_path):
    target, _ = wired_mtp.write(tmp_path, "inside")
    width = home.catalog.find(str(target)).embedding_width
    write_projector(tmp_path / "mmproj.gguf", "qwen2vl_merger", width)
    with running(home, target) as plain, running(home, target, HEAD, FIXED) as drafting:
        expected, found = (reply(r, user("a", A, "b"), temperature=0) for r in (plain, drafting))
    assert found.tokens == expected.tokens and found.stats.by_source["draft"][1] > 8


@pytest.mark.parametrize("kind", MODELS)
async def test_a_reopened_chat_has_its_image_and_its_kv_cache(home, kind, encoded):
    write_seeing(home.paths.models, kind)
    async with driving(target="seer") as first:
        first.conversation.send((A, Text("what is in it? " * 4)))
        await first.rest()
    chunks = len(encoded)
    async with driving(resume=True) as again:
        await again.say("more")
        question, *_, answer = again.now.chat.messages
        assert question.parts[0] == A and question.details.image_tokens[0] >= 16
        assert len(encoded) == chunks and again.now.pairing.projector
        assert answer.details.stats.prompt_evaluated < 64 and not again.told


def test_cancelling_an_encoding_keeps_nothing_of_it(home, tmp_path):
    with running(home, write_seeing(tmp_path, "qwen2vl_merger")) as runner:
        (cancelled := CancelToken()).cancel()

        def encode(core):
            first = next(token for token in core.vision.tokens(A) if token < 0)
            with pytest.raises(Cancelled):
                core.vision.decoder([A], cancelled)(first, 0, 0)
            return len(core.vision._embeddings)

        assert on_core(runner, encode) == 0 and reply(runner, user(A, "hi")).text


def test_an_image_takes_at_most_half_the_context_or_what_is_set(home, tmp_path):
    target, large = write_seeing(tmp_path, "qwen2vl_merger"), image(size=(400, 400))
    for load, limit in (({}, 512), ({"image_max_tokens": 64}, 64)):
        with running(home, target, **load) as runner:
            assert limit * 0.8 < reply(runner, user(large, "hi")).prompt.images[large] <= limit + 2


def test_a_model_that_cannot_see_refuses_a_new_image_and_names_an_old_one(home, models):
    with running(home, "big") as runner:
        with pytest.raises(CannotSee, match="no vision projector"):
            reply(runner, user(A, "hi"))
        prompt = reply(runner, user(A, "hi"), Turn.of("assistant", "a"), user("go on")).prompt
    assert "[image: 0.png]hi" in prompt.text and "earlier images" in prompt.warning


def test_no_text_can_stand_for_an_image(home, tmp_path):
    with running(home, write_seeing(tmp_path)) as runner:
        tokens = reply(runner, user(f"<__media__>[image]{A.digest}")).prompt.tokens
        assert min(tokens) >= 0 and runner.pairing.projector is None
