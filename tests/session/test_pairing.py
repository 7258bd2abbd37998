"""What was asked for, what is in effect, and what is saved."""

import asyncio
import time

import pytest

from tests.support import odd_models
from tests.support.sessions import ENDLESS, driving, engine_held, until
from tui.base.errors import OutOfMemory
from tui.engine.draft import LOOKUP, OFF
from tui.monitor.readings import Memory
from tui.selftest import tiny, wired_mtp

pytestmark = pytest.mark.usefixtures("models")


@pytest.fixture
def hollow(home):
    """A draft that passes for compatible, and can't be loaded."""
    return tiny.write(
        home.paths.models / "hollow.gguf", quantized=True, metadata=odd_models.FAILS_LATE
    )


@pytest.mark.parametrize("draft", ["hollow", "gone", "foreign", "small"])
async def test_saving_writes_only_what_the_user_changed(home, hollow, draft):
    home.paths.profiles.mkdir()
    original = f'# for work\ntarget = "big"\ndraft = "{draft}"  # the quick one\n'
    (path := home.profiles.path("p")).write_text(original)
    for options in ({"profile": "p"}, {}):  # by name, and then as the last pairing
        async with driving(**options) as user:
            assert user.now.pairing.draft.label == (
                draft if draft in ("small", "foreign") else "lookup only"
            )
            user.session.set("speculation.draft_tokens", 2)
            await user.rest()
            await user.session.preferences.save("p")
            assert not user.now.requested.unsaved
        assert path.read_text().startswith(original) and "draft_tokens = 2" in path.read_text()


async def test_a_draft_that_is_left_and_chosen_again_keeps_its_name(home):
    home.profiles.save("p", {"target": "big", "draft": "small"})
    async with driving(profile="p") as user:
        await user.session.draft_switcher.cycle(1)
        assert "draft" in user.now.requested.unsaved
        await user.session.draft_switcher.cycle(-1)
        assert "draft" not in user.now.requested.unsaved


async def test_an_unsaved_setting_is_back_with_continue_and_only_then(home):
    async with driving(target="big") as user:
        user.session.set("sampling.top_k", 7)
    async with driving() as user:
        assert (user.now.requested.settings.sampling.top_k, user.now.requested.unsaved) == (40, ())
    async with driving(resume=True) as user:
        assert user.now.requested.settings.sampling.top_k == 7
        assert user.now.requested.unsaved == ("sampling.top_k",)
        await user.session.preferences.save("p")
    assert home.profiles.load("p")["sampling"]["top_k"] == 7 and not home.state.read().unsaved


async def test_running_out_of_memory_in_calibration_is_told(monkeypatch):
    def calibrate(*_):
        raise OutOfMemory("Out of memory while running big.")

    async with driving(target="big", draft="off") as user:
        monkeypatch.setattr("tui.engine.measurements.calibrate", calibrate)
        await user.session.draft_switcher.choose_named("small")
        await user.rest()
        assert user.told == ["Out of memory while running big."]
        await user.say("hello")
        assert len(user.messages) == 2 and user.now.pairing.draft == OFF


async def test_a_draft_that_failed_is_passed_by_for_that_target_only(home, hollow):
    async def cycled(user):
        asked = []
        for _ in range(4):
            await user.session.draft_switcher.cycle(1)
            asked.append(user.now.requested.draft.label)
            await user.rest()
        return asked

    async with driving(target="big") as user:
        await user.session.draft_switcher.choose_named("hollow")
        await user.rest()
        assert "draft is not used" in user.told[0]
        assert user.now.requested.draft == user.now.pairing.draft == LOOKUP
        assert "hollow" not in await cycled(user)
        await user.session.target_switcher.choose(home.catalog.find("small"))
        await user.rest()
        assert "hollow" in await cycled(user)


async def test_a_draft_is_switched_in_mid_reply_and_stopping_the_switch_spares_the_reply():
    async with driving(target="big", **ENDLESS) as user:
        user.enter("hello")
        await user.streaming()
        await user.session.draft_switcher.choose_named("small")
        user.session.draft_switcher.stop()
        await user.until(lambda: not user.now.switching)
        await user.session.draft_switcher.choose_named("small")
        await user.until(lambda: user.now.chat.messages[-1].details.draft == "small")
        assert user.now.writing and not any("draft" in told for told in user.told)


