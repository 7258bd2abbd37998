import base64

import pytest

from tests.server.test_image_requests import in_result, later
from tests.support.documents import SCAN, docx, lines, paragraph, pdf
from tui.selftest.pictures import write_seeing
from tui.server import request_files
from tui.session.models.pool import Naming


def bodies(data, name="a.pdf", count=1, **more):
    """A request with a file, for each protocol."""
    encoded = base64.b64encode(data).decode() if isinstance(data, bytes) else data
    file = {"filename": name, "file_data": encoded and f"data:application/pdf;base64,{encoded}"}
    blocks = {
        "/chat/completions": {"type": "file", "file": file},
        "/responses": {"type": "input_file", **file},
        "/messages": {
            "type": "document",
            "title": name,
            "source": {"type": "base64", "data": encoded},
        },
    }
    for path, block in blocks.items():
        key, kind = ("input", "input_text") if path == "/responses" else ("messages", "text")
        content = [*[block] * count, {"type": kind, "text": "why?"}]
        yield path, {key: [{"role": "user", "content": content}], "max_tokens": 4, **more}


async def test_each_protocol_takes_pdf_word_and_text_files(served, prompts):
    cases = [
        (
            pdf(lines("one"), lines("two")),
            "a.pdf",
            "a.pdf:\n```pdf\n[Page 1]\none\n\n[Page 2]\ntwo",
        ),
        (pdf(lines("large"), trailer=b" " * (5 << 20)), None, "document:\n```\n[Page 1]\nlarge"),
        (docx(paragraph("Plan", "Heading1")), "b.docx", "b.docx:\n```docx\n# Plan"),
        ("a,é\r\n".encode("utf-16"), "c.csv", "c.csv:\n```csv\na,é\n"),
        (pdf(lines("typed"), SCAN), "d.pdf", "typed\n\n[Page 2: a scanned picture]"),
    ]
    async with served() as user:
        for data, name, shown in cases:
            for path, body in bodies(data, name):
                for request in (body, in_result(path, body)):
                    assert (await user.post(path, **request)).status_code == 200
                    assert shown in prompts.pop()


async def test_a_file_that_cannot_be_read_is_refused_only_when_it_is_new(served, prompts):
    cases = [(pdf(SCAN), "is a scan"), (b"%PDF-", "damaged"), (None, "stores no"), ("é", "base64")]
    async with served() as user:
        for data, words in cases:
            for path, body in bodies(data):
                refusal = await user.post(path, **body)
                assert refusal.status_code == 400 and words in refusal.text
                assert (await user.post(path, **later(body))).status_code == 200
                assert "[file left out: " in prompts.pop()
        for path, body in bodies(b"x", "x.txt", request_files.MAX_FILES + 1):
            assert "up to 200 files" in (await user.post(path, **body)).text


@pytest.mark.parametrize("by_name", [False, True])
async def test_a_scanned_page_goes_to_the_model_that_sees(served, seer, home, prompts, by_name):
    named = write_seeing(home.paths.models / "seer").stem if by_name else None
    async with served(naming=Naming(by_name=True)) if by_name else seer as user:
        for model, is_seen in ((named, True), (None, not by_name)):
            for path, body in bodies(pdf(lines("typed"), SCAN), model=model):
                assert (await user.post(path, **body)).status_code == 200
                assert ("[image]" in prompts.pop()) == is_seen
