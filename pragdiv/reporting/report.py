"""report.html and the files for a paper, from the folders of sweeps and evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pragdiv.progress import progress
from pragdiv.reporting import names
from pragdiv.reporting.analysis.answer import Standing, answer, standings, warnings
from pragdiv.reporting.analysis.contrasts import Tester
from pragdiv.reporting.analysis.findings import Findings, analyse
from pragdiv.reporting.analysis.matched import HEADLINE_SHARE
from pragdiv.reporting.analysis.sections import Section, build_sections, slug
from pragdiv.reporting.exports import csv_files
from pragdiv.reporting.figures.canvas import Picture
from pragdiv.reporting.figures.strengths import lambda_by_split, strength_figures
from pragdiv.reporting.figures.trade_offs import trade_off_figures
from pragdiv.reporting.gallery import section_gallery
from pragdiv.reporting.page import write_page
from pragdiv.reporting.summary import entry_labels
from pragdiv.reporting.sweeps import Entry, read_entries
from pragdiv.reporting.tables.across import families, family_tables, is_reg
from pragdiv.reporting.tables.latex import latex_document, latex_table
from pragdiv.reporting.tables.model import Table
from pragdiv.reporting.tables.within import main_table, matched_tables, paper_tables, tests_table
from pragdiv.reporting.thumbnails import Thumbnails
from pragdiv.storage.files import write_bytes, write_text

PROVENANCE = (
    *("dataset", "split", "items", "accuracy_items", "limit", "keep_single", "distractors"),
    *("distractor_source", "data_sha256", "speaker", "backbone", "backbone_tuned", "training_items"),
    *("training_seed", "sentinel_reset", "prompt", "reg_prompt", "region", "processor"),
    *("checkpoint", "checkpoint_sha256", "listener", "listener_sha256"),
    *("guide", "guide_sha256", "seed", "precision", "tokeniser", "code_version"),
)


@dataclass
class Shared:
    """What sets a section beside its siblings."""

    subject: str
    tables: list[Table]
    pictures: list[Picture]


@dataclass
class Chapter:
    """A section as the page shows it."""

    section: Section
    answer: list[str]
    standings: list[Standing]
    warnings: list[str]
    pictures: list[Picture]
    results: list[Table]
    tables: list[Table]
    shared: Shared
    provenance: dict[str, str]


def build_report(folders: Sequence[Path], output: Path) -> Path:
    """Writes `report.html`, `paper/` and `thumbnails.json` under `output`, and returns the first."""
    entries = list({e.folder.resolve(): e for folder in folders for e in read_entries(Path(folder))}.values())
    cells = [entry.cell for entry in entries if entry.cell]
    sections, tester = build_sections(cells), Tester()
    analyses = [analyse(section, tester) for section in progress("Testing differences", items=sections)]
    shared = _shared(analyses)
    chapters = [_chapter(own, shared[own.section]) for own in progress("Drawing figures", items=analyses)]
    _write_paper(output / "paper", _paper_files(chapters) | csv_files(analyses, cells))
    thumbnails = Thumbnails([*map(Path, folders), output])
    galleries = {findings.section.slug: section_gallery(findings, thumbnails) for findings in analyses}
    thumbnails.keep(output)
    content = {
        "chapters": chapters,
        "unfinished": _unfinished(entries),
        "cells": len(entries),
        "share": HEADLINE_SHARE,
    }
    return write_page(output / "report.html", "report.html", galleries, thumbnails, **content)


def _shared(analyses: Sequence[Findings]) -> dict[Section, Shared]:
    findings_of = {findings.section: findings for findings in analyses}
    groups = families(list(findings_of))
    shared: dict[Section, Shared] = {}
    subjects = [
        ", ".join(dict.fromkeys(str(s.context["dataset"]) for s in family))
        + ("" if is_reg(family[0]) else f" {family[0].context['split']}")
        for family in groups
    ]
    for family, subject in zip(groups, subjects, strict=True):
        alone = [slug(other) for other in subjects].count(slug(subject)) == 1
        name = slug(subject) if alone else family[0].slug
        figure = lambda_by_split([findings_of[s] for s in family], name) if is_reg(family[0]) else None
        shared |= dict.fromkeys(
            family, Shared(subject, family_tables(family, name), [figure] if figure else [])
        )
    return shared


def _chapter(findings: Findings, shared: Shared) -> Chapter:
    section = findings.section
    known = {
        key: [run.metrics[key] for run in section.runs if run.metrics.get(key) is not None]
        for key in PROVENANCE
    }
    return Chapter(
        section=section,
        answer=answer(findings),
        standings=standings(findings),
        warnings=warnings(section),
        pictures=trade_off_figures(findings) + strength_figures(findings),
        results=[*matched_tables(findings), *filter(None, [main_table(section), tests_table(findings)])],
        tables=[table for table in paper_tables(findings) if table],
        shared=shared,
        provenance={
            key: ", ".join(dict.fromkeys(map(names.setting_text, own))) for key, own in known.items() if own
        },
    )


def _unfinished(entries: Sequence[Entry]) -> list[tuple[str, Entry]]:
    return [
        (f"{label} distractors={entry.settings.get('distractors')}".removesuffix(" distractors=None"), entry)
        for label, entry in zip(entry_labels(entries), entries, strict=True)
        if not entry.cell
    ]


def _paper_files(chapters: Sequence[Chapter]) -> dict[str, bytes]:
    tables: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for chapter in chapters:
        own = [(table, chapter.section.title) for table in (*chapter.results, *chapter.tables)]
        for table, subject in own + [(table, chapter.shared.subject) for table in chapter.shared.tables]:
            tables[f"{table.name}.tex"] = latex_table(table, table.name, subject, published=False)
            if table.has_published:
                name = f"{table.name}-published"
                tables[f"{name}.tex"] = latex_table(table, name, subject, published=True)
        for picture in (*chapter.pictures, *chapter.shared.pictures):
            files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    if tables:
        tables["tables.tex"] = latex_document(list(tables))
    return files | {name: text.encode(errors="replace") for name, text in tables.items()}


def _write_paper(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier build's files must not pass for this one's, and the user's own files must stay."""
    listing = folder / ".generated"
    earlier = listing.read_text(encoding="utf-8").split() if listing.exists() else []
    for name in set(earlier) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    write_text(listing, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_bytes(folder / name, content)
