"""No image is decoded for a message that is refused."""

from pathlib import Path

import pytest

from tui.message import images
from tui.selftest.pictures import picture

REFUSALS = pytest.mark.parametrize(("count", "words"), [(2, "can't see"), (17, "limit of 16")])


@pytest.fixture
def names(count, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(count):
        Path(f"{seed}.png").write_bytes(picture(seed))
    decoded = []
    monkeypatch.setattr(images, "decoded", lambda image: decoded.append(image.name) or image)
    yield [f"{seed}.png" for seed in range(count)]
    assert decoded == []


@REFUSALS
def test_ask(cli, names, words):
    assert words in cli("ask", "-m", "big", *(f"--file={name}" for name in names), "hi").err


@REFUSALS
@pytest.mark.parametrize("way", ["/read *.png", "@*.png what", "paste"])
async def test_the_chat(start, names, words, way):
    async with start(target="big") as user:
        await (user.paste(" ".join(names)) if way == "paste" else user.press(*way, "enter"))
        await user.notice(words)
