import io

from tests.support.documents import SCAN, lines, pdf, write_files
from tui.selftest.pictures import write_seeing


def test_folders_ranges_and_pdfs(cli, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = {"p/a.py": "one\ntwo\n", "p/.env": "hunter2", "a.pdf": pdf(lines("typed"), SCAN)}
    write_files(tmp_path, project)
    result = cli("ask", "-m", "big", "-n", 1, "--json", "-fp/", "-fp/a.py:2-2", "-fa.pdf", "why?")
    prompt = result.json["prompt"]
    assert "p/a.py:2-2:\n```py\ntwo\n```" in prompt and "[Page 1]\ntyped" in prompt
    assert "one\ntwo" in prompt and "hunter2" not in prompt
    assert result.json["warnings"] == ["Left out: a.pdf page 2 (scanned)."]
    assert "Takes 1 file, " in result.err and "Leaves out p/.env (secret)" in result.err
    seer = write_seeing(tmp_path / "seer")
    assert "[image]" in cli("ask", "-m", seer, "-n", 1, "--json", "-fa.pdf", "why?").json["prompt"]


def test_a_piped_pdf_gives_its_text(cli, models, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pdf(lines("piped")))))
    assert (
        "[Page 1]\npiped" in cli("ask", "-m", "big", "-n", 1, "--json", "why?", "-").json["prompt"]
    )
