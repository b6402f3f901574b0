"""A cell that a command has finished before is taken from the cache whole, with its notices."""

import logging
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from pragdiv.metrics.referenced import ReferenceMetric
from pragdiv.progress import collected_notices, say_once
from pragdiv.session import Session
from pragdiv.storage.results import Record

LIBRARIES = ("nltk", "numpy", "pillow", "pycocoevalcap", "spacy", "timm", "torch", "transformers")


def recalled(
    session: Session, cell: Callable[[], list[Any]], compute: Callable[[], Record]
) -> tuple[Record, bool]:
    """The outcome, and whether it was stored. `cell` gives the cell's own part of the key."""
    if (key := _key(session, cell)) is None:
        return compute(), False
    if stored := session.cache.read("cells", key):
        for name, message, level in stored["notices"]:
            say_once(logging.getLogger(name), message, level)
        return stored["outcome"], True
    with collected_notices() as notices:
        outcome = compute()
    session.cache.write("cells", key, {"outcome": outcome, "notices": list(dict.fromkeys(notices))})
    return outcome, False


def _key(session: Session, cell: Callable[[], list[Any]]) -> str | None:
    """None with a user's code, which may read or write anything, and for a file that no model judges.

    That one gains little, and its key would import every model's code.
    """
    if not session.cache.own_code.is_fixed or (session.config.predictions and not session.scores_on_device):
        return None
    nodes = [session.key(own) for own in (*session.listener_nodes.values(), *session.metric_nodes.values())]
    metrics = (own for own in session.metrics.values() if isinstance(own, ReferenceMetric))
    key = session.cache.key(cell(), nodes, [own.dependencies(session.cache) for own in metrics], _versions())
    return key if session.cache.own_code.is_fixed else None  # making it may have met a user's code


@cache
def _versions() -> list[str]:
    return [version(name) for name in LIBRARIES]
