"""report.html and the files for a paper, from the folders of sweeps and evaluations."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from more_itertools import always_iterable, unique_everseen

from pragdiv.errors import UserError
from pragdiv.progress import progress
from pragdiv.reporting.against import Against
from pragdiv.reporting.analysis.choice import Choice
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.pairs import pair_rows
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.chapters import Chapter, build_chapters
from pragdiv.reporting.figures.canvas import Picture
from pragdiv.reporting.html import methods
from pragdiv.reporting.html.dialogues import whole_dialogues
from pragdiv.reporting.html.page import section_gallery, write_page
from pragdiv.reporting.summary import csv_bytes, entry_labels, read_entries, records_csv
from pragdiv.reporting.tables.choice import choice_sentences, choice_table
from pragdiv.reporting.tables.csv_files import csv_tables
from pragdiv.reporting.tables.dialogues import repetition_records
from pragdiv.reporting.tables.examples import check_examples, example_files
from pragdiv.reporting.tables.groups import GROUPS, group_records, group_test_records
from pragdiv.reporting.tables.items import item_lines
from pragdiv.reporting.tables.latex import latex_document, latex_table
from pragdiv.reporting.tables.people import people_records
from pragdiv.reporting.tables.siblings import sibling_records
from pragdiv.reporting.tables.table import Table
from pragdiv.reporting.thumbnails import Thumbnails
from pragdiv.storage.cells import Record
from pragdiv.storage.files import write_bytes, write_text

log = logging.getLogger(__name__)


class Report:
    """The analysis of some folders. `against` and `examples` default to what their sweeps were given."""

    def __init__(self, folders: Sequence[Path], against: str | None = None, examples: object = None) -> None:
        self.folders = list(map(Path, folders))
        read = {folder: read_entries(folder) for folder in self.folders}
        self.entries = list({e.folder.resolve(): e for entries in read.values() for e in entries}.values())
        self.cells = [entry.cell for entry in self.entries if entry.cell]
        self.sections, self.notices = build_sections(self.cells), list[str]()
        self.thumbnails = Thumbnails(self.folders)
        self.examples = list(always_iterable(self._given("examples") if examples is None else examples))
        if examples is not None:
            check_examples(self.examples, (key for section in self.sections for key in section.games))
        self._pair(against)
        choices = {folder: choice for folder in read if (choice := Choice.read(folder))}
        self.choices = list(unique_everseen(choices.values(), repr))
        rules = {entry.folder: choices[folder].statement for folder in choices for entry in read[folder]}
        for section in self.sections:
            found = {rules.get(result.cell.folder or Path(), "") for result in section.results}
            section.choice = found.pop() if len(found) == 1 else ""

    @cached_property
    def analyses(self) -> list[Findings]:
        return list(map(Findings, progress("Testing differences", items=self.sections)))

    @cached_property
    def chapters(self) -> list[Chapter]:
        return build_chapters(self.analyses)

    @cached_property
    def pictures(self) -> list[Picture]:
        drawn = (chapter.all_pictures for chapter in progress("Drawing figures", items=self.chapters))
        return list({picture.name: picture for pictures in drawn for picture in pictures}.values())

    @cached_property
    def latex(self) -> dict[str, str]:
        """The text of each LaTeX file, by its name."""
        tables = [(table, "") for table in self._choice_tables]
        tables += [pair for chapter in self.chapters for pair in chapter.all_tables]
        texts = {}
        for table, subject in tables:
            texts[f"{table.name}.tex"] = latex_table(table, table.name, subject, published=False)
            if table.has_published:
                name = f"{table.name}-published"
                texts[f"{name}.tex"] = latex_table(table, name, subject, published=True)
        return texts | {name: text.decode() for name, text in self._appendix.items() if name.endswith(".tex")}

    @cached_property
    def records(self) -> dict[str, list[Record]]:
        """The lines of the CSV files that only some reports have."""
        groupings = [grouping for chapter in self.chapters for grouping in chapter.groupings]
        people = [score for chapter in self.chapters for score in chapter.people]
        repeated = [chapter.repetitions for chapter in self.chapters if chapter.repetitions]
        families = dict.fromkeys(family for chapter in self.chapters for family in chapter.families)
        return {
            "repetitions.csv": [line for found in repeated for line in repetition_records(found)],
            "section-tests.csv": [line for family in families for line in sibling_records(family.siblings)],
            "people.csv": [line for score in people for line in people_records(score)],
            GROUPS: [line for grouping in groupings for line in group_records(grouping)],
            "group-tests.csv": [line for grouping in groupings for line in group_test_records(grouping)],
            "choice.csv": [line | {"rule": c.statement} for c in self.choices for line in c.settings],
        }

    def write(self, output: Path) -> Path:
        """Write `report.html`, `paper/` and `thumbnails.json` under `output`, and return the first."""
        self.thumbnails.folders = [*self.folders, output]
        galleries = {found.section.slug: section_gallery(found, self.thumbnails) for found in self.analyses}
        dialogues = {section.slug: whole_dialogues(section, self.thumbnails) for section in self.sections}
        _write_paper(output / "paper", self._paper_files())
        self.thumbnails.keep(output)
        labelled = zip(entry_labels(self.entries), self.entries, strict=True)
        return write_page(
            output / "report.html",
            "report.html",
            galleries,
            self.thumbnails,
            chapters=self.chapters,
            dialogues=dialogues,
            unfinished=[(label, entry) for label, entry in labelled if not entry.cell],
            cells=len(self.entries),
            share=HEADLINE_SHARE,
            commands=methods.repeating_commands(self.folders, self.cells),
            notices=self.notices,
            choices=list(zip(map(choice_sentences, self.choices), self._choice_tables, strict=True)),
        )

    @cached_property
    def _choice_tables(self) -> list[Table]:
        return [choice_table(c, f"choice-{n + 1}" if n else "choice") for n, c in enumerate(self.choices)]

    @cached_property
    def _appendix(self) -> dict[str, bytes]:
        each = (example_files(section, self.examples, self.thumbnails) for section in self.sections)
        return {name: content for files in each for name, content in files.items()}

    def _paper_files(self) -> dict[str, bytes]:
        files = dict(self._appendix)
        for picture in self.pictures:
            files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
        texts = self.latex | ({"tables.tex": latex_document(list(self.latex))} if self.latex else {})
        files |= {name: text.encode(errors="replace") for name, text in texts.items()}
        files |= {name: records_csv(lines) for name, lines in self.records.items() if lines}
        grids = csv_tables(self.analyses) | {"items.csv": item_lines(self.sections, self.cells)}
        return files | {name: csv_bytes(grid) for name, grid in grids.items()}

    def _given(self, key: str) -> Any:
        """Return what the sweeps were given for a key, unless they disagree."""
        values = (cell.config.get(key) for cell in self.cells)
        given = list(unique_everseen((value for value in values if value is not None), repr))
        if len(given) > 1:
            self._notice(f"The sweeps were given different values of {key}=, so none of them is used.")
        return given[0] if len(given) == 1 else None

    def _pair(self, named: str | None) -> None:
        """Pair the rows. A baseline that a sweep named may be unfinished, which must lose no report."""
        against = Against(named or self._given("against") or "")
        try:
            against.check([row.record for section in self.sections for row in section.rows])
        except UserError:
            if named:
                raise
            self._notice(f"{against.text} has no results here, so the tests are against beam search.")
            against = Against("")
        pair_rows(self.sections, against)
        if not against.is_beam and not any(section.pairs for section in self.sections):
            self._notice(
                f"Nothing is tested, since no row has the same items as {against.text} and differs from it."
            )

    def _notice(self, text: str) -> None:
        log.warning(text)
        self.notices.append(text)


def build_report(
    folders: Sequence[Path], output: Path, against: str | None = None, examples: object = None
) -> Path:
    return Report(folders, against, examples).write(output)


def _write_paper(folder: Path, files: dict[str, bytes]) -> None:
    """Write `files`, and delete the rest of an earlier build. A user's files stay."""
    listing = folder / ".generated"
    earlier = listing.read_text(encoding="utf-8").split() if listing.exists() else []
    for name in set(earlier) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    write_text(listing, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_bytes(folder / name, content)
