"""People as a listener: their trials beside the models' verdicts on the same games."""

from statistics import fmean
from typing import Any

from pragdiv.reporting.analysis.findings import trial_contrasts
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.names import trials_column
from pragdiv.storage.cells import Record


class TrialScore:
    """A score that is a mean over participants' trials, such as `accuracy_people`, in one section."""

    def __init__(self, section: Section, score: str) -> None:
        self.section, self.score = section, score
        self.rows = [row for row in section.rows if row.trials(score)]
        self.is_accuracy = score.startswith("accuracy")
        self.simulated = any(self.recorded("simulated_answers"))
        self.who = "Simulated participants" if self.simulated else "People"
        against = {row: beam for row in self.rows if (beam := section.beams[row]) and beam in self.rows}
        # A study may leave beam search out.
        against = against or dict.fromkeys(self.rows, self.rows[0])
        self.against = {row: other for row, other in against.items() if other is not row}
        self.contrasts = trial_contrasts(self.against, score)

    @property
    def models(self) -> dict[str, str]:
        """The model listeners to set beside people's accuracy, each with the ending of its scores' keys."""
        section = self.section
        endings = {name: f"_{name}" for name in section.listeners} or {
            str(section.context.get("listener")): ""
        }
        by_item = set(section.scores) - set(section.by_trial) if self.is_accuracy else set()
        return {name: ending for name, ending in endings.items() if f"accuracy{ending}" in by_item}

    def counts(self, *rows: Row) -> dict[str, int]:
        answered = [(item["id"], who) for row in rows for item, who in self._answered(row) if who is not None]
        participants, items = {who for _, who in answered}, {item for item, _ in answered}
        return {"participants": len(participants), "items": len(items), "trials": len(answered)}

    def model_accuracy(self, row: Row, ending: str) -> float | None:
        """Return the accuracy of one of the `models` on the very trials that people had."""
        verdicts = [item.get(f"correct{ending}") for item, _ in self._answered(row)]
        return None if None in verdicts else 100 * fmean(map(bool, verdicts))

    def recorded(self, key: str) -> list[Any]:
        """Return each result's value of a setting. A study's cell may be a repeat of the sweep's."""
        key += self.score.removeprefix("accuracy").removeprefix("judged_true")
        runs = (result.cells for row in self.rows for result in row.results)
        firsts = (next(filter(None, (cell.metrics.get(key) for cell in cells)), None) for cells in runs)
        return list(filter(None, firsts))

    def _answered(self, row: Row) -> list[tuple[Record, object]]:
        """Return each trial's item and participant."""
        items = (item for result in row.results for item in result.cell.items)
        return [(item, who) for item in items for who, _ in item.get(trials_column(self.score)) or ()]


def trial_scores(section: Section) -> list[TrialScore]:
    """Return a section's scores over trials. Among several listeners, `accuracy` only repeats the first's."""
    left_out = [
        "people_accuracy",
        *["accuracy"] * bool(section.listeners),
    ]  # the first is of the corpus itself
    return [TrialScore(section, score) for score in section.by_trial if score not in left_out]
