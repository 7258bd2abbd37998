"""Converts LaTeX to Unicode. A formula that can't be converted in full is left as written."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_SIGNS = (
    "times × cdot · div ÷ pm ± mp ∓ le ≤ leq ≤ ge ≥ geq ≥ ne ≠ neq ≠ approx ≈ equiv ≡ sim ∼ "
    "propto ∝ infty ∞ partial ∂ nabla ∇ sum ∑ prod ∏ int ∫ in ∈ notin ∉ subset ⊂ subseteq ⊆ "
    "cup ∪ cap ∩ emptyset ∅ forall ∀ exists ∃ neg ¬ land ∧ lor ∨ to → rightarrow → leftarrow ← "
    "Rightarrow ⇒ implies ⇒ iff ⇔ mapsto ↦ dots … ldots … cdots ⋯ mid | circ ∘ hbar ħ angle ∠ "
    "langle ⟨ rangle ⟩ varepsilon ε varphi φ"
)
_FUNCTIONS = re.findall(r"\w+", "sin cos tan cot arcsin arccos arctan log ln exp lim min max det")
_SYMBOLS: dict[str, str] = {
    **{
        spelt: unicodedata.lookup(f"GREEK {case} LETTER {name.replace('mbda', 'mda')}")
        for name in _GREEK.split()
        for spelt, case in ((name, "SMALL"), (name.title(), "CAPITAL"))
    },
    **dict(re.findall(r"(\w+) (\S)", _SIGNS)),
    **{name: f" {name}" for name in _FUNCTIONS},
    **dict.fromkeys((",", ";", ":", " ", "quad", "qquad"), " "),
    **dict.fromkeys(("!", "displaystyle"), ""),
    **{sign: sign for sign in "{}%$&#_"},
    "|": "‖",
}
_TEXT_COMMANDS = ("text", "textbf", "textit", "texttt")
_FONT_COMMANDS = ("mathrm", "mathbf", "mathit", "operatorname")
_SUPERSCRIPTS = str.maketrans("0123456789+-=()inxkT", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁱⁿˣᵏᵀ")
_SUBSCRIPTS = str.maketrans("0123456789+-=()aeijknmtx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑᵢⱼₖₙₘₜₓ")
_TOKEN = re.compile(r"\\[A-Za-z]+|\\?.", re.DOTALL)
_LOOSE_OPERATORS = "=+-±<>≤≥≈≠→⇒"
_COMMANDS = re.compile(r"\\(?:text|math|operator)\w*\{[^{}]*\}|\\[A-Za-z]+")
_SINGLE_TERM = re.compile(r"\d+(\.\d+)?|[^\W\d]")


class _UnsupportedLatex(Exception):
    pass


def has_words(latex: str) -> bool:
    """Whether there are plain words, which suggest shell variables or a regex, not a formula."""
    return bool(re.search(r"[A-Za-z]{3}", _COMMANDS.sub(" ", latex)))


def as_unicode(latex: str) -> str | None:
    if has_words(latex):
        return None
    try:
        return " ".join(_group(iter(_TOKEN.findall(latex)), closed=False).split())
    except (_UnsupportedLatex, RecursionError):
        return None


def script(text: str, raised: bool) -> str:
    """A superscript or a subscript, spelt out where Unicode lacks a character."""
    table = _SUPERSCRIPTS if raised else _SUBSCRIPTS
    if all(ord(character) in table for character in text):
        return text.translate(table)
    return ("^" if raised else "_") + _bracketed(text)


def _bracketed(text: str) -> str:
    return text.strip() if _SINGLE_TERM.fullmatch(text.strip()) else f"({text.strip()})"


def _group(tokens: Iterator[str], closed: bool) -> str:
    items: list[tuple[str, str]] = []  # each token with its Unicode text
    for token in tokens:
        if token == "}" and closed:
            return _joined(items)
        items.append((token, _item(token, tokens)))
    if closed:
        raise _UnsupportedLatex
    return _joined(items)


def _joined(items: list[tuple[str, str]]) -> str:
    """Join items, adding brackets or a space where needed: 2½ must not become 21/2."""
    written = ""
    for place, (token, item) in enumerate(items):
        following = (pair for pair in itertools.islice(items, place + 1, None) if pair[1].strip())
        next_token, after = next(following, ("", ""))
        stands_apart = (
            written.rstrip()[-1:] in f"([{_LOOSE_OPERATORS}"
            and after[:1] in f")],.{_LOOSE_OPERATORS}"
        )
        if token.endswith("frac") and not stands_apart:
            item = f"({item})"
        elif token == "{" and next_token in ("^", "_") and item:
            item = _bracketed(item)
        open_ended = token[1:] in _FUNCTIONS or (
            token in ("^", "_", "\\sqrt") and item.startswith(("^", "_", "√"))
        )
        written += f"{item} " if open_ended and after[:1].isalnum() else item
    return written


def _argument(tokens: Iterator[str]) -> str:
    token = next((token for token in tokens if not token.isspace()), "}")
    return _item(token, tokens).strip()


def _text(tokens: Iterator[str]) -> str:
    """The argument of a command for text, in which `_` and `^` are themselves."""
    if next((token for token in tokens if not token.isspace()), "") != "{":
        raise _UnsupportedLatex
    written = ""
    for token in tokens:
        if token == "}":
            return written
        written += token if token in ("_", "^") else _item(token, tokens)
    raise _UnsupportedLatex


def _item(token: str, tokens: Iterator[str]) -> str:
    if token == "{":
        return _group(tokens, closed=True)
    if token in ("}", "&"):
        raise _UnsupportedLatex
    if token in ("^", "_"):
        argument = _argument(tokens)
        return "°" if (token, argument) == ("^", "∘") else script(argument, raised=token == "^")
    if not token.startswith("\\"):
        return " " if token == "~" else token
    name = token[1:]
    if name in ("frac", "dfrac", "tfrac"):
        return f"{_bracketed(_argument(tokens))}/{_bracketed(_argument(tokens))}"
    if name == "sqrt" and (root := _argument(tokens)) != "[":
        return f"√{_bracketed(root)}"
    if name in ("left", "right"):
        return _argument(tokens).removeprefix(".")
    if name in _TEXT_COMMANDS:
        return _text(tokens)
    if name in _FONT_COMMANDS:
        return _argument(tokens)
    if name not in _SYMBOLS:
        raise _UnsupportedLatex
    return _SYMBOLS[name]
