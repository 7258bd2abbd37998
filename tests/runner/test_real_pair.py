import pytest

from tests.support.runs import ask, running
from tui.settings import LOOKUP, OFF, Speculation

pytestmark = pytest.mark.real
PROMPT = "Write a Python function that checks whether a number is prime."


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_the_same_ids_with_without_and_while_switching_the_draft(home, real_pair, temperature):
    target, small = real_pair[0], home.catalog.find(str(real_pair[1]))
    with running(home, target, LOOKUP, Speculation(draft_tokens=4), threads=None) as runner:

        def reply(draft, speculation=None, **options):
            runner.set_draft(draft, speculation).result()
            runner.submit(runner.target.decoder.forget)
            return ask(runner, PROMPT, temperature=temperature, max_tokens=64, **options)

        switches = [small, OFF, LOOKUP, small]

        def listen(event):
            if (
                switches
                and getattr(event, "stats", None)
                and event.stats.tokens > 45 - 10 * len(switches)
            ):
                runner.set_draft(switches.pop(0))

        plain, drafted, switched = reply(OFF), reply(small), reply(OFF, listen=listen)
        planned = reply(small, Speculation())
    assert "prime" in plain.text and not plain.stats.drafted and not switches
    assert plain.tokens == drafted.tokens == switched.tokens == planned.tokens
    assert drafted.stats.by_source["draft"][1] > 10 and switched.stats.accepted > 0
