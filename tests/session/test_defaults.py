"""A model's own settings lie under the config, the profile and the flags."""

import pytest

from tui.selftest import tiny

DEFAULTS = {
    "general.sampling.temp": 0.6,
    "general.sampling.top_k": 1,
    "general.sampling.top_p": 0.7,
    "general.sampling.min_p": 0.2,
    "general.sampling.penalty_repeat": 1e9,
}


@pytest.fixture
def otter(home):
    return tiny.write(home.paths.models / "otter.gguf", metadata=DEFAULTS)


def test_the_files_sampling_is_used_unless_overridden(cli, otter):
    def text(*flags):
        return cli("ask", "-m", "otter", "-n", 24, "-s", 1, *flags, "--json", "hi").json["text"]

    usual = ("--temp", 0.8, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.05)
    assert text() == text("--temp", 0) != text(*usual)
