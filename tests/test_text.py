import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tui.base import files, text
from tui.base.errors import DeckError


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("\x1b[31mred\x1b[0m\x07\x07")
@example("ÀÉÎÕÜàéîõü")
@example("# coding: latin-1\né")
@example("a" * 300_000 + "語")
def test_unicode_is_never_taken_for_anything_else(content):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert text.decode(content.encode(encoding)) == content


SHORT = ("café", "a" * 300_000 + "é", "£20", "Il caffè è pronto. Vieni qui.")
WESTERN = (
    *("x = 1  # déjà vu\n", "Señor, ¿cómo está?", "name,city\nJosé,Málaga\nZoë,Köln\n"),
    "Le café est déjà prêt. Voilà une crème brûlée.",
    "Die Größe der Tür beträgt zwei Meter. Schöne Grüße!",
    *("é\n", "We don’t know what’s next.\n", "It’s a “fine” day – the price is €5."),
    *("Dear Sam,\nI’ve read the “final” draft – it’s good.\n", "name;price\nTea;€5\nCoffee;€7\n"),
)


@pytest.mark.parametrize(
    "content", (*SHORT, *WESTERN, "Größe", "Ação e emoção", "“naïve” – €5"), ids=len
)
def test_short_texts_in_utf_8(content):
    assert text.decode(content.encode()) == content


@pytest.mark.parametrize("content", WESTERN, ids=len)
def test_windows_1252(content):
    assert text.decode(content.encode("cp1252")) == content


@pytest.mark.parametrize("content", SHORT, ids=len)
def test_too_little_windows_1252_to_tell_from_stray_bytes_is_not_guessed_at(content):
    assert text.decode(content.encode("cp1252")) == re.sub(r"[^\0-\x7f]", "\ufffd", content)


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("gbk", "今天天气很好。我们去公园散步吧。"),
        ("gbk", "会议改到星期三下午三点。请大家准时参加。"),
        ("gbk", "这是卡尔·马克思写的书——我读过。你呢。"),
        ("cp1251", "Сегодня хорошая погода. Мы идём в парк."),
        ("cp1251", "Привет, мир. Это тестовый файл."),
        ("cp932", "今日はいい天気です。公園を散歩しましょう。"),
        ("utf-16-le", "Größe und Gewicht"),
        ("utf-16-be", "Сегодня хорошая погода. Мы идём в парк."),
    ],
)
def test_other_encodings(encoding, content):
    assert text.decode(content.encode(encoding)) == content
    assert text.encode_like(content.encode(encoding), content[1:]) == content[1:].encode(encoding)


@pytest.mark.xfail(strict=True, reason="The detector takes them for another encoding.")
@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("cp1252", "Größe"),
        ("cp1252", "“naïve” – €5"),
        ("cp1252", "Ação e emoção"),
        ("big5", "今天天氣很好。我們去公園散步吧。"),
        ("euc_jp", "今日はいい天気です。公園を散歩しましょう。"),
        ("cp949", "오늘은 날씨가 좋습니다. 공원에 산책하러 갑시다."),
    ],
)
def test_texts_that_are_misread(encoding, content):
    assert text.decode(content.encode(encoding)) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("before", [0, 5, 20, 40])
@pytest.mark.parametrize(
    "line",
    [
        "It’s “fine”, mostly.",
        "The café on the corner opens at nine, and Zoë is there by ten.",
        "Die Größe der Tür beträgt zwei Meter.",
        "Le café est prêt à côté.",
        "Сегодня хорошая погода.",
        "今天天气很好。",
        "    total += price(item)  # naïve, but fast",
    ],
)
def test_a_stray_byte_in_utf_8_is_one_replaced_character(line, before, encoding):
    start, end = f"{line}\n" * before, f"{line}\n" * (40 - before)
    assert text.decode(start.encode(encoding) + b"\xe9" + end.encode()) == f"{start}\ufffd{end}"


def test_a_stray_byte_in_ascii_is_windows_1252():
    lines = "Nothing but ASCII.\n" * 20
    assert text.decode(lines.encode() + b"\xe9" + lines.encode()) == f"{lines}é{lines}"


def test_a_file_keeps_its_encoding_or_is_not_written(tmp_path):
    path, old = tmp_path / "a", "Señor, ¿cómo está?\r\n".encode("cp1252")
    assert files.encoded_like(path, old, "Sí\n") == b"S\xed\r\n"
    with pytest.raises(DeckError, match="has no '語'"):
        files.encoded_like(path, old, "Sí 語")
    with pytest.raises(DeckError, match=r"Nothing was written.*line 2"):
        files.encoded_like(path, "Привет\n".encode() + b"\x98", "new")


def test_settings_with_a_bad_byte_are_refused(tmp_path):
    (tmp_path / "a").write_bytes('a = 1\nb = "Привет'.encode() + b'\x98"')
    with pytest.raises(DeckError, match=r"line 2 .* Save it as UTF-8"):
        files.read_text(tmp_path / "a", 100)


def test_nothing_that_a_terminal_obeys_is_printable():
    assert text.printable("\x1b[2J\x07\x9b\u202e\r\n\té") == "^[[2J^G\\x9b\\u202e\n\té"
