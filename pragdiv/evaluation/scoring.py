"""Several metrics on one submission."""

from collections.abc import Iterable
from typing import Any

from pragdiv.errors import UserError
from pragdiv.metrics.base import Metric, Scores, Submission


def score_all(metrics: Iterable[Metric], submission: Submission) -> Scores:
    total = Scores({})
    for metric in metrics:
        scores = metric.score(submission)
        if taken := scores.values.keys() & total.values.keys():
            raise UserError(f"Two metrics give a score named {min(taken)}. Rename one, or leave one out.")
        total.values.update({name: _plain(value) for name, value in scores.values.items()})
        total.per_item.update({name: [_plain(v) for v in own] for name, own in scores.per_item.items()})
        total.settings.update(scores.settings)
    return total


def _plain(value: Any) -> Any:
    """A user's metric may give NumPy's numbers, and NaN for what is undefined."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value
