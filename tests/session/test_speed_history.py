from tui.message.stats import Stats
from tui.session.machine.speed_history import SpeedHistory


def test_the_end_of_a_reply_is_not_credited_to_the_model_that_is_loaded_next():
    history = SpeedHistory()
    history.sample(Stats(10, tokens_per_second=5), "first", "off")
    assert len(history.samples) == 1
    history.sample(Stats(20, tokens_per_second=5, stop_reason="end"), "second", "off")
    assert not history.samples
