"""The results of sweeps and evaluations, as a report on disk and as tables and figures for a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from more_itertools import always_iterable

from pragdiv.errors import UserError
from pragdiv.reporting.figures.canvas import Picture
from pragdiv.reporting.html.page import templates
from pragdiv.reporting.report import Report
from pragdiv.reporting.summary import entry_rows
from pragdiv.reporting.tables.csv_files import csv_tables
from pragdiv.reporting.tables.items import item_lines

T = TypeVar("T")


class Results:
    """What a sweep found. The tables, figures and tests are those of its report.

    Args:
        folders: The folder of a sweep or an evaluation, or a list of such.
        output: Where `write` puts the report. By default it is the only folder.
        against: What the tests compare with. By default it is what the sweep named, or else beam search.
        examples: The ids of the games for `latex("examples")`.

    Example:
        results = Results("outputs/sweep/2026-01-31_12-00-00_000000")
        results.table[["label", "accuracy", "cider"]]
        results.compare(against="rsa", score="accuracy")
        results.figure("accuracy-cider").save("trade-off.pdf")
        print(results.latex("tests", against="rsa"))
    """

    def __init__(
        self,
        folders: Path | str | Sequence[Path | str],
        output: Path | str | None = None,
        against: str | None = None,
        examples: Sequence[int | str] | None = None,
    ) -> None:
        self._folders = [Path(folder).expanduser().absolute() for folder in always_iterable(folders)]
        self._output, self._examples = output and Path(output).expanduser().absolute(), examples
        self._report, self._is_written = Report(self._folders, against, examples), False
        self._reports = {against: self._report, None: self._report}
        self.sections = self._report.sections

    @property
    def folder(self) -> Path:
        """The folder of the report."""
        if not self._output and len(self._folders) > 1:
            raise UserError("A report of several folders needs a place of its own. Give output=FOLDER.")
        return self._output or self._folders[0]

    @property
    def report(self) -> Path:
        """The path of report.html, which is written first if these results have not done so yet."""
        return self.folder / "report.html" if self._is_written else self.write()

    def write(self) -> Path:
        """Write report.html and the files for a paper, and return the path of the page."""
        page, self._is_written = self._report.write(self.folder), True
        return page

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each cell, with its settings and scores. `baseline` marks those that the sweep added."""
        entries = self._report.entries
        table = pd.DataFrame(entry_rows(entries, self._output or self._folders[0]))
        table.insert(0, "label", table.pop("label"))
        return table.assign(baseline=[entry.baseline for entry in entries])

    @cached_property
    def items(self) -> pd.DataFrame:
        """A row for each item of each cell, as in items.csv."""
        return _frame(item_lines(self.sections, self._report.cells))

    @property
    def groups(self) -> pd.DataFrame:
        """The scores within each group of `by=`, as in groups.csv."""
        return pd.DataFrame(self._report.records["groups.csv"])

    @property
    def group_tests(self) -> pd.DataFrame:
        """The differences between the groups of `by=`, as in group-tests.csv."""
        return pd.DataFrame(self._report.records["group-tests.csv"])

    @property
    def repetitions(self) -> pd.DataFrame:
        """The tests of the dialogues' last repetition against their first, as in repetitions.csv."""
        return pd.DataFrame(self._report.records["repetitions.csv"])

    @property
    def choice(self) -> pd.DataFrame:
        """Every setting that `choose=` weighed, as in choice.csv."""
        return pd.DataFrame(self._report.records["choice.csv"])

    def compare(self, against: str | None = None, score: str | None = None) -> pd.DataFrame:
        """Return each row's difference from a baseline, with its interval and test, as in tests.csv.

        `against` names a decoder, a row or a listener, as in "rsa", "rsa alpha=5" or "siglip".
        """
        tests = _frame(csv_tables(self._against(against).analyses)["tests.csv"])
        if score is None:
            return tests
        return _named("tested score", score, dict(iter(tests.groupby("score")))).reset_index(drop=True)

    @property
    def figures(self) -> dict[str, Picture]:
        """Every figure by its name. With several sections, the name starts with that of the section."""
        return {self._short(picture.name): picture for picture in self._report.pictures}

    def figure(self, name: str | None = None) -> Picture:
        """Return a figure, such as "accuracy-cider", or else the first. It shows itself in a notebook."""
        figures = self.figures
        return _named("figure", name or next(iter(figures), "accuracy-cider"), figures)

    def latex(self, name: str = "main", against: str | None = None) -> str:
        """Return a table as LaTeX, such as "main" or "tests". With several sections, each gives one."""
        report, texts = self._against(against), dict[str, str]()
        for file, content in report.latex.items():
            stem = file.removesuffix(".tex")
            for key in dict.fromkeys([self._short(stem, always=True), self._short(stem)]):
                texts[key] = texts.get(key, "") + content
        return _named("table", name, texts)

    def _against(self, against: str | None) -> Report:
        against = None if against is None else str(against)  # so an object is refused with the rows' labels
        if against not in self._reports:
            self._reports[against] = Report(self._folders, against, self._examples)
        return self._reports[against]

    def _short(self, name: str, always: bool = False) -> str:
        """Return a file's name without that of its section, if there is only one section or `always`."""
        chapters = self._report.chapters if always or len(self.sections) == 1 else []
        slugs = [slug for c in chapters for slug in (c.section.slug, *(part.name for part in c.shared))]
        return min([name, *(name.removeprefix(f"{slug}-") for slug in slugs)], key=len)

    def _repr_html_(self) -> str:
        tables = (table for chapter in self._report.chapters for table in chapter.results)
        shown = [table for table in tables if table.name.endswith(("-main", "-tests"))]
        return "".join(map(templates().get_template("table.html").module.show_table, shown))  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"Results({', '.join(repr(str(folder)) for folder in self._folders)})"


def _frame(grid: Iterable[Sequence[Any]]) -> pd.DataFrame:
    header, *lines = grid
    return pd.DataFrame(lines, columns=list(header))


def _named(kind: str, name: str, things: Mapping[Any, T]) -> T:
    if name not in things:
        raise UserError(
            f"These results have no {kind} named {name}. They have: {', '.join(things) or 'none'}."
        )
    return things[name]
