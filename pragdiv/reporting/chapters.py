"""A section as the page shows it: its sentences, tables and figures."""

from collections.abc import Sequence
from functools import cached_property

from pragdiv.reporting import names
from pragdiv.reporting.analysis.dialogues import Repetitions
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.groups import groupings
from pragdiv.reporting.analysis.people import trial_scores
from pragdiv.reporting.analysis.rows import cell_keys
from pragdiv.reporting.analysis.sections import Section, families, slug
from pragdiv.reporting.analysis.siblings import Siblings, siblings
from pragdiv.reporting.figures import by_group, dialogues, plots
from pragdiv.reporting.figures.canvas import Picture
from pragdiv.reporting.html import answer, methods, rivals, standings, terms, warnings
from pragdiv.reporting.html.dialogues import dialogue_answer
from pragdiv.reporting.tables.dialogues import dialogue_tables
from pragdiv.reporting.tables.groups import group_tables
from pragdiv.reporting.tables.listeners import listener_tables
from pragdiv.reporting.tables.people import people_table
from pragdiv.reporting.tables.scores import family_tables, paper_tables, result_tables
from pragdiv.reporting.tables.siblings import sibling_tables
from pragdiv.reporting.tables.table import Table


class Comparison:
    """The tables and figures that set a family of sections side by side."""

    def __init__(self, family: list[Findings], subject: str, name: str) -> None:
        self.family, self.subject, self.name = family, subject, name
        self.tables = family_tables([findings.section for findings in family], name)

    @cached_property
    def pictures(self) -> list[Picture]:
        return plots.lambda_by_split(self.family, self.name) if self.family[0].section.is_reg else []


class Family:
    """The tables and figures that compare the histories, or the speakers, of some chapters."""

    def __init__(self, found: Siblings, chapters: Sequence["Chapter"]) -> None:
        self.siblings, self.differ_in, self.tables = found, found.differ_in, sibling_tables(found)
        self.subject, self.name = found.title, found.name
        self._repetitions = {
            chapter.section: chapter.repetitions for chapter in chapters if chapter.repetitions
        }

    @cached_property
    def pictures(self) -> list[Picture]:
        if self.differ_in != "history":
            return []
        return dialogues.history_figures(self.siblings, self._repetitions)


class Chapter:
    """A section as the page shows it. Its figures are drawn when they are first asked for."""

    def __init__(self, findings: Findings, comparison: Comparison) -> None:
        self.findings, section = findings, findings.section
        self.section, self.comparison = section, comparison
        self.groupings, self.people = groupings(section), trial_scores(section)
        self.families: list[Family] = []
        self.history_note = names.HISTORY_NOTES.get(section.context.get("history", ""))
        repeated = self.repetitions = next((Repetitions(g) for g in self.groupings if g.is_repetition), None)
        self.dialogue_answer = repeated and dialogue_answer(repeated, by_group.shown_rows(findings))
        self.dialogue_tables = dialogue_tables(repeated) if repeated else []
        self.answer, self.standings = answer.answer(findings), standings.standings(findings)
        self.scale, self.terms = standings.scale(self.standings), terms.terms(section)
        self.people_answers = [answer.people_answer(people) for people in self.people if people.is_accuracy]
        self.rival_answer = rivals.rival_answer(findings)
        self.beam = section.beam_name(findings.matched.beam if findings.matched else None)
        self.warnings, self.stored_warnings = warnings.warnings(section), warnings.stored_warnings(section)
        self.likelihood = names.score_title(section.likelihood)
        self.unknown = warnings.unknown_flags(section)
        self.results = result_tables(findings) + listener_tables(findings)
        self.group_tables = [table for grouping in self.groupings for table in group_tables(grouping)]
        self.tables, self.people_tables = paper_tables(findings), list(map(people_table, self.people))
        self.methods, self.provenance = methods.methods_paragraph(section), methods.provenance(section)
        self.cells = {row.label: cell_keys([row]) for row in section.rows}

    @cached_property
    def pictures(self) -> list[Picture]:
        return plots.main_figures(self.findings)

    @cached_property
    def further(self) -> list[Picture]:
        return plots.further_figures(self.findings)

    @cached_property
    def group_pictures(self) -> list[Picture]:
        others = (grouping for grouping in self.groupings if not grouping.is_repetition)
        return [picture for grouping in others for picture in by_group.figures(self.findings, grouping)]

    @cached_property
    def dialogue_pictures(self) -> list[Picture]:
        return dialogues.figures(self.findings, self.repetitions) if self.repetitions else []

    @property
    def all_pictures(self) -> list[Picture]:
        shared = [picture for each in self.shared for picture in each.pictures]
        return [*self.dialogue_pictures, *self.pictures, *self.further, *self.group_pictures, *shared]

    @property
    def all_tables(self) -> list[tuple[Table, str]]:
        """Every table, with what it is about."""
        tables = (*self.people_tables, *self.dialogue_tables, *self.results, *self.group_tables, *self.tables)
        shared = [(table, each.subject) for each in self.shared for table in each.tables]
        return [(table, self.section.title) for table in tables] + shared

    @property
    def shared(self) -> list[Comparison | Family]:
        """The parts that other chapters show too."""
        return [self.comparison, *self.families]


def build_chapters(analyses: Sequence[Findings]) -> list[Chapter]:
    findings_of = {findings.section: findings for findings in analyses}
    found: dict[Section, Comparison] = {}
    for namesakes in names.grouped(families(list(findings_of)), lambda family: slug(_subject(family))):
        for family in namesakes:
            name = slug(_subject(family)) if len(namesakes) == 1 else family[0].slug
            comparison = Comparison([findings_of[section] for section in family], _subject(family), name)
            found |= dict.fromkeys(family, comparison)
    chapters = {section: Chapter(findings, found[section]) for section, findings in findings_of.items()}
    for alike in siblings(list(chapters)):
        shared = Family(alike, [chapters[section] for section in alike.sections])
        for section in alike.sections:
            chapters[section].families.append(shared)
    return list(chapters.values())


def _subject(family: Sequence[Section]) -> str:
    datasets = ", ".join(dict.fromkeys(str(section.context["dataset"]) for section in family))
    return datasets if family[0].is_reg else f"{datasets} {family[0].context['split']}"
