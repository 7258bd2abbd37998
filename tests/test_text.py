import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tui.base import text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("\x1b[31mred\x1b[0m\x07\x07")
@example("ÀÉÎÕÜàéîõü")
@example("# coding: latin-1\né")
@example("a" * 300_000 + "語")
def test_unicode_is_never_taken_for_anything_else(content):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert text.decode(content.encode(encoding)) == content


@pytest.mark.parametrize(
    "content", ["café", "é", "“naïve” – €5", "Größe", "a" * 300_000 + "é"], ids=len
)
def test_windows_1252(content):
    assert text.decode(content.encode("cp1252")) == content


def test_nothing_that_a_terminal_obeys_is_printable():
    assert text.printable("\x1b[2J\x07\x9b\u202e\r\n\té") == "^[[2J^G\\x9b\\u202e\n\té"
