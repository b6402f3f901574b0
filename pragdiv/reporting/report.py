"""report.html and the files for a paper, from the folders of sweeps and evaluations."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.progress import progress
from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.groups import groupings
from pragdiv.reporting.analysis.people import trial_scores
from pragdiv.reporting.analysis.rows import cell_keys
from pragdiv.reporting.analysis.sections import Section, build_sections, families, slug
from pragdiv.reporting.figures import plots
from pragdiv.reporting.html import answer, methods, standings, terms, warnings
from pragdiv.reporting.html.page import Thumbnails, section_gallery, write_page
from pragdiv.reporting.summary import entry_labels, read_entries, records_csv
from pragdiv.reporting.tables.csv_files import csv_files
from pragdiv.reporting.tables.groups import GROUPS, group_records, group_tables
from pragdiv.reporting.tables.latex import latex_document, latex_table
from pragdiv.reporting.tables.listeners import listener_tables
from pragdiv.reporting.tables.people import people_records, people_table
from pragdiv.reporting.tables.scores import family_tables, paper_tables, result_tables
from pragdiv.storage.files import write_bytes, write_text


class Comparison:
    """The tables and figures that set a family of sections side by side."""

    def __init__(self, family: list[Findings], subject: str, name: str) -> None:
        self.subject, self.tables = subject, family_tables([findings.section for findings in family], name)
        self.pictures = plots.lambda_by_split(family, name) if family[0].section.is_reg else []


class Chapter:
    """A section as the page shows it."""

    def __init__(self, findings: Findings, comparison: Comparison) -> None:
        section = self.section = findings.section
        self.comparison, self.groupings, self.people = comparison, groupings(section), trial_scores(section)
        self.answer, self.standings = answer.answer(findings), standings.standings(findings)
        self.scale, self.terms = standings.scale(self.standings), terms.terms(section)
        self.people_answers = [answer.people_answer(people) for people in self.people if people.is_accuracy]
        self.beam = section.beam_name(findings.matched.beam if findings.matched else None)
        self.warnings, self.stored_warnings = warnings.warnings(section), warnings.stored_warnings(section)
        self.likelihood = names.score_title(section.likelihood)
        self.unknown = warnings.unknown_flags(section)
        self.pictures, self.further = plots.main_figures(findings), plots.further_figures(findings)
        self.results = result_tables(findings) + listener_tables(findings)
        self.results += [table for grouping in self.groupings for table in group_tables(grouping)]
        self.tables, self.people_tables = paper_tables(findings), list(map(people_table, self.people))
        self.methods, self.provenance = methods.methods_paragraph(section), methods.provenance(section)
        self.cells = {row.label: cell_keys([row]) for row in section.rows}


def build_report(folders: Sequence[Path], output: Path) -> Path:
    """Write `report.html`, `paper/` and `thumbnails.json` under `output`, and return the first."""
    folders = list(map(Path, folders))
    entries = list({e.folder.resolve(): e for folder in folders for e in read_entries(folder)}.values())
    cells = [entry.cell for entry in entries if entry.cell]
    analyses = list(map(Findings, progress("Testing differences", items=build_sections(cells))))
    comparisons, thumbnails = _comparisons(analyses), Thumbnails([*folders, output])
    chapters = [Chapter(f, comparisons[f.section]) for f in progress("Drawing figures", items=analyses)]
    galleries = {findings.section.slug: section_gallery(findings, thumbnails) for findings in analyses}
    _write_paper(output / "paper", _paper_files(chapters) | csv_files(analyses, cells))
    thumbnails.keep(output)
    unfinished = [pair for pair in zip(entry_labels(entries), entries, strict=True) if not pair[1].cell]
    content = {"chapters": chapters, "unfinished": unfinished, "cells": len(entries), "share": HEADLINE_SHARE}
    content["commands"] = methods.repeating_commands(folders, cells)
    return write_page(output / "report.html", "report.html", galleries, thumbnails, **content)


def _comparisons(analyses: Sequence[Findings]) -> dict[Section, Comparison]:
    findings_of = {findings.section: findings for findings in analyses}
    found: dict[Section, Comparison] = {}
    for namesakes in names.grouped(families(list(findings_of)), lambda family: slug(_subject(family))):
        for family in namesakes:
            name = slug(_subject(family)) if len(namesakes) == 1 else family[0].slug
            found |= dict.fromkeys(
                family, Comparison([findings_of[s] for s in family], _subject(family), name)
            )
    return found


def _subject(family: Sequence[Section]) -> str:
    datasets = ", ".join(dict.fromkeys(str(section.context["dataset"]) for section in family))
    return datasets if family[0].is_reg else f"{datasets} {family[0].context['split']}"


def _paper_files(chapters: Sequence[Chapter]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for chapter in chapters:
        for table in (*chapter.people_tables, *chapter.results, *chapter.tables, *chapter.comparison.tables):
            subject = (
                chapter.comparison.subject if table in chapter.comparison.tables else chapter.section.title
            )
            texts[f"{table.name}.tex"] = latex_table(table, table.name, subject, published=False)
            if table.has_published:
                name = f"{table.name}-published"
                texts[f"{name}.tex"] = latex_table(table, name, subject, published=True)
        for picture in (*chapter.pictures, *chapter.further, *chapter.comparison.pictures):
            files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    people = [line for chapter in chapters for score in chapter.people for line in people_records(score)]
    groups = [line for chapter in chapters for by in chapter.groupings for line in group_records(by)]
    files |= {name: records_csv(lines) for name, lines in (("people.csv", people), (GROUPS, groups)) if lines}
    if texts:
        texts["tables.tex"] = latex_document(list(texts))
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def _write_paper(folder: Path, files: dict[str, bytes]) -> None:
    """Write `files`, and delete the rest of an earlier build. A user's files stay."""
    listing = folder / ".generated"
    earlier = listing.read_text(encoding="utf-8").split() if listing.exists() else []
    for name in set(earlier) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    write_text(listing, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_bytes(folder / name, content)
