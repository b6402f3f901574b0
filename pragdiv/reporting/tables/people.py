"""People as a listener: their trials beside the models' verdicts on the same games."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL, trial_contrasts
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section, build_sections
from pragdiv.reporting.tables.scores import Table, Value, contrast_value, row_line, table_notes
from pragdiv.storage.cells import Cell, Record


class Hearing:
    """One score that is a mean over trials, such as `accuracy_people`, in one section."""

    def __init__(self, section: Section, score: str) -> None:
        self.section, self.score = section, score
        self.rows = [row for row in section.rows if row.trials(score)]
        self.is_accuracy = score.startswith("accuracy")
        self.suffix = score.removeprefix("accuracy").removeprefix("judged_true")
        self.simulated = any(self._recorded("simulated_answers"))
        self.who = "Simulated participants" if self.simulated else "People"
        beams = {row: section.beams[row] for row in self.rows}
        against = {row: beam for row, beam in beams.items() if beam is not None and beam in self.rows}
        # A study may leave beam search out.
        against = against or dict.fromkeys(self.rows, self.rows[0])
        self.against = {row: other for row, other in against.items() if other is not row}
        self.contrasts = trial_contrasts(self.against, score)

    @property
    def notes(self) -> list[str]:
        blank, unanswered = (sum(self._recorded(key)) for key in ("blank_answers", "unanswered_items"))
        missing = (
            f"Left out, over all rows: {blank:,} blank answers, and {unanswered:,} items without an answer."
        )
        return [
            *[missing] * bool(blank or unanswered),
            *dict.fromkeys(map(str, self._recorded("answers_note"))),
        ]

    def sentence(self) -> str:
        shares = [f"{row.mean(self.score):.1f}% with {row.label}" for row in self.rows]
        return f"{self.who} reach {names.listed(shares)}."

    def comparisons(self) -> list[str]:
        return [
            f"{row.label} minus {self.against[row].label} is {own.difference:+z.1f} points "
            f"{names.interval_text('accuracy', own.interval)}, "
            f"{'significant' if own.significant else 'not significant'}."
            for row, own in self.contrasts.items()
        ]

    def table(self) -> Table:
        models = _models(self.section) if self.is_accuracy else {}
        lines = [row_line(row, self._values(row, list(models.values()))) for row in self.rows]
        baselines = names.listed(list(dict.fromkeys(own.label for own in self.against.values())))
        columns = [self.who, f"Δ from {baselines or 'beam'}", *models, "Participants", "Items", "Trials"]
        note = (
            "Means over trials. Brackets hold 95% intervals over participants and items, and the tests are "
            f"over both too, with Holm's correction. Bold: p < {LEVEL}."
        )
        same = ["The model listeners are scored on the same trials."] * bool(models)
        title = "finding the target" if self.is_accuracy else "judging the text true of the target"
        name = f"{self.section.slug}-trials-{self.score.replace('_', '-')}"
        notes = table_notes([self.section], note, *same, *self.notes, trials=False)
        return Table(name, f"{self.who} {title} (%)", columns, lines, notes)

    def records(self) -> list[Record]:
        records = []
        for row in self.rows:
            own = self.contrasts.get(row)
            record: Record = {"section": self.section.title, "label": row.label, "score": self.score}
            record |= {"simulated": self.simulated, "mean": row.mean(self.score)}
            record["low"], record["high"] = row.intervals.get(self.score) or (None, None)
            record |= dict(zip(("participants", "items", "trials"), self._counts(row), strict=True))
            if own:
                low, high = own.interval or (None, None)
                record |= {"against": self.against[row].label, "difference": own.difference}
                record |= {"difference_low": low, "difference_high": high, "p": own.p, "p_holm": own.p_holm}
            records.append(record)
        return records

    def _values(self, row: Row, columns: Sequence[str]) -> list[Value]:
        interval = names.interval_text("accuracy", row.intervals.get(self.score))
        return [
            Value(names.score_text("accuracy", row.mean(self.score)), detail=interval),
            contrast_value("accuracy", self.contrasts.get(row)),
            *(Value(names.score_text("accuracy", self._on_same_trials(row, own))) for own in columns),
            *(Value(f"{count:,}") for count in self._counts(row)),
        ]

    def _answered(self, row: Row) -> list[tuple[Record, object]]:
        """Each trial's item and participant."""
        column = names.trials_column(self.score)
        items = (item for result in row.results for item in result.cell.items)
        return [(item, participant) for item in items for participant, _ in item.get(column) or ()]

    def _counts(self, row: Row) -> tuple[int, int, int]:
        answered = [(item["id"], who) for item, who in self._answered(row) if who is not None]
        return len({who for _, who in answered}), len({item for item, _ in answered}), len(answered)

    def _on_same_trials(self, row: Row, column: str) -> float | None:
        verdicts = [item.get(column) for item, _ in self._answered(row)]
        return None if None in verdicts else 100 * fmean(map(bool, verdicts))

    def _recorded(self, key: str) -> list[Any]:
        """A study's cell may be among the repeats of the sweep's cell that it was made from."""
        found = [
            next(
                filter(None, (own.metrics.get(key + self.suffix) for own in (result.cell, *result.repeats))),
                None,
            )
            for row in self.rows
            for result in row.results
        ]
        return [own for own in found if own]


def hearings(section: Section) -> list[Hearing]:
    """Among several listeners, plain `accuracy` only repeats the first's."""
    return [Hearing(section, own) for own in section.by_trial if own != "accuracy" or not section.listeners]


def print_people(cells: Sequence[Cell]) -> None:
    for own in (own for section in build_sections(cells) for own in hearings(section)):
        table = own.table()
        if own.is_accuracy:
            print(*own.notes, sep="\n")
        print(f"{table.title}, with 95% intervals over participants and items")
        width = max(len(line.label) for line in table.lines)
        for line in table.lines:
            share, gain = line.values[:2]
            difference = f"{gain.text:>5} {gain.detail}" if gain.detail else ""
            print(f"  {line.label:{width}}  {share.text:>5} {share.detail:14} {difference}".rstrip())


def _models(section: Section) -> dict[str, str]:
    """Each model listener's title, and its column of verdicts."""
    if section.listeners:
        models = [name for name in section.listeners if f"accuracy_{name}" not in section.by_trial]
        return {name + section.listener_marks(name): f"correct_{name}" for name in models}
    judged = "accuracy" in section.scores and "accuracy" not in section.by_trial
    return {f"{section.context.get('listener')}{section.listener_marks()}": "correct"} if judged else {}
