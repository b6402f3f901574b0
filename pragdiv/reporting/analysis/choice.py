"""Choosing each decoder's setting on one split by a stated rule, so that another split can judge it."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from pragdiv.errors import UserError, nearest
from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import Row, cell_keys
from pragdiv.reporting.analysis.sections import Section
from pragdiv.storage.cells import Record
from pragdiv.storage.files import write_json
from pragdiv.storage.migrations import VERSIONS, check_version

FILE = "choice.json"
VALIDATION = "validation"  # the folder of the sweep that a choice rests on
ALWAYS_REPORTED = ("greedy", "human")


@dataclass(frozen=True)
class Rule:
    """The best `score` on `split`, among the settings that keep `within` percent of beam's CIDEr."""

    score: str
    lowest: bool
    within: float
    split: str

    @classmethod
    def of(cls, choose: str, within: float | None, split: str) -> "Rule":
        """Read `SCORE`, `highest SCORE` or `lowest SCORE`."""
        *direction, score = choose.split() or [""]
        if direction not in ([], ["highest"], ["lowest"]):
            raise UserError(
                f"choose={choose} is no rule. Give a score, as in choose=true_accuracy or "
                "choose='lowest length', and set the share of beam's CIDEr to keep with choose_within=90."
            )
        if within and within <= 1:
            raise UserError(f"choose_within={within} is a percentage. Did you mean {100 * within:g}?")
        lowest = direction == ["lowest"] if direction else score in names.LOWER_IS_BETTER
        return cls(score, lowest, within or 0, split)

    def refuse_unknown(self, scores: Sequence[str]) -> None:
        if self.score not in scores:
            raise UserError(f"choose={self.score} is not a score of this sweep. {self._remedy(scores)}")

    def statement(self, likelihood: str) -> str:
        kept = f", among those that kept at least {self.within:g}% of beam's {names.score_title(likelihood)}"
        return (
            f"Each decoder's setting was chosen on the {self.split} split: the one with the "
            f"{'lowest' if self.lowest else 'highest'} {self.score}{kept if self.within else ''}."
        )

    def _remedy(self, scores: Sequence[str]) -> str:
        if self.score in names.SCORES:
            return f"Add its metric to metrics=, or choose from: {', '.join(scores)}."
        return nearest(self.score, scores)


@dataclass(frozen=True)
class Choice:
    """A rule, and every setting that it weighed."""

    rule: Rule
    likelihood: str
    settings: list[Record]

    @property
    def statement(self) -> str:
        has_refusals = any(setting.get("refused") for setting in self.settings)
        refusals = " There, an item that the speaker refused counted with the worst score." * has_refusals
        return self.rule.statement(self.likelihood) + refusals

    @property
    def without_setting(self) -> list[list[Record]]:
        """The settings of each decoder that has none which meets the rule."""
        alike = names.grouped(self.settings, lambda setting: (setting["section"], setting["decoder"]))
        return [settings for settings in alike if not any(setting["chosen"] for setting in settings)]

    def write(self, folder: Path) -> None:
        stamp = {"format_version": VERSIONS["results"], "statement": self.statement}
        write_json(folder / FILE, stamp | asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Choice | None":
        if not (path := folder / FILE).exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            check_version(stored, "results", path)
            return cls(Rule(**stored["rule"]), stored["likelihood"], stored["settings"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"Cannot read {path} ({error}). Run the sweep again.") from error


def choose(sections: Sequence[Section], rule: Rule) -> tuple[Choice, list[Row]]:
    """Return the record of a choice, and the rows that it keeps. Each section has a choice of its own."""
    settings, kept = list[Record](), list[Row]()
    for section in sections:
        rule.refuse_unknown(section.scores)
        if rule.within and not any(beam.mean(section.likelihood) for beam in section.baselines):
            raise UserError(
                f"The rule needs beam search's {names.score_title(section.likelihood)}, which "
                f"{section.title} lacks. Add overlap to metrics=, or drop the bound with choose_within=0."
            )
        for rows in names.grouped(section.rows, lambda row: row.decoder):
            if rows[0].decoder in ALWAYS_REPORTED or rows == section.baselines[:1]:
                kept += rows
                continue
            best = _best(section, rows, rule)
            settings += _records(section, rows, rule, best)
            kept += [best] if best else []
    return Choice(rule, sections[0].likelihood, settings), kept


def _share(section: Section, row: Row) -> float | None:
    """Return a row's likelihood in percent of its own beam search's."""
    beam, score = section.beams[row], row.mean(section.likelihood)
    whole = beam and beam.mean(section.likelihood)
    return 100 * score / whole if whole and score is not None else None


def _value(section: Section, row: Row, rule: Rule) -> float | None:
    """Return the score with each refused item at its worst, so that refusing hard items gains nothing."""
    if rule.score == "refused" or not row.mean("refused") or row.mean(rule.score) is None:
        return row.mean(rule.score)
    worst = _worst(section, rule)
    seeds = ((each.scores.get(rule.score, worst), each.scores["refused"] / 100) for each in row.results)
    return fmean((1 - refused) * score + refused * worst for score, refused in seeds)


def _worst(section: Section, rule: Rule) -> float:
    """Return the bad end of the score's range or, if it has none, the worst value of any item."""
    ends = []
    for row in section.rows:
        if (values := row.per_item(rule.score)) is not None:
            end = row.limits(rule.score)[rule.lowest]
            ends.append(end if math.isfinite(end) else (np.nanmax if rule.lowest else np.nanmin)(values))
    if not ends:
        raise UserError(
            f"The speaker refused some items, and {rule.score} has no value for each item, so it cannot "
            f"weigh them. Run the sweep again with choose= one of: {', '.join(section.averaged)}."
        )
    return float(max(ends) if rule.lowest else min(ends))


def _is_allowed(section: Section, row: Row, rule: Rule) -> bool:
    return row.mean(rule.score) is not None and round(_share(section, row) or 0, 9) >= rule.within


def _best(section: Section, rows: Sequence[Row], rule: Rule) -> Row | None:
    """Return the best allowed row. Refusals break a tie, then the likelihood, then the milder setting."""

    def merit(row: Row) -> tuple[float, float, float]:
        value, refused = round(_value(section, row, rule) or 0, 9), row.mean("refused") or 0
        return -value if rule.lowest else value, -refused, row.mean(section.likelihood) or 0

    return max((row for row in rows if _is_allowed(section, row, rule)), key=merit, default=None)


def _records(section: Section, rows: Sequence[Row], rule: Rule, best: Row | None) -> Iterator[Record]:
    for row in rows:
        record: Record = {"section": section.title, "label": row.label, "decoder": row.decoder}
        record |= {"score": rule.score, "value": _value(section, row, rule), "refused": row.mean("refused")}
        record |= {"share_of_beam": _share(section, row)}
        record |= {"allowed": _is_allowed(section, row, rule), "chosen": row is best}
        yield record | {"listener_steered": row.inflated(rule.score), "cell": cell_keys([row])}
