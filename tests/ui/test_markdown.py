"""Rendering never drops what the model wrote."""

import re
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tui.ui import themes
from tui.ui.markdown import inline
from tui.ui.markdown.document import Document, code_blocks
from tui.ui.markdown.formulas import as_unicode
from tui.ui.markdown.layout import Layout
from tui.ui.markdown.scanner import Scanner

PALETTE = themes.load(Path("/nowhere"))[0]["dark"]


def rows(source, width=100):
    document = source if isinstance(source, Document) else Document(source)
    layout = Layout(document, width, PALETTE)
    return [
        row.text.rstrip()
        for index in range(len(document))
        for row in layout.rows(index, title=document[index].text)
    ]


AS_WRITTEN = (
    *("2*3*4 = 24", "x**2 + y**2", "__init__.py", "a * b * c", "f(*args, **kwargs)", "(a)*(b)*(c)"),
    *("snake_case_name", "__name__ == __main__", "*.py and *.js", "src/**/*.py", "~5 to ~10"),
    *(r"C:\Users\me\.config", r"C:\a\_b\*.txt", r"\\host\share", r"\d+\.\d*", r"\(\weird{x}\)"),
    *("List<b>", "a<b and c>d", "the <br> tag", "a[i](x)", "$5 and $10", "$PATH:$HOME", "AT&T"),
    *(
        ">= 5",
        ">>> x",
        "#include <x>",
        "#1",
        "+ 3",
        "===",
        "a | b",
        'use "*" or "*"',
        "COUNT(*), MAX(*)",
    ),
    *("https://x.org/_a_/b?c=1&d;=2", "int *p = (char*) q;", "Takes *args and gives char*."),
    *("**kwargs and char** argv", r"sed 's/\(foo\)/\1/'", r"grep '\[error\]'", "$$ is the PID"),
    *("echo $FOO_BAR/$@ ; kill $$ ; echo $$", "Use the <b> and </b> tags"),
)


@pytest.mark.parametrize("source", AS_WRITTEN)
def test_what_only_looks_like_a_mark_stays(source):
    assert rows(source) == [source]


@pytest.mark.parametrize(
    ("source", "shown", "marks"),
    [
        ("**a b**, c", "a b, c", {"strong"}),
        ("**Note:**this", "Note:this", {"strong"}),
        ("(*a*) and _b c_", "(a) and b c", {"em"}),
        ("***x**2***", "x**2", {"strong", "em"}),
        ("**`a**` b**", "a** b", {"strong", "code"}),
        ("**a *b* c** [d](docs/e.md)", "a b c d (docs/e.md)", {"strong", "em", "link", "address"}),
        ('<details><summary>a</summary><span class="x">b</span>', "ab", {"strong"}),
        ("这是**重点**内容", "这是重点内容", {"strong"}),
        ("~~old~~ [a](https://b.c)", "old a (https://b.c)", {"strike", "link", "address"}),
        ("<b>a</b><br><kbd>&lt;</kbd> H<sub>2</sub>O", "a\n< H₂O", {"strong", "code"}),
        (r"\(2\,\pi r\) and $x_1^2$", "2 π r and x₁²", {"formula"}),
        (r"$\$0.75$ or $x = \$2$, $$5\$$$", "$0.75 or x = $2, 5$", {"formula"}),
        (r"**$\text{\$}3 \times 2$**", "$3 × 2", {"strong", "formula"}),
        (r"my\_name costs \$5", "my_name costs $5", set()),
    ],
)
def test_marks(source, shown, marks):
    assert inline.plain_text(source) == shown
    assert {mark for run in inline.runs(source) for mark in run.marks} == marks


@pytest.mark.parametrize(
    ("latex", "shown"),
    [
        (r"\frac{-b \pm \sqrt{b^2 - 4ac}}{2a}", "(-b ± √(b² - 4ac))/(2a)"),
        (r"2\frac{1}{2} + \frac12x", "2(1/2) + (1/2)x"),
        (r"\frac{n}{2} (a + b) = \frac{n}{2}!", "(n/2) (a + b) = (n/2)!"),
        (r"\left.{n+1}^2\right|", "(n+1)²|"),
        (r"e^{i\pi} \sin x", "e^(iπ) sin x"),
        (r"\text{a b} \le \Omega", "a b ≤ Ω"),
        (r"\sqrt[3]{x}", None),
        (r"\frac{a}{", None),
        (r"a &= b \\", None),
    ],
)
def test_formulas(latex, shown):
    assert as_unicode(latex) == shown


@pytest.mark.parametrize(
    "source",
    ["$$\nx + y\n=\n- z\n$$", "\\[\nx + y\n=\n- z\n\\]", "$$ x + y\n=\n- z $$", "x + y\n=\n- z"],
)
def test_a_display_formula_keeps_its_lines(source):
    assert [row.strip() for row in rows(source)] == ["x + y", "=", "- z"]


