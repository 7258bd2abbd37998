"""Inline markup: emphasis, code, links, formulas and a little HTML."""

import functools
import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from tui.ui.markdown import formulas


class StyledRun(NamedTuple):
    text: str
    marks: tuple[str, ...] = ()  # strong, em, strike, link, address, code or formula


_TAGS = {
    **dict.fromkeys(("b", "strong", "summary", "mark"), "strong"),
    **dict.fromkeys(("i", "em"), "em"),
    **dict.fromkeys(("s", "del"), "strike"),
    **dict.fromkeys(("u", "ins"), "link"),
    **dict.fromkeys(("code", "kbd"), "code"),
    **dict.fromkeys(("span", "small", "p"), ""),
}
_MARKS_BY_DELIMITER_LENGTH = {1: ("em",), 2: ("strong",), 3: ("strong", "em")}
# Emphasis opens and closes only at a word boundary, which in CJK scripts can be anywhere.
_UNSPACED = "\u2e80-\ud7ff\uff00-\uffef"
_OPENS = rf"(?<![^\s(\[\"'“‘«—–>*_~{_UNSPACED}])"
_CLOSES = rf"(?!(?<=/\*)/|(?<=/\*\*)/)(?![^\s)\]\"'”’»—–<*_~.,;:!?/…{_UNSPACED}-])"
_BEFORE_WORD = r"(?=[^\W_]|[\[(\"'“‘`$\\_*]+[\w(\\]|[^\x00-\x7f])"
CODE = r"(?<!`)(?P<ticks>`+)(?!`)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)"
FORMULA = (
    r"\\\((?P<round>.+?)\\\)|\\\[(?P<square>.+?)\\\]|\$\$(?P<double>(?:\\.|[^\\])+?)\$\$"
    r"|(?<![\w\\$])\$(?!\s)(?P<single>(?:\\[^`]|[^$`\\])++)(?<!\s)\$(?![\w{(])"
)
# The text between delimiters. A delimiter inside a code span doesn't close it. The length limit
# keeps matching fast when a delimiter is never closed.
_INSIDE = r"(?:`[^`]*`|(?![\s(]\*[\w(])[^`]|[\s(]\*[^*]*[^\s*(]\*|`(?![^`]*`)){1,600}?"
_MARKUP = (  # compiled later, since compiling at import would delay the first frame
    "|".join(
        (
            CODE,
            FORMULA,
            r"(?<![\w\]])!?\[(?P<label>[^\[\]]*)\]\((?P<to>(?:\w+:|[\w-]*[./#])"
            r"(?:[^\s()]|\([^\s()]*\))+(?: \"[^\"]*\")?)\)",
            r"<(?P<bare>https?://[^\s<>]+)>",
            r"(?P<url>https?://[^\s<>*`]+)",
            r"<a href=[\"'](?P<href>[^\"'<>]+)[\"'][^<>]*>(?P<anchor>.+?)</a>",
            rf"<(?P<tag>{'|'.join(_TAGS)}|sub|sup)(?: \w+=[^<>]*)?>"
            rf"(?P<tagged>\S.{{0,600}}?)</(?P=tag)>",
            r"(?P<listed><[uo]l>(?: ?<li>.{1,600}?</li>){1,50} ?</[uo]l>)",  # as in a table's cell
            r"(?P<wrapper>^<details>(?=<summary>))",
            r"(?P<line_break>(?<=\S)<br ?/?>|<br ?/?>(?=\S|$))",
            r"(?P<entity>&(?:[a-z]{2,8}|#\d{1,7}|#x[0-9a-fA-F]{1,6});)",
            r"(?P<path>(?<!\S)(?:[A-Za-z]:|\.{1,2}|\\|%\w+%)\\[^\s`]*)",
            r"(?<=[^\W_])\\(?P<escaped>_)(?=[^\W_])|\\(?P<dollar>\$)(?=\d)",
            rf"{_OPENS}(?<!\*)(?P<stars>\*{{2,3}})(?![\s*]|kwargs\b(?!\*))(?P<strong>{_INSIDE})(?<![\s\\])"
            rf"(?P=stars)(?!\*)(?:{_CLOSES}|(?<=:\*\*))",
            rf"{_OPENS}(?<!\*)(?<!\w\()\*(?!\*|args\b(?!\*)){_BEFORE_WORD}(?P<em>{_INSIDE})(?<![\s\\*])(?<!\\.)\*(?!\*)"
            rf"{_CLOSES}",
            rf"{_OPENS}(?<!_)(?P<bars>_{{1,2}})(?=[^\W_])(?P<barred>[^_]+)(?<![\s\\])(?P=bars)"
            rf"(?!_|\.\w){_CLOSES}",
            rf"{_OPENS}~~(?![\s~])(?P<struck>.+?)(?<!\s)~~{_CLOSES}",
        )
    )
)
_MAY_HAVE_MARKUP = re.compile(r"[`\\$\[<&*_~]")
_MATHEMATICAL = re.compile(r"[\\^_=]|^[A-Za-z](\(\w\))?$|\w ?[-+*<>|] ?\w")
_MAX_NESTING = 6


