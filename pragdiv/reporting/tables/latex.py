"""Tables as LaTeX. They need the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise

from pragdiv.reporting.tables.scores import Table, Value

MATHEMATICS = {
    "α": r"\alpha",
    "λ": r"\lambda",
    "Δ": r"\Delta",
    "±": r"\pm",
    "≥": r"\geq",
    "≤": r"\leq",
    "−": "-",
}
MARKS = {"†": r"^\dagger", "‡": r"^\ddagger", "§": r"^\mathsection", "¶": r"^\mathparagraph"}
MARKS |= {"<": "<", ">": ">", "|": "|"}
ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's closing \\, a bare [ or * would be read as its option.
    | {character: "{" + character + "}" for character in "[]*`"}
    | {character: f"${code}$" for character, code in (MATHEMATICS | MARKS).items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {'"': r"\texttt{\char34}", "…": r"\dots{}", "–": "--"}
)
PLAIN = re.compile(r"[\w =.,+†−-]+")  # harmless in a comment as it is
# What pdflatex sets with no font package.
ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
LETTERS = "ßæÆœŒøØłŁı"
LAST_LATIN = "\u017e"


def escape(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    known = "".join(c if _can_be_set(c) else f"[U+{ord(c):04X}]" for c in " ".join(printable.split()))
    return re.sub(r"-(?=-)", "-\0", known).translate(ESCAPES).replace("\0", "{}")


def _can_be_set(character: str) -> bool:
    if character.isascii() or character in LETTERS or ord(character) in ESCAPES:
        return True
    parts = unicodedata.normalize("NFD", character)
    return character <= LAST_LATIN and len(parts) == 2 and parts[1] in ACCENTS


def latex_table(table: Table, name: str, subject: str, published: bool) -> str:
    body = []
    for number, line in enumerate(table.lines):
        if number and line.block != table.lines[number - 1].block:
            body.append(r"\addlinespace")
        label = line.label if PLAIN.fullmatch(line.label) else escape(line.label)
        body += [f"% cell {line.cells}: {label}"] if line.cells else []
        body.append(_row([escape(line.label), *(_value(value, published) for value in line.values)]))
    caption = escape(f"{table.title} ({subject}). {table.caption(published)}")
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}[tp]",
        r"\centering\small",
        r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{l" + "r" * len(table.columns) + "}",
        r"\toprule",
        *_groups(table.groups),
        _row(list(map(escape, [table.heading, *table.columns]))),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}}",
        r"\caption{" + caption + "}",
        r"\label{tab:" + name + "}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(files: Sequence[str]) -> str:
    lines = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    lines += [r"\input{" + file + r"}\clearpage" for file in files]
    return "\n".join([*lines, r"\end{document}", ""])


def _groups(groups: Sequence[tuple[str, int]]) -> list[str]:
    if not groups:
        return []
    titles = [rf"\multicolumn{{{span}}}{{c}}{{{escape(title)}}}" for title, span in groups]
    ends = pairwise(accumulate((span for _, span in groups), initial=1))
    return [_row(["", *titles]), "".join(rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in ends)]


def _value(value: Value, published: bool) -> str:
    number = escape(value.text.replace("-", "−"))
    text = rf"\textbf{{{number}}}" if value.strong else number
    beside = f"({value.published})" if published and value.published else ""
    small = " ".join(filter(None, [value.spread and f"±{value.spread}", value.detail, beside]))
    return rf"{text} {{\scriptsize {escape(small.replace('-', '−'))}}}" if small else text


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