@pytest.mark.parametrize(
    "first", ["P(A|B)", "`P(A|B)`", "P(A | B)", r"P(A\|B)", "$P(A|B)$", "|x|", "a || b"]
)
def test_a_pipe_in_a_cell_costs_no_cell(first):
    *_, row, _ = rows(f"| term | value |\n|---|--:|\n| {first} | 0.25 |")
    assert row.endswith(" 0.25 │") and "|" in row and row.count("│") == 3


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        (
            "```markdown\n# T\n```bash\nls\n```\nend\n```\n```py\nx\n```",
            ["# T\n```bash\nls\n```\nend\n", "x\n"],
        ),
        ("```md\nRun:\n```\nls\n```\n```", ["Run:\n```\nls\n```\n"]),
        ("```md\nRun:\n\n```\nls\n```\n## End:\n```\nafter", ["Run:\n\n```\nls\n```\n## End:\n"]),
        ('```py\nT = """\n```json\n{}\n```\n"""\n```\nafter', ['T = """\n```json\n{}\n```\n"""\n']),
        ("1. Do:\n   ```make\nall:\n\tcc a.c\n    b\n   ```", ["all:\n\tcc a.c\n    b\n"]),
        ("Here: ```py\nx=1```\nText\n```sh\nls\n``` That is all.\nBye", ["x=1\n", "ls\n"]),
        ("````\n```\n````", ["```\n"]),
        ("1. Do\n   ```py\n   if a:\n\n       b\n   ```\n2. Then", ["if a:\n\n    b\n"]),
        ("> ```\n> a\n> ```", ["a\n"]),
        ("Like:\n\n    a\n\n    \tb\n\nDone", ["a\n\n\tb\n"]),
        ("```c\r\n\tx;\r\n```\r\n```\nopen", ["\tx;\n", "open\n"]),
        ("```\n" + "word " * 2000 + "\n```", ["word " * 2000 + "\n"]),
    ],
)
def test_code_blocks_are_taken_whole(source, blocks):
    assert [block.code for block in code_blocks(source)] == blocks


def test_a_blank_line_does_not_end_a_formula():
    assert rows("$$\n5\\$$$\nb") == ["  5$", "b"]
    assert rows("$$\na\n\n- c\n$$\nThen **b**") == ["  a", "", "  - c", "Then b"]


def test_a_table_keeps_its_header_columns_a_norm_and_the_sentence_after_it():
    shown = rows("| a | b | c |\n|---|---|\n| $\\|x\\|$ | 2 | 3 |\nSo a | b holds.")
    assert shown[3] == "│ ‖x‖ │ 2  │ 3  │" and shown[-1] == "So a | b holds."


def test_a_users_comments_and_diffs_keep_their_marks():
    source = "# a comment\n- old\n+ new"
    assert rows(Document(source, keeps_marks=True)) == source.split("\n")


PIECES = (
    *("\n", "\n\n", "- ", "+ ", "1. ", "> ", "```", "```md", "# ", "a b", "x", "7", "**", "*", "_"),
    *(
        "|q|w|\n",
        "|-|-|\n",
        "|",
        "    ",
        "---",
        "語",
        "$$",
        "$",
        "\\[",
        "\\]",
        "\\",
        "`",
        "[",
        "](",
    ),
    *(")", "{", "}", "=", "<", "%", "/", " ", "\t"),
)
sources = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@settings(max_examples=300)
@given(sources)
def test_streaming_ends_as_if_drawn_at_once(source):
    streamed = Document()
    for end in range(len(source) + 1):
        streamed.update(source[:end])
        rows(streamed, 30) if end % 7 == 0 else None
    assert rows(streamed, 30) == rows(source, 30)
    assert streamed.code_block_starts == Document(source).code_block_starts


def counted(text):
    """The text's letters, digits and operators, sorted, since a table's cells wrap side by side."""
    return sorted(re.findall(r"[^\W_]|[=+<%]", unicodedata.normalize("NFKC", text)))


@settings(max_examples=1000)
@given(sources, st.sampled_from([20, 100]))
def test_no_letter_digit_or_operator_is_lost_in_any_jumble(source, width):
    assert counted("".join(rows(source, width))) == counted(source)


@given(
    st.lists(st.sampled_from(AS_WRITTEN[:20]), min_size=1, max_size=4),
    st.sampled_from(
        ["{}", "- so {}", "> so {}", "## so {}", "| h |\n|---|\n| {} |", "so **{} x**"]
    ),
)
def test_expressions_stay_whole_side_by_side_in_any_block(expressions, block):
    line = " and ".join(expressions)
    assert line in "".join(rows(block.replace("{}", line), 200))


@pytest.mark.parametrize("unit", ["word ", "| a | b |\n", "- item\n", "x = 1\n"])
def test_a_token_costs_the_same_however_long_the_block(monkeypatch, unit):
    start = {"|": "| a | b |\n|-|-|\n", "x": "```py\n"}.get(unit[0], "")
    source = start + unit * 5000
    document, read, real = Document(source), [], Scanner.read
    monkeypatch.setattr(Scanner, "read", lambda s, line, *a: read.append(line) or real(s, line, *a))
    document.update(source + unit)
    assert 0 < sum(map(len, read)) < 2500


@pytest.mark.parametrize(
    ("latex", "shown"),
    [
        (r"a\_b", "a_b"),
        (r"\text{max_len} + 1", "max_len + 1"),
        (r"\text {a^b}", "a^b"),
        (r"5~\mathrm{m}", "5 m"),
        (r"\|x\|", "‖x‖"),
        (r"90^\circ", "90°"),
        (r"50\% + \$3 + \{1\} \& \#2", "50% + $3 + {1} & #2"),
        (r"a \\ b", None),
        (r"\^{a}", None),
    ],
)
def test_latex_escapes_are_drawn_right_or_left_as_written(latex, shown):
    assert as_unicode(latex) == shown


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("<ul>\n<li>one</li>\n<li>**two**</li>\n</ul>", ["• one", "• two"]),
        ("<ol><li>one</li><li>two</li></ol>", ["1. one", "2. two"]),
        ("Either <ul><li>one</li><li>two</li></ul>", ["Either", "• one", "• two"]),
        ("<ul> opens a list, and `<li>` an item", ["<ul> opens a list, and <li> an item"]),
    ],
)
def test_html_lists(source, shown):
    assert rows(source) == shown
