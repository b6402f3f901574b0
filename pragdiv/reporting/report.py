"""report.html and the files for a paper, from the folders of sweeps and evaluations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pragdiv.progress import progress
from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row, cell_keys
from pragdiv.reporting.analysis.sections import Section, build_sections, slug
from pragdiv.reporting.html import answer
from pragdiv.reporting.html.methods import methods_paragraph, repeating_commands
from pragdiv.reporting.html.page import Picture, Thumbnails, section_gallery, write_page
from pragdiv.reporting.summary import csv_bytes, entry_labels, read_entries, records_csv
from pragdiv.reporting.tables import scores as tables
from pragdiv.reporting.tables.groups import GROUPS, divisions
from pragdiv.reporting.tables.latex import latex_document, latex_table
from pragdiv.reporting.tables.listeners import listener_tables
from pragdiv.reporting.tables.people import hearings
from pragdiv.storage.cells import Cell
from pragdiv.storage.files import write_bytes, write_text

CELL_COLUMNS = ("dataset", "split", "distractors", "listener", "seed", "training_seed", "listener_steered")
FORMATS = ("png", "pdf")
ROW_COLUMNS = ("label", "decoder", "listener_steered")
Lines = Iterator[tuple[Sequence[Row], tuple[Any, ...]]]  # a CSV file's, each with the rows that it is about


class Shared:
    """What sets a section beside its siblings."""

    def __init__(self, family: list[Findings], subject: str, name: str) -> None:
        self.subject, self.tables = subject, tables.family_tables([own.section for own in family], name)
        self.family, self.name = family, name
        self.pictures: list[Picture] = []


class Chapter:
    """A section as the page shows it."""

    def __init__(self, findings: Findings, shared: Shared) -> None:
        self.section, self.shared = findings.section, shared
        self.answer, self.standings = answer.answer(findings), answer.standings(findings)
        self.beam = self.section.beam_name(findings.matched.beam if findings.matched else None)
        self.warnings = answer.warnings(self.section)
        self.findings = findings
        self.pictures: list[Picture] = []
        self.further: list[Picture] = []
        self.results = tables.result_tables(findings) + listener_tables(findings)
        self.divisions = divisions(self.section)
        self.results += [table for own in self.divisions for table in own.tables()]
        self.tables, self.methods = tables.paper_tables(findings), methods_paragraph(self.section)
        self.hearings = hearings(self.section)
        self.heard = [own.table() for own in self.hearings]
        self.cells = {row.label: cell_keys([row]) for row in self.section.rows}
        cells = [result.cell for result in self.section.results]
        own = {key for cell in cells for key in (*cell.scores, *cell.parameters)} - {"guide", "guide_sha256"}
        settings = pd.DataFrame([cell.metrics for cell in cells], dtype=object)
        self.provenance = {
            key: ", ".join(values.dropna().map(names.setting_text).unique())
            for key, values in settings.dropna(axis=1, how="all").items()
            if key not in (*own, *names.FLAGS, "cell", "label", "decoder", "format_version")
        }


def build_report(folders: Sequence[Path], output: Path) -> Path:
    """Write `report.html`, `paper/` and `thumbnails.json` under `output`, and return the first."""
    from pragdiv.reporting.figures import plots

    entries = list({e.folder.resolve(): e for folder in folders for e in read_entries(Path(folder))}.values())
    cells = [entry.cell for entry in entries if entry.cell]
    analyses = [Findings(own, {}) for own in progress("Testing differences", items=build_sections(cells))]
    shared = _shared(analyses)
    chapters = [Chapter(own, shared[own.section]) for own in analyses]
    for chapter in progress("Drawing figures", items=chapters):
        chapter.pictures += plots.main_figures(chapter.findings)
        chapter.further += plots.further_figures(chapter.findings)
    for of_boxes in dict.fromkeys(chapter.shared for chapter in chapters if tables.is_reg(chapter.section)):
        of_boxes.pictures += plots.lambda_by_split(of_boxes.family, of_boxes.name)
    files, thumbnails = _csv_files(analyses, cells), Thumbnails([*map(Path, folders), output])
    galleries = {findings.section.slug: section_gallery(findings, thumbnails) for findings in analyses}
    _write_paper(output / "paper", _paper_files(chapters) | files)
    thumbnails.keep(output)
    unfinished = [pair for pair in zip(entry_labels(entries), entries, strict=True) if not pair[1].cell]
    content = {"chapters": chapters, "unfinished": unfinished, "cells": len(entries), "share": HEADLINE_SHARE}
    content["commands"] = repeating_commands(list(map(Path, folders)), cells)
    return write_page(output / "report.html", "report.html", galleries, thumbnails, **content)


def _shared(analyses: Sequence[Findings]) -> dict[Section, Shared]:
    findings_of = {findings.section: findings for findings in analyses}
    families = tables.families(list(findings_of))
    shared: dict[Section, Shared] = {}
    subjects = [
        ", ".join(dict.fromkeys(str(section.context["dataset"]) for section in family))
        + ("" if tables.is_reg(family[0]) else f" {family[0].context['split']}")
        for family in families
    ]
    for family, subject in zip(families, subjects, strict=True):
        name = slug(subject) if list(map(slug, subjects)).count(slug(subject)) == 1 else family[0].slug
        shared |= dict.fromkeys(family, Shared([findings_of[section] for section in family], subject, name))
    return shared


def _paper_files(chapters: Sequence[Chapter]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for chapter in chapters:
        own = [
            (table, chapter.section.title) for table in (*chapter.heard, *chapter.results, *chapter.tables)
        ]
        for table, subject in own + [(table, chapter.shared.subject) for table in chapter.shared.tables]:
            texts[f"{table.name}.tex"] = latex_table(table, table.name, subject, published=False)
            if table.has_published:
                name = f"{table.name}-published"
                texts[f"{name}.tex"] = latex_table(table, name, subject, published=True)
        for picture in (*chapter.pictures, *chapter.further, *chapter.shared.pictures):
            files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    people = [record for chapter in chapters for own in chapter.hearings for record in own.records()]
    groups = [record for chapter in chapters for own in chapter.divisions for record in own.records()]
    files |= {name: records_csv(own) for name, own in (("people.csv", people), (GROUPS, groups)) if own}
    if texts:
        texts["tables.tex"] = latex_document(list(texts))
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def _write_paper(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier build's files must not pass for this one's, and the user's own files must stay."""
    listing = folder / ".generated"
    earlier = listing.read_text(encoding="utf-8").split() if listing.exists() else []
    for name in set(earlier) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    write_text(listing, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_bytes(folder / name, content)


def _csv_files(analyses: Sequence[Findings], cells: Sequence[Cell]) -> dict[str, bytes]:
    """The numbers behind the report, at full precision."""
    tests = ("against", "score", "difference", "low", "high", "p", "p_holm", "draws", "against_cell")
    matched = ("curve", "minus", "share", "cider", "accuracy", "low", "high", "bound", "against", "label")
    files = {"items.csv": _items(analyses, cells)}
    for name, lines, header in (
        ("intervals.csv", _intervals, (*ROW_COLUMNS, "score", "mean", "sd", "runs", "low", "high")),
        ("tests.csv", _tests, (*ROW_COLUMNS, *tests)),
        ("matched-cider.csv", _matched, matched),
        ("words.csv", _words, (*ROW_COLUMNS, "change", "word", "count")),
    ):
        body = [
            (own.section.title, *line, cell_keys(rows), own.section.context.get("listener_model"))
            for own in analyses
            for rows, line in lines(own)
        ]
        files[name] = csv_bytes([("section", *header, "cell", "listener_model"), *body])
    return files


def _about(row: Row, *values: Any) -> tuple[list[Row], tuple[Any, ...]]:
    return [row], (row.label, row.decoder, row.steered, *values)


def _intervals(findings: Findings) -> Lines:
    for row in findings.section.rows:
        for score in filter(row.values, findings.section.scores):
            ends = row.intervals.get(score, (None, None))
            yield _about(row, score, row.mean(score), row.spread(score), len(row.values(score)), *ends)


def _tests(findings: Findings) -> Lines:
    for score, contrasts in findings.contrasts.items():
        for row, own in contrasts.items():
            if beam := findings.section.beams[row]:
                test = *(own.interval or (None, None)), own.p, own.p_holm, own.draws
                yield _about(row, beam.label, score, own.difference, *test, cell_keys([beam]))


def _matched(findings: Findings) -> Lines:
    for matched in findings.matches:
        beam, over_papers = matched.beam.label, matched.over_papers if len(matched.papers) > 1 else {}
        series = [
            *((curve, None, at) for curve, at in matched.accuracy.items()),
            *((curve, beam, at) for curve, at in matched.gain.items()),
            *((first, second.title, at) for (first, second), at in matched.differences.items()),
            *((curve, matched.papers_title, at) for curve, at in over_papers.items()),
        ]
        for curve, minus, at in series:
            labels = "; ".join(row.label for row in curve.rows)
            for share, own in at.items():
                reading = matched.beam_cider * share / 100, own.value, *(own.interval or (None, None))
                bound = {"≥": "lower", "≤": "upper"}.get(own.bound)
                yield curve.rows, (curve.title, minus, share, *reading, bound, beam, labels)


def _words(findings: Findings) -> Lines:
    for row, changes in findings.words.items():
        yield from (_about(row, name, *word) for name, change in changes.items() for word in change.words)


def _items(analyses: Sequence[Findings], cells: Sequence[Cell]) -> bytes:
    counted = {result.cell.folder for findings in analyses for result in findings.section.results}
    parameters = [key for cell in cells for key in cell.parameters]
    settings = ["label", *CELL_COLUMNS, "listener_model", "speaker", "decoder", *dict.fromkeys(parameters)]
    frames = {cell.folder: pd.DataFrame(cell.items, dtype=object) for cell in cells}
    named = dict.fromkeys(["id", "text", *(key for frame in frames.values() for key in frame)])
    columns = [key for key in named if key not in ("cell", "label", "format_version")]
    lines = [csv_bytes([["cell", "folder", "repeat", *settings, *columns]])]
    for cell in cells:
        head = [cell.metrics["cell"], cell.folder, cell.folder not in counted]
        head += map(cell.metrics.get, settings)
        items = frames[cell.folder].assign(text=[said["text"] for said in cell.predictions])
        table = items.reindex(columns=columns).to_numpy(object, na_value=None)
        lines.append(csv_bytes(table.tolist(), head))
    return b"".join(lines)
