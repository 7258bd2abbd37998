import pytest

from tests.support.runs import as_draft, ask, on_target, running, switch
from tui.config.settings import Speculation
from tui.engine.draft import LOOKUP, OFF

pytestmark = pytest.mark.real
PROMPT = "Write a Python function that checks whether a number is prime."
FOUR = Speculation(draft_tokens=4)


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_the_same_ids_with_without_and_while_switching_the_draft(home, real_pair, temperature):
    target, small = real_pair[0], as_draft(home, real_pair[1])
    with running(home, target, LOOKUP, FOUR) as runner:

        def reply(draft, speculation=FOUR, **options):
            switch(runner, draft, speculation).result()
            on_target(runner, lambda loaded: loaded.cache.clear())
            return ask(runner, PROMPT, temperature=temperature, max_tokens=64, **options)

        switches = [small, OFF, LOOKUP, small]

        def listen(event):
            if (
                switches
                and getattr(event, "stats", None)
                and event.stats.tokens > 45 - 10 * len(switches)
            ):
                switch(runner, switches.pop(0), FOUR)

        plain, drafted, switched = reply(OFF), reply(small), reply(OFF, listen=listen)
        planned = reply(small, Speculation())
    assert "prime" in plain.text and not plain.stats.drafted and not switches
    assert plain.tokens == drafted.tokens == switched.tokens == planned.tokens
    assert drafted.stats.by_source["draft"][1] > 10 and switched.stats.accepted > 0
