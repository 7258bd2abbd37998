"""Merging segments sends fewer bytes to the terminal without changing what it shows."""

from hypothesis import given
from hypothesis import strategies as st
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from tui.ui.widgets.lines import _merge_segments

STYLES = ["red on black", "bold blue on black", "red on white", "underline red on black", "reverse"]


def cells(segments):
    """A plain space shows only its background."""
    return [
        style.bgcolor
        if letter == " " and not (style.underline or style.reverse)
        else (letter, style)
        for text, style, _ in segments
        for letter in text
    ]


@given(
    st.lists(
        st.builds(Segment, st.text(" a", min_size=1), st.sampled_from(STYLES).map(Style.parse))
    )
)
def test_merging_spaces_changes_no_cell(segments):
    assert cells(_merge_segments(Strip(segments))) == cells(segments)


def test_spaces_cost_no_change_of_style():
    plain, keyword = map(Style.parse, STYLES[:2])
    line = Strip([Segment("  ", plain), Segment("def", keyword), Segment("  ", plain)])
    assert _merge_segments(line) == [Segment("  def  ", keyword)]
