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


WESTERN = (
    *("café", "é\n", "“naïve” – €5", "Größe", "a" * 300_000 + "é", "£20", "x = 1  # déjà vu\n"),
    *("Nous irons à Paris demain. Il y a un train à midi.", "Il caffè è pronto. Vieni qui."),
    *("Señor, ¿cómo está?", "Ação e emoção", "Width 5 µm, 3 × 4 cm, ½ inch"),
)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("content", WESTERN, ids=len)
def test_short_western_texts(content, encoding):
    assert text.decode(content.encode(encoding)) == content


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("gbk", "今天天气很好。我们去公园散步吧。"),
        ("gbk", "会议改到星期三下午三点。请大家准时参加。"),
        ("big5", "今天天氣很好。我們去公園散步吧。"),
        ("cp932", "今日はいい天気です。公園を散歩しましょう。"),
        ("euc_jp", "今日はいい天気です。公園を散歩しましょう。"),
        ("cp949", "오늘은 날씨가 좋습니다. 공원에 산책하러 갑시다."),
        ("utf-16-le", "Größe und Gewicht"),
        ("utf-16-be", "Сегодня хорошая погода. Мы идём в парк."),
    ],
)
def test_other_encodings(encoding, content):
    assert text.decode(content.encode(encoding)) == content


def test_a_stray_byte_is_replaced_if_no_other_encoding_fits():
    lines = "It’s “fine”, mostly.\n" * 20
    assert text.decode(lines.encode() + b"\xe9" + lines.encode()) == f"{lines}\ufffd{lines}"


def test_nothing_that_a_terminal_obeys_is_printable():
    assert text.printable("\x1b[2J\x07\x9b\u202e\r\n\té") == "^[[2J^G\\x9b\\u202e\n\té"
