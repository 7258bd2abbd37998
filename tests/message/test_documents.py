import random
from pathlib import Path

import pytest

from tests.support.documents import SCAN, docx, lines, paragraph, pdf
from tui.base.child_process import ChildProcess
from tui.base.errors import DeckError
from tui.message import documents, images
from tui.session.chat.attachments import Attacher

LOCKED = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>/ID[(a)(a)]" % ((b"x" * 32,) * 2)


@pytest.fixture
def attach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def attach(data, name="a.pdf", can_see=False):
        Path(name.partition(":")[0]).write_bytes(data)
        attacher = Attacher(can_see)
        return attacher.at(name), attacher.left_out

    return attach


@pytest.mark.parametrize("name", ["a.pdf", "A.PDF", "download"])
def test_a_pdf_gives_its_text_page_by_page(attach, name):
    (file,), _ = attach(pdf(lines("Café €5", "an exam-", "ple"), b"", lines("e\x10nd")), name)
    assert file.text == "[Page 1]\nCafé €5\nan example\n\n[Page 2]\n\n\n[Page 3]\nend"


def test_a_range_takes_pages_even_of_a_pdf_that_is_too_long(attach):
    (file,), _ = attach(pdf(*(lines(f"p{n + 1}") for n in range(2001))), "a.pdf:7-8")
    assert (file.name, file.text) == ("a.pdf:7-8", "[Page 7]\np7\n\n[Page 8]\np8")


def test_what_was_filled_into_a_form_is_read(attach):
    field = b"<</Type/Annot/Subtype/Widget/FT/Tx/T(name)/V(Amara)/F 4/Rect[100 700 300 720]>>"
    assert "Amara" in attach(pdf(lines("Name:"), annotation=field))[0][0].text


def test_a_scan_goes_only_to_a_model_that_sees(attach):
    mixed = pdf(lines("typed"), SCAN + lines("Scanned with a phone"))
    (file, page), left_out = attach(mixed, can_see=True)
    assert "[Page 2: a scanned picture]" in file.text and not left_out
    assert page.name == "a.pdf, page 2"
    assert tuple(images.pixels(page)[:3]) == pytest.approx((200, 0, 0), abs=3)
    assert attach(mixed) == ([file], [("a.pdf page 2", "scanned")])
    with pytest.raises(DeckError, match="is a scan with no text, and this model can't see"):
        attach(pdf(SCAN))
    with pytest.raises(DeckError, match=r"17 scanned pages.*a\.pdf:1-16"):
        attach(pdf(*[SCAN] * 17), can_see=True)


def test_a_word_file_keeps_its_structure_and_its_tracked_changes_are_applied(attach):
    rows = (("Item", "Cost"), ("a_b", "2*3 &lt; 7"))
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"
    changed = "<w:p><w:del><w:r><w:delText>old</w:delText></w:r></w:del>"
    changed += "<w:ins><w:r><w:t>new</w:t></w:r></w:ins></w:p>"
    (file,), _ = attach(docx(paragraph("Plan", "Heading1") + table + changed), "a.docx")
    assert file.text == "# Plan\n\n| Item | Cost |\n| --- | --- |\n| a_b | 2*3 < 7 |\n\nnew"


def test_a_word_files_comments_are_read(attach):
    body = paragraph("Plan") + '<w:p><w:r><w:commentReference w:id="0"/></w:r></w:p>'
    comment = f'<w:comment w:id="0">{paragraph("Too late")}</w:comment>'
    assert "Too late" in attach(docx(body, comment), "a.docx")[0][0].text


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("a.pdf", lambda: pdf(lines("x"))[:60], "is damaged"),
        ("a.pdf", lambda: b"<html>Not found</html>", "not a PDF"),
        ("a.pdf", lambda: pdf(lines("x"), trailer=LOCKED), "has a password"),
        ("a.pdf", lambda: pdf(b""), "only blank pages"),
        ("a.pdf", lambda: pdf(*[b""] * 2001), "2,001 pages"),
        ("a.pdf:2-3", lambda: pdf(lines("x")), "only 1 page"),
        ("a.docx", lambda: docx(paragraph("x"))[:-30], "is damaged"),
        ("a.docx", lambda: docx(" " * (33 << 20)), "unpacks to more"),
        ("a.doc", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "old Office format"),
    ],
)
def test_a_bad_file_names_its_fault(attach, name, make, words):
    with pytest.raises(DeckError, match=rf"^a\.\w+ .*{words}"):
        attach(make(), name)


def test_damage_anywhere_gives_text_or_a_refusal():
    numbers, refused = random.Random(0), 0
    for name, sound in [("a.pdf", pdf(lines("x"), SCAN)), ("a.docx", docx(paragraph("x")))] * 20:
        data = bytearray(sound)
        for _ in range(4):
            data[numbers.randrange(len(data))] = numbers.randrange(256)
        try:
            assert documents.read(name, bytes(data)).text
        except documents.BadDocument:
            refused += 1
    assert 0 < refused < 40


def test_a_crash_is_a_refusal_and_no_file_is_extracted_twice(monkeypatch):
    known = documents.read("a.pdf", data := pdf(lines("once")))
    monkeypatch.setattr(documents, "_child", ChildProcess(["-c", "import os; os.abort()"]))
    assert documents.read("b.pdf", data).text == known.text
    with pytest.raises(DeckError, match="damaged, or takes too much"):
        documents.read("c.pdf", pdf(lines("crashes")))
