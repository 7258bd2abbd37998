"""Whatever lies between a paste's brackets is one paste."""

import itertools
import random

from textual import events

from tui.ui.paste import WholePasteParser

PIECES = (
    *("text", "\r", "\n", "\t", "\x07", "\x03", "\x11", "\x1b", "\x1b[", "\x1b[201", "é", "\x1b[I"),
    *("\x1b[31m", "\x1b[0m", "\x1b]8;;https://example.com\x07", "\x1b[200~", "\x1b[48;1;2;3;4t"),
)


def parsed(chunks):
    parser = WholePasteParser()
    found = [event for chunk in chunks for event in parser.feed(chunk)]
    return [event.key if isinstance(event, events.Key) else [event.text] for event in found]


def test_any_paste_cut_anywhere_arrives_whole_between_the_keys_around_it():
    rng = random.Random(0)
    for _ in range(300):
        first, second = ("".join(rng.choices(PIECES, k=rng.randint(1, 30))) for _ in range(2))
        sent = f"a\x1b[200~{first}\x1b[201~\x1b[A\x1b[200~{second}\x1b[201~\r"
        cuts = [0, *sorted(rng.sample(range(1, len(sent)), rng.randint(0, 20))), len(sent)]
        chunks = [sent[start:end] for start, end in itertools.pairwise(cuts)]
        assert parsed(chunks) == ["a", [first], "up", [second], "enter"]
