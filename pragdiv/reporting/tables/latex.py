"""Tables as LaTeX. They need the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise

from pylatexenc.latexencode import get_builtin_uni2latex_dict, unicode_to_latex

from pragdiv.reporting.tables.table import Table, Value

PLAIN = re.compile(r"[\w =.,+†−-]+")  # harmless in a comment as it is
# The characters that pdflatex sets with no font package, or whose accents it can compose.
SETTABLE = re.compile("[ -~ßæÆœŒøØłŁıαλΔ±≥≤−–…†‡§¶]|[a-zA-Z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
KNOWN = set(map(chr, [*range(128), *get_builtin_uni2latex_dict()]))
# These would join into a ligature, or be read as an option of the \\ that ends the row before.
FRAGILE = re.compile(r"[\[*]|(?<!\\)`|-(?=-)")
MINUS = re.compile(r"(?:(?<![\w-])|(?<=\de))-(?=\d)")  # and not the hyphen of a name such as Top-k


def escape(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    known = "".join(c if _can_be_set(c) else f"[U+{ord(c):04X}]" for c in " ".join(printable.split()))
    escaped = FRAGILE.sub(r"{\g<0>}", unicode_to_latex(known))
    return escaped.replace("|", r"\textbar{}")


def _can_be_set(character: str) -> bool:
    return bool(SETTABLE.fullmatch(unicodedata.normalize("NFD", character))) and character in KNOWN


def latex_table(table: Table, name: str, subject: str, published: bool) -> str:
    body = []
    for number, line in enumerate(table.lines):
        if number and line.block != table.lines[number - 1].block:
            body.append(r"\addlinespace")
        label = line.label if PLAIN.fullmatch(line.label) else escape(line.label)
        body += [f"% cell {line.cells}: {label}"] if line.cells else []
        body.append(_row([escape(line.label), *(_value(value, published) for value in line.values)]))
    caption = escape(f"{table.title}{f' ({subject})' * bool(subject)}. {table.caption(published)}")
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
    number = escape(MINUS.sub("−", value.text))
    text = rf"\textbf{{{number}}}" if value.strong else number
    beside = f"({value.published})" if published and value.published else ""
    small = " ".join(filter(None, [value.spread and f"±{value.spread}", value.detail, beside]))
    return rf"{text} {{\scriptsize {escape(MINUS.sub('−', small))}}}" if small else text


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
