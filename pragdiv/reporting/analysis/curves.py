"""Each decoder's trade-off curve: from beam search through its settings, the mildest first."""

from collections.abc import Sequence
from dataclasses import dataclass

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import NOT_DECODED, Row
from pragdiv.reporting.analysis.sections import Section, grouped
from pragdiv.storage.results import Record

# The parameters that say how pragmatic a decoder is, and the sign of their effect.
STRENGTHS = {"guide_weight": 1, "lambda": -1, "alpha": 1}


@dataclass(eq=False)
class Curve:
    label: str
    rows: list[Row]
    start: Row | None  # beam search

    @property
    def decoder(self) -> str:
        return self.rows[0].decoder

    @property
    def pragmatic(self) -> bool:
        return self.rows[0].pragmatic

    @property
    def steered(self) -> bool:
        return self.rows[0].steered

    @property
    def title(self) -> str:
        return self.label + names.flag_marks({"listener_steered": self.steered})

    @property
    def parameter(self) -> str | None:
        """The number that varies along the curve, if there is just one."""
        return _sole_parameter(self.rows)

    def path(self, *scores: str) -> list[Row]:
        rows = [self.start, *self.rows] if self.start else self.rows
        return [row for row in rows if all(row.mean(score) is not None for score in scores)]


def build_curves(section: Section) -> list[Curve]:
    rows = [row for row in section.rows if row.decoder not in (*names.BASELINES, *NOT_DECODED)]
    groups = [own for method in grouped(rows, _method) for own in _along_strength(method)]
    labels = names.labels([(own[0].decoder, _fixed(own)) for own in groups], usual=())
    return [
        Curve(own[0].label if len(own) == 1 else label, _mildest_first(own), section.baseline("beam"))
        for own, label in zip(groups, labels, strict=True)
    ]


def papers_curves(curves: Sequence[Curve]) -> list[Curve]:
    """ES and RSA as the papers define them."""
    plain = [c for c in curves if not any(c.rows[0].parameters.get(key) for key in names.VARIANTS)]
    found = ([curve for curve in plain if curve.decoder == decoder] for decoder in ("es", "rsa"))
    return [max(own, key=lambda curve: len(curve.rows)) for own in found if own]


def _method(row: Row) -> tuple[object, ...]:
    """A mask, a switch or another guide makes another method, not another setting."""
    choices = [(key, text) for key, text in row.key[1] if not _is_number(row.parameters[key])]
    return row.decoder, row.steered, bool(row.parameters.get("plausibility")), *choices


def _along_strength(rows: list[Row]) -> list[list[Row]]:
    """A grid of a strength and other numbers gives a curve for each value of the others."""
    varying = names.varying([row.parameters for row in rows])
    for strength in (key for key in STRENGTHS if key in varying):
        others = [tuple(setting for setting in row.key[1] if setting[0] != strength) for row in rows]
        if len(set(others)) < len(rows):
            return grouped(rows, dict(zip(rows, others, strict=True)).__getitem__)
    return [rows]


def _fixed(rows: Sequence[Row]) -> Record:
    varying = names.varying([row.parameters for row in rows])
    fixed = {key: value for key, value in rows[0].parameters.items() if key not in varying}
    # An ellipsis stands for a number that varies here and may be fixed on a sibling curve.
    return fixed | {key: names.SEVERAL for key in varying if key not in STRENGTHS or len(varying) > 1}


def _mildest_first(rows: list[Row]) -> list[Row]:
    """Accuracy has no say in the order, or noise would lift the curve."""
    key = _sole_parameter(rows)
    if key is None:
        return sorted(rows, key=_cost)
    ordered = sorted(rows, key=lambda row: STRENGTHS.get(key, 1) * row.parameters[key])
    return ordered if key in STRENGTHS or _cost(ordered[0]) <= _cost(ordered[-1]) else ordered[::-1]


def _cost(row: Row) -> float:
    return -(row.mean("cider") or 0)


def _sole_parameter(rows: Sequence[Row]) -> str | None:
    keys = names.varying([row.parameters for row in rows])
    return keys[0] if len(keys) == 1 and all(keys[0] in row.parameters for row in rows) else None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
