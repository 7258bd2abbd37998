"""The screen explains itself: the first screen, its figures, its names and its terms."""

import re

import pytest

from tui.hub.starters import starters
from tui.monitor.readings import Memory
from tui.ui.keys import Keymap
from tui.ui.screens.first_run import ThisMachine
from tui.ui.screens.help import TERMS

GB = 1 << 30


@pytest.fixture
def small_machine(monkeypatch):
    memory = Memory(2 * GB, 16 * GB)
    monkeypatch.setattr("tui.session.models.target_switcher.read_memory", lambda: memory)
    monkeypatch.setattr("tui.ui.actions.downloads.default_threads", lambda: 2)


async def test_the_first_screen_leads_with_one_starter_and_folds_the_rest(start, small_machine):
    async with start(size=(80, 24)) as user:
        await user.until(r"(?s)Start with SmolLM2 1.7B.*only starter that runs well.*2 cores")
        assert [s.name for s in starters() if s.name in user.screen] == ["SmolLM2 1.7B"]
        assert re.search(r"See 12 other starters +\d+ slow here, \d+ too large", user.screen)
        await user.press("down", "enter")
        await user.until(r"(?s)Other starters.*slow here.*too large.*more slowly than you read")
        await user.press("escape")
        await user.until("Start with SmolLM2 1.7B")


def test_starters_are_described_without_jargon():
    for starter in starters():
        assert not re.search(r"MTP|MoE|draft|head|token|expert", starter.name + starter.note)


def test_the_other_starters_that_run_well_come_first():
    machine = ThisMachine(8 * GB, 8 * GB, 8)
    fits = [machine.fit(starter) for starter in machine.others]
    assert fits == sorted(fits) and {"good", "too large"} <= set(fits)
    assert machine.recommended not in machine.others


async def test_a_larger_model_is_listed_as_a_draft_only_once_it_is_named(models, start):
    async with start(target="big") as user:
        await user.until("1 larger model hidden")
        assert [draft.label for draft in user.now.library.choices][2:] == ["small"]
        await user.say("/draft foreign")
        await user.until(r"(?s)● ≈foreign.*larger")
        assert "hidden" not in user.screen


async def test_each_speed_up_says_what_it_measured(home, models, start):
    target, draft = home.catalog.find("big"), home.catalog.find("small")
    with home.state.change() as state:
        state.races[target.key] = {draft.key: {"code": 4.0, "story": 1.0}}
    async with start((160, 45), target="big", draft="small") as user:
        await user.say("hello")
        await user.until(r"(?s)mean speed-up in races.*small Q8_0 +2.00×")
        await user.until(r"(?s)Raced: 4.00× on code,.*1.00× on.*story")
        await user.until(r"(?s)── last reply ─.*Est. speed-up")


async def test_the_help_explains_every_term_at_80_columns(models, start):
    async with start((80, 24), target="big") as user:
        await user.press("f1", "tab")
        seen = user.screen
        for _ in range(3):
            await user.press("pagedown")
            seen += user.screen
        assert "F6 times every draft" in seen
        for term in (term for group in TERMS.values() for term in group):
            assert f"│ {term} " in seen


async def test_a_key_goes_by_its_commands_name_everywhere(models, start):
    async with start((200, 45), target="big") as user:
        for key, name in (("F6", "race"), ("F7", "guesses")):
            lines = re.findall(rf"{key}  ?(\w+(?: \w+)*)", user.screen)
            assert len(lines) >= 2 and all(name in line for line in lines), lines


def test_a_key_that_was_bound_under_a_commands_old_name_still_works():
    keys = Keymap({"speculation": "f10", "clear": "ctrl+k"})
    assert not keys.problems and (keys.hint("guesses"), keys.hint("clear")) == ("F10", "Ctrl+K")


async def test_enter_does_what_the_highlighted_path_says(models, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/tax.py").write_text("RATE = 19")
    async with start((80, 24), target="big") as user:
        await user.press(*"see @sho")
        await user.until("@shop/ +Tab")
        await user.press("enter")
        await user.until("@shop/ +the whole folder +Tab")
        await user.press("enter")
        await user.rest()
        assert "RATE = 19" in user.messages[0]
