import asyncio

import pytest

from tests.support import odd_models
from tests.support.chats import contents, store
from tests.support.sessions import ENDLESS, driving, engine_held
from tui.base.errors import DeckError
from tui.decoding.sampling import Sampler
from tui.message import parts
from tui.selftest import tiny
from tui.store.chat import Chat, as_json

pytestmark = pytest.mark.usefixtures("models")


async def test_an_edit_that_is_stopped_before_its_first_token_changes_nothing():
    async with driving(target="big") as user:
        await user.say("one")
        await user.say("two")
        before = user.messages
        user.conversation.edit(user.now.chat.messages[0])
        with engine_held(user.session):
            user.enter("!")
            assert user.messages == ["one!"]
            user.session.stop()
        await user.rest()
        assert user.messages == contents(await user.stored()) == before
        assert user.box == "one!" and user.now.box.edits


async def test_a_stopped_regeneration_stands_beside_the_finished_answer():
    async with driving(target="big", load=ENDLESS["load"]) as user:
        await user.say("one")
        finished = user.messages
        user.session.preferences.change({"sampling.max_tokens": -1, "sampling.temperature": 0})
        user.conversation.regenerate()
        await user.streaming()
        user.session.stop()
        await user.rest()
        assert user.now.last_stats.stop_reason == "cancelled"
        user.conversation.step_version(-1)
        assert user.messages == contents(await user.stored()) == finished


async def test_each_version_keeps_what_followed_it_and_its_own_details():
    async with driving(target="big", draft="small") as user:
        await user.say("one")
        await user.say("two")
        older = user.now.chat.messages
        user.session.set("sampling.seed", 2)
        await user.session.draft_switcher.choose_named("off")
        await user.rest()
        user.conversation.regenerate()
        await user.rest()
        user.conversation.step_version(-1)
        user.conversation.edit(older[0])
        await user.say("!")
        assert len(user.messages) == 2 and user.messages[0] == "one!"
    async with driving(resume=True) as user:
        assert user.messages[0] == "one!"
        user.conversation.step_version(-1)
        assert contents(user.now.chat) == [message.content for message in older]
        assert user.now.chat.messages[3].details == older[3].details
        exported = as_json(await user.stored())
        shown, others = exported.split('"other_versions"')
        assert '"one"' in shown and "one!" not in shown and "one!" in others
        assert user.session.home.chats.summaries("one!")[0].messages == 4
        user.conversation.step_version(1)
        details = user.now.chat.messages[3].details
        assert (details.seed, details.draft, older[3].details.draft) == (2, "off", "small")


async def test_continuing_gives_the_rest_of_the_same_reply_and_counts_it_all():
    async with driving(target="big", sampling={"max_tokens": 240, "min_p": 0.2}) as user:
        await user.say("hello")
        whole = user.now.chat.messages[1]
        user.session.preferences.change({"sampling.max_tokens": 120})
        user.conversation.regenerate()
        await user.rest()
        user.session.set("sampling.seed", -1)
        user.conversation.continue_reply()
        await user.rest()
        continued = (await user.stored()).messages[1]
    assert continued.content == whole.content and continued.details.seed == whole.details.seed
    assert "240 tokens" in continued.details.stats.summary()
    assert continued.details.stats.prompt_tokens == whole.details.stats.prompt_tokens
    assert sum(span.length for span in continued.details.spans) == len(whole.content)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (
            ["<|channel|>", *"analysis", "<|message|>"],
            ["<|end|>", "<|start|>", *"assistant", "<|channel|>", *"final", "<|message|>"],
        ),
        (["<|channel>", *"thought\n"], ["<channel|>"]),
        (["[THINK]"], ["[/THINK]"]),
    ],
    ids=["gpt-oss", "gemma", "magistral"],
)
@pytest.mark.parametrize("cut", [2, 6], ids=["in the reasoning", "in the answer"])
async def test_reasoning_is_continued_in_the_models_own_notation(
    home, monkeypatch, opening, closing, cut
):
    markers = [piece for piece in opening + closing if len(piece) > 1]
    tokens = tiny.vocabulary([*dict.fromkeys(markers), "<|return|>", "<|call|>"])
    tiny.write(home.paths.models / "thinker.gguf", tokens=tokens)
    spelling = {"\n": "Ċ", " ": "Ġ"}
    pieces = [*opening, *"hm \n", *closing, *"yes!", "<|im_end|>"]
    script = [tokens.index(spelling.get(piece, piece)) for piece in pieces]
    prompt = []

    def pick(_sampler, _logits, history):
        prompt[:] = prompt or history
        written = "".join(tokens[token] for token in history[len(prompt) :])
        starts = ["".join(tokens[token] for token in script[:end]) for end in range(len(script))]
        return script[starts.index(written)]  # so any other notation fails

    limit = len(opening) + cut + (len(closing) if cut > 4 else 0)
    async with driving(target="thinker", draft="off", sampling={"max_tokens": limit}) as user:
        monkeypatch.setattr(Sampler, "pick", pick)
        await user.say("well?")
    async with driving(resume=True, sampling={"max_tokens": 99}) as user:
        user.conversation.continue_reply()
        await user.rest()
        notation = parts.Notation("".join(opening), "".join(closing))
        expected = (parts.Reasoning("hm \n", True, notation), parts.Text("yes!"))
        assert not user.told and (await user.stored()).messages[1].parts == expected