def prepare_markup() -> None:
    """Compile the pattern early. It takes several frames, which would stall a streaming reply."""
    _markup()


@functools.cache
def _markup() -> re.Pattern[str]:
    return re.compile(_MARKUP)


def runs(source: str, marks: tuple[str, ...] = ()) -> Iterator[StyledRun]:
    at = 0
    if _MAY_HAVE_MARKUP.search(source) and len(marks) < _MAX_NESTING:
        for found in _markup().finditer(source):
            yield StyledRun(source[at : found.start()], marks)
            yield from _runs_of_match(found, marks)
            at = found.end()
    yield StyledRun(source[at:], marks)


def plain_text(source: str) -> str:
    return "".join(run.text for run in runs(source))


def _runs_of_match(found: re.Match[str], marks: tuple[str, ...]) -> Iterator[StyledRun]:
    def marked(text: str, *more: str) -> Iterator[StyledRun]:
        return runs(text, (*marks, *filter(None, more)))

    if code := found["code"]:
        padded = code.startswith(" ") and code.endswith(" ") and code.strip()
        yield StyledRun(code[1:-1] if padded else code, (*marks, "code"))
    elif latex := found["round"] or found["square"] or found["double"] or found["single"]:
        is_formula = _MATHEMATICAL.search(latex) or not (
            found["single"] or formulas.has_words(latex)
        )
        readable = formulas.as_unicode(latex) if is_formula else None
        yield StyledRun(readable or found[0], (*marks, "formula") if is_formula else marks)
    elif address := found["to"] or found["href"]:
        label = found["label"] or found["anchor"] or address
        yield from marked(label, "link")
        if label != address:
            yield StyledRun(f" ({address})", ("address",))
    elif found["bare"]:
        yield StyledRun(found["bare"], (*marks, "link"))
    elif found["tag"] in ("sub", "sup"):
        yield StyledRun(formulas.script(found["tagged"], found["tag"] == "sup"), marks)
    elif _TAGS.get(found["tag"]) == "code":
        yield StyledRun(html.unescape(found["tagged"]), (*marks, "code"))
    elif found["tag"]:
        yield from marked(found["tagged"], _TAGS[found["tag"]])
    elif found["stars"]:
        yield from marked(found["strong"], *_MARKS_BY_DELIMITER_LENGTH[len(found["stars"])])
    elif found["em"] and found["em"].count("(") > found["em"].count(")"):  # *p = (char*)
        yield StyledRun(found[0], marks)
    elif found["em"]:
        yield from marked(found["em"], "em")
    elif found["bars"] == "_" or (found["bars"] and " " in found["barred"]):  # not __init__
        yield from marked(found["barred"], *_MARKS_BY_DELIMITER_LENGTH[len(found["bars"])])
    elif found["struck"]:
        yield from marked(found["struck"], "strike")
    elif found["listed"]:
        for number, item in enumerate(re.findall(r"<li>(.+?)</li>", found[0]), 1):
            mark = f"{number}." if found[0].startswith("<ol>") else "•"
            yield StyledRun(f"{chr(10) if number > 1 or found.start() else ''}{mark} ", marks)
            yield from marked(item)
    elif found["wrapper"]:
        return
    elif found["line_break"]:
        yield StyledRun("\n", marks)
    elif found["entity"]:
        yield StyledRun(html.unescape(found[0]) or found[0], marks)
    else:
        yield StyledRun(found["escaped"] or found["dollar"] or found[0], marks)
