import os
from pathlib import Path

import pytest

from tests.support.chats import store
from tui.message.stats import Stats
from tui.monitor.readings import Gpu, Memory, Readings
from tui.session.machine.speed_history import SpeedHistory
from tui.ui import themes
from tui.ui.commands import COMMANDS
from tui.ui.keys import Keymap

GB = 1 << 30
CARDS = (
    Gpu("NVIDIA RTX 4090", "nvidia", 23 * GB, 24 * GB, 20 * GB, 54, 61, 310, 450),
    Gpu("Radeon", "amd"),
)
REPLY = """# Title

Some **bold** text with `code` and a [link](https://example.org).

1. first
   - nested
2. second

> quoted

| a | b |
|---|---|
| 1 | 2 |

```python
def f():
    return 1
```"""


@pytest.fixture
def readings(monkeypatch):
    fixed = [Readings(Memory(6 * GB, 24 * GB, GB, 2 * GB), 0.5, CARDS)]
    monkeypatch.setattr("tui.monitor.watcher.Watcher.read", lambda self: fixed[0])
    monkeypatch.setattr("tui.session.models.target_switcher.read_memory", lambda: fixed[0].memory)
    return fixed


@pytest.mark.parametrize(
    ("name", "size", "keys"),
    [
        ("wide", (160, 45), ()),
        ("narrow", (80, 24), ()),
        ("library", (80, 24), ("f2",)),
        ("help", (80, 24), ("f1",)),
    ],
)
async def test_snapshots(home, models, start, readings, name, size, keys):
    """Set UPDATE_SNAPSHOTS=1 to rewrite the expected screens."""
    store(home.chats, "Show me.", REPLY, title="Markdown")
    path = Path(__file__).with_name("snapshots") / f"{name}.txt"
    async with start(size=size, resume=True, target="big", draft="off") as user:
        await user.until("6.0G/24.0G")
        await user.press(*keys)
        if os.environ.get("UPDATE_SNAPSHOTS"):
            await user.pilot.pause(1.5)
            path.write_text(user.screen + "\n", encoding="utf-8")
        await user.until(lambda: user.screen + "\n" == path.read_text(encoding="utf-8"))


async def test_ascii_mode_through_a_resize(models, start, readings):
    async with start(target="big", draft="small", ascii_only=True) as user:
        await user.say("hello")
        await user.press("f7", "f7")
        assert "Gauges" in user.screen and user.screen.isascii()
        await user.pilot.resize_terminal(80, 24)
        await user.until(lambda: "Gauges" not in user.screen and "draft small" in user.screen)
        await user.press("f5", "f1")
        assert user.screen.isascii()
        await user.press("escape")
        await user.until("Gauges")


@pytest.mark.parametrize("size", [(1, 1), (4, 24), (5, 24), (9, 3), (30, 2)])
async def test_a_tiny_terminal_draws_every_screen(home, models, start, readings, size):
    store(home.chats, "Show me.", f"<think>hm</think>{REPLY}")
    async with start(size=size, resume=True, target="big") as user:
        await user.say("hello")
        keys = "ctrl+f pageup f7 f5 f5 f2 i escape p escape f3 f1 escape ctrl+g enter escape escape"
        await user.press(*keys.split(), "f6", "escape", "ctrl+p", "x", "escape", "f4", "/")
        await user.pilot.resize_terminal(80, 24)
        await user.until("/regenerate")
        assert not user.told


async def test_eight_gpus_all_stay_in_view(models, start, readings):
    readings[0] = Readings(readings[0].memory, gpus=CARDS[:1] * 8)
    async with start(target="big") as user:
        await user.until(r"(?s)GPU7 54% +23.0G/24.0G.*Guesses accepted")


async def test_swapping_is_announced(models, start, readings):
    async with start(target="big") as user:
        readings[0] = Readings(readings[0].memory, swapping=True)
        await user.notice("begun to swap")


async def test_own_themes_are_offered_and_the_choice_is_remembered(home, models, start):
    home.paths.themes.mkdir()
    (home.paths.themes / "my own.toml").write_text('[colors]\naccent = "#ff0000"')
    (home.paths.themes / "bad.toml").write_text('[colors]\naccent = "reddish"')
    (home.paths.themes / "typo.toml").write_text('[colors]\nacent = "red"')
    async with start(target="big") as user:
        for name in user.app.palettes:
            await user.say(f"/theme {name}")
        await user.enter("/theme")
        await user.press("up", "escape")
        await user.until(lambda: user.app.palette.name == home.state.read().theme == "my own")
        (notice,) = user.told
        assert "colors.accent must be" in notice and "Did you mean accent" in notice
    async with start() as user:
        assert user.app.palette.colors["accent"].hex == "#FF0000"


@pytest.mark.parametrize(
    ("name", "least"), [("dark", 4.5), ("light", 4.5), ("harbour", 4.5), ("high-contrast", 7)]
)
def test_text_has_enough_contrast(tmp_path, name, least):
    def luminance(color):
        linear = (
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in color.normalized
        )
        return 0.05 + sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    colors = themes.load(tmp_path)[0][name].colors
    for role in set(colors) - {"background", "surface", "border"}:
        low, high = sorted((luminance(colors[role]), luminance(colors["background"])))
        assert high / low >= least, role


async def test_remapped_keys_work_and_are_shown(home, models, start):
    home.paths.config.write_text('[keys]\nnext = "Ctrl+B"\nsend = "ctrl+j"\nnewline = "enter"')
    async with start(target="big", size=(130, 70)) as user:
        await user.press("a", "enter", "b", "ctrl+j", "ctrl+b")
        await user.until("● small")
        assert user.messages[0] == "a\nb"
        await user.press("ctrl+p", *"help")
        await user.until(lambda: "/help" in user.screen and "/quit" not in user.screen)
        await user.press("enter")
        await user.until(r"Ctrl\+B +/next")
        for name in COMMANDS:
            assert any(hasattr(actions, f"do_{name}") for actions in user.app.actions)
        await user.pilot.press("ctrl+q")
        assert user.app.return_code == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, None),
        ({"save": "f9"}, "f9 is bound to save and next; save gets it"),
        ({"sort": "ctrl+s"}, "sort gets it"),
        ({"nxt": "f10"}, "Did you mean next"),
        ({"quit": "q"}, "needed for typing"),
        ({"quit": "ctrl-q"}, "is not a key"),
    ],
)
def test_clashes_and_mistakes_in_keys_are_reported(keys, words):
    problems = Keymap(keys).problems
    assert words in problems[0] if words else not problems


def test_the_history_marks_a_draft_switch():
    history = SpeedHistory()
    for tokens, drafted, accepted, draft in [(5, 4, 3, "a"), (9, 8, 4, "b"), (12, 8, 4, "b")]:
        history.sample(Stats(tokens, drafted, accepted, 9.0), "target", draft)
    marks = [(sample.acceptance, sample.switched) for sample in history.samples]
    assert marks == [(0.75, False), (0.25, True), (None, False)]