async def test_a_refused_edit_comes_back_as_an_edit():
    async with driving(target="big", load={"ctx_size": 256}) as user:
        await user.say("hello")
        before = user.messages
        user.conversation.edit(user.now.chat.messages[0])
        await user.say("x" * 300)
        assert "too long" in user.told[-1] and user.now.box.edits
        assert user.box == "hello" + "x" * 300 and contents(await user.stored()) == before


async def test_a_queued_edit_that_is_given_back_is_still_an_edit():
    async with driving(target="big", **ENDLESS) as user:
        user.enter("one")
        await user.streaming()
        user.conversation.edit(user.now.chat.messages[0])
        user.enter("!")
        user.session.stop()
        await user.rest()
        user.session.set("sampling.max_tokens", 4)
        await user.say()
        assert user.messages[0] == "one!" and len(user.messages) == 2


async def test_typed_text_makes_way_for_an_edit_and_comes_back():
    async with driving(target="big") as user:
        await user.say("one")
        user.type("half a thought")
        user.conversation.edit(user.now.chat.messages[0])
        await user.say("!")
        assert user.messages[0] == "one!" and user.box == "half a thought"


async def test_a_full_chat_says_so_and_keeps_every_message():
    async with driving(target="big", load={"ctx_size": 128}) as user:
        for _ in range(4):
            await user.say("hello")
        assert "outgrown the context" in user.told[0]
        assert len((await user.stored()).messages) == 8


async def test_the_loaded_model_answers_when_its_file_is_gone(models):
    async with driving(target="big", draft="small") as user:
        models["big"].unlink()
        await user.say("hello")
        assert len(user.messages[1]) == 24 and not user.told


async def test_a_new_chat_stops_the_reply_and_nothing_else_is_allowed_meanwhile():
    async with driving(target="big", **ENDLESS) as user:
        user.enter("one")
        await user.streaming()
        with pytest.raises(DeckError, match="being written"):
            user.conversation.regenerate()
        user.enter("two")
        await user.conversation.open(Chat())
        await user.rest()
        assert (user.messages, user.box) == ([], "two")


async def test_a_message_sent_while_a_new_chat_opens_goes_to_that_chat():
    async with driving(target="big") as user:
        with engine_held(user.session):
            user.enter("old")
            opening = asyncio.create_task(user.conversation.open(Chat()))
            await asyncio.sleep(0)
            user.enter("new")
        await opening
        await user.rest()
        assert user.messages[::2] == ["new"] and len(user.messages) == 2


async def test_two_copies_that_continue_one_reply_each_make_a_version(home):
    store(home.chats, "q", "it began")
    async with (
        driving(target="big", resume=True, sampling={"seed": 1}) as first,
        driving(target="big", resume=True, sampling={"seed": 2}) as second,
    ):
        for user in (first, second):
            user.conversation.continue_reply()
            await user.rest()
    replies = [m.content for m in home.chats.load(1).tree.messages.values()][1:]
    assert sorted(replies) == sorted({first.messages[1], second.messages[1]})


async def test_a_chat_keeps_its_system_prompt_unless_another_was_meant_for_it(home):
    store(home.chats, "ahoy", "arr", system="pirate")
    home.profiles.save("gone", {"target": "nowhere.gguf"})
    async with driving(target="big", resume=True) as user:
        user.session.target_switcher.open_profile("gone")
        await user.rest()
        assert user.now.requested.settings.system == "pirate"
        await user.conversation.open(Chat())
        user.session.set("system", "for the new chat")
    async with driving(resume=True) as user:
        assert user.now.requested.settings.system == "pirate"
        user.session.set("system", "for this chat")
    async with driving(resume=True) as user:
        assert user.now.requested.settings.system == "for this chat"


async def test_other_versions_and_other_chats_are_recalled_until_they_are_deleted():
    async def lookups_hits():
        await user.say("Tell me about a harbour.")
        return user.now.last_stats.accepted

    always = {"speculation": {"draft_tokens": 4}, "sampling": {"max_tokens": 60}}
    async with driving(target="big", **always) as user:
        unaided = await lookups_hits()
        user.conversation.regenerate()
        await user.rest()
        assert user.now.last_stats.accepted > unaided + 15
        chats = [await user.session.archive.open_chat()]
        await user.conversation.open(Chat())
        assert await lookups_hits() > unaided + 15
        for chat in (*chats, await user.session.archive.open_chat()):
            await user.session.archive.delete(chat)
        assert await lookups_hits() < unaided + 5


async def test_a_reply_that_runs_out_while_reasoning_says_what_to_do(home):
    odd_models.write_reciter(
        home.paths.models / "thinker.gguf", ["<think>", "a", "b", "</think>", "c"]
    )
    async with driving(target="thinker", sampling={"max_tokens": 3, "temperature": 0}) as user:
        await user.say("hi")
        assert "/continue goes on" in user.told.pop()
        user.conversation.continue_reply()
        await user.rest()
        assert user.messages[-1].endswith("</think>c") and not user.told
