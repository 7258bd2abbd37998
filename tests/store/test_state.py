def test_a_newer_state_is_left_untouched(home):
    home.paths.state.write_text(newer := '{"version": 3, "drafts": []}')
    with home.state.remember() as state:
        state.theme = "light"
    assert home.paths.state.read_text() == newer


def test_a_damaged_state_is_set_aside(home):
    home.paths.state.write_text("{")
    with home.state.change() as state:
        state.theme = "light"
    assert home.state.read().theme == "light"
    assert [path.read_text() for path in home.paths.data.glob("state.damaged-*")] == ["{"]


def test_a_command_that_would_have_used_a_damaged_state_says_so(home, models, cli):
    home.paths.config.write_text('target = "big"')
    home.paths.state.write_text('{"default_profile": "wo')
    assert "state.json is damaged" in cli("ask", "-n", 1, "hi").err
    assert "damaged" not in cli("ask", "-m", "big", "-n", 1, "hi").err
