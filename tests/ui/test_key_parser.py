"""An escape sequence is one key or none, whatever arrives with it."""

import random
import string

import pytest
from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual._xterm_parser import XTermParser

from tui.ui.key_parser import KeyParser

KEYS = {
    **{"\x1by": ["alt+y"], "\x1bx": ["alt+x"], "\x1bY": ["alt+shift+y"], "\x1b1": ["alt+1"]},
    **{"\x1b.": ["alt+full_stop"], "\x1bé": ["alt+é"], "\x1b\x11": ["alt+ctrl+q"]},
    **{"\x1b[A": ["up"], "\x1bOP": ["f1"], "\x1b[121;3u": ["alt+y"], "a": ["a"], "2": ["2"]},
    **{"\x1b[999z": [], "\x1b[?62;4c": [], f"\x1b[{'1;' * 40}m": [], "\x1bOz": []},
    **{"\x1b]11;rgb:0/0/0\x07": [], "\x1bP>|tmux\x1b\\": [], "\x1b[200~\x1by\x1b[201~": ["\x1by"]},
}


@pytest.fixture(autouse=True)
def _no_delay(monkeypatch):
    monkeypatch.setattr("textual.constants.ESCAPE_DELAY", 0)


def parsed(*reads, kind=KeyParser):
    parser = kind()
    return [*(event for data in reads for event in parser.feed(data)), *parser.tick()]


def names(found):
    return [getattr(event, "key", None) or getattr(event, "text", type(event)) for event in found]


def test_any_run_of_sequences_gives_their_keys_and_types_nothing():
    rng = random.Random(0)
    for _ in range(300):
        sent = rng.choices(list(KEYS), k=rng.randint(1, 8))
        found = parsed("".join(sent))
        assert names(found) == [name for each in sent for name in KEYS[each]]
        typed = [e.character for e in found if isinstance(e, events.Key) and e.is_printable]
        assert typed == [each for each in sent if len(each) == 1]


@pytest.mark.parametrize("character", "y[O]P_")
def test_an_alt_key_five_times_at_once(character):
    found = parsed(f"\x1b{character}" * 5)
    assert len(found) == 5 and all(e.key.startswith("alt+") and not e.character for e in found)


def test_no_alt_key_is_typed():
    found = parsed("".join(f"\x1b{character}" for character in string.printable))
    assert len(found) == len(string.printable) and not any(key.is_printable for key in found)


def test_esc_and_the_text_after_it_stay_apart_and_a_split_sequence_stays_whole():
    assert names(parsed("\x1b", "hi\x1b\x1b")) == ["escape", "h", "i", "escape", "escape"]
    assert names(parsed("\x1b", "[1;", "5A", "\x1b[1;")) == ["ctrl+up"]


def test_every_sequence_that_textual_knows_keeps_its_meaning():
    known = [each for each in ANSI_SEQUENCES_KEYS if each.rfind("\x1b") == 0 and len(each) > 1]
    for sequence in set(known) - {f"\x1b{each}" for each in "0123456789§-="}:
        assert names(parsed(sequence)) == names(parsed(sequence, kind=XTermParser)), repr(sequence)
    (click,) = parsed("\x1b[<0;5;7M")
    assert isinstance(click, events.MouseDown)