async def test_what_is_sent_and_set_during_a_load_waits_and_is_kept(home):
    home.profiles.save("p", {"target": "big", "draft": "small", "sampling": {"max_tokens": 3}})
    async with driving() as user:
        with engine_held(user.session):
            user.session.target_switcher.open_profile("p")
            user.session.set("system", "Be brief.")
            user.enter("early")
            assert user.now.waiting and not user.messages
        await user.rest()
        assert user.now.chat.system == "Be brief." and len(user.messages[1]) == 3
        assert user.now.requested.unsaved == ("system",)


async def test_the_last_of_several_requests_wins_and_a_stopped_one_gives_messages_back(home):
    async with driving() as user:
        for name in ("big", "foreign", "small"):
            user.session.target_switcher.choose(home.catalog.find(name))
        await user.rest()
        assert user.now.pairing.target.model.name == "small"
        with engine_held(user.session):
            user.session.target_switcher.choose(home.catalog.find("big"))
            await user.until(lambda: user.now.requested.target.name == "big")
            user.enter("early")
            user.session.stop()
            await asyncio.sleep(0.05)  # for the stop to reach the job before the engine does
        await user.rest()
        assert (user.now.target.name, user.box, user.told) == ("small", "early", [])
        assert user.now.requested.target == user.now.target
    assert not home.state.read().suspects


async def test_a_stopped_switch_goes_back_to_what_was_asked_for(home, monkeypatch):
    monkeypatch.setattr("tui.engine.losslessness.Losslessness.why_plain", "it can't")
    async with driving(target="big") as user:
        with engine_held(user.session):
            await user.session.draft_switcher.choose_named("off")
            await user.session.draft_switcher.choose_named("small")
            user.session.stop()
        await user.rest()
        assert user.now.requested.draft == LOOKUP
    assert list(home.state.read().drafts.values()) == ["lookup"]


async def test_a_head_takes_over_from_lookup_unless_lookup_was_chosen_over_it(home, tmp_path):
    target, head = wired_mtp.write(tmp_path / "elsewhere", "assistant")
    head.rename(hidden := tmp_path / "hidden")
    async with driving(target=str(target)) as user:
        assert user.now.pairing.draft == LOOKUP
    hidden.rename(head)
    async with driving() as user:
        assert user.now.pairing.draft.setting == str(head)
        await user.session.draft_switcher.choose(LOOKUP)
        await user.rest()
    for flags in ({}, {"target": str(target)}):
        async with driving(**flags) as user:
            assert user.now.pairing.draft == LOOKUP


async def test_a_program_loads_a_model_without_changing_the_users_choice(home):
    async with driving(target="big", draft="small") as user:
        chosen = home.state.read()
        await user.session.target_switcher.load_unattended(home.catalog.find("foreign"))
        await user.session.draft_switcher.choose(OFF)
        await user.say("hello")
        assert user.now.chat.messages[1].details.model == "foreign"
        state = home.state.read()
        assert state.chat_flags.popitem()[1].settings["target"] == chosen.target
        assert state == chosen
        await user.session.target_switcher.choose(home.catalog.find("small"))
    assert home.state.read().target == home.catalog.find("small").path


async def test_a_program_that_is_short_of_memory_gets_a_warning_and_no_dialog(home, monkeypatch):
    async with driving(target="small") as user:
        monkeypatch.setattr(
            "tui.session.models.target_switcher.read_memory", lambda: Memory(0, 1 << 20)
        )
        loading, other = user.session.target_switcher, home.catalog.find("big")
        await loading.load_unattended(other)
        assert user.now.pairing.target.model == other and "smaller context" in user.told[-1]
        loading.choose(home.catalog.find("small"))
        await until(lambda: loading.awaits_answer)
        assert not user.session.was_needed_since(time.monotonic())  # so a detached app exits


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
@pytest.mark.parametrize(
    "workload", ["json", "chat", None], ids=["race", "chat race", "calibration"]
)
async def test_measuring_does_not_cost_the_chat_its_kv_cache(home, monkeypatch, kind, workload):
    monkeypatch.setattr("tui.session.models.racing.MAX_RUNS", 1)
    home.paths.config.write_text("chat_cache_mb = 0")
    target = str(tiny.write(home.paths.models / "m.gguf", kind, quantized=True))
    async with driving(target=target, draft="lookup" if workload else "off") as user:
        await user.say("Tell me about the harbour. " * 10)
        if workload:
            assert (await user.session.racing.find_best(workload)).timings
        else:
            await user.session.draft_switcher.choose(LOOKUP)
            await user.rest()
            assert user.now.pairing.calibrated
        await user.say("Go on.")
        assert user.now.last_stats.prompt_evaluated < 40
