"""Which cells may be compared: those of one speaker, on the same games, scored in the same way."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import Row, Run, distinct_runs, in_table_order
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Cell, Record

T = TypeVar("T")

GAMES = ("dataset", "task", "split", "distractors", "distractor_source", "items", "data_sha256")
SCORING = ("listener", "listener_sha256", "precision", "count_restval")
TEXT_TOOLS = ("tokeniser", "tagger")
RECIPE = (
    *("speaker", "backbone", "backbone_tuned", "training_items", "training_sha256"),
    *("sentinel_reset", "prompt", "reg_prompt", "region", "speaker_settings_sha256"),
)
# What tells apart sections with the same data set, split and distractors, the most telling first.
DISTINCTIONS = (
    *("speaker", "backbone", "listener", "distractor_source", "items", "backbone_tuned", "training_items"),
    *("sentinel_reset", "region", "prompt", "reg_prompt", "precision", "count_restval", *TEXT_TOOLS),
    *("checkpoint_sha256", "training_sha256", "speaker_settings_sha256", "listener_sha256", "data_sha256"),
    "games_sha256",
)


@dataclass(eq=False)
class Section:
    context: Record
    rows: list[Row]
    title: str = ""
    slug: str = ""

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @cached_property
    def scores(self) -> list[str]:
        found = dict.fromkeys(
            key for run in self.runs for key in run.cell.scores if run.score(key) is not None
        )
        return [key for key in dict.fromkeys([*names.SCORES, *found]) if key in found]

    def diversity(self, ratio: str) -> str:
        """`ratio`, unless some row's text is too short to have one."""
        rows = [row for row in self.rows if row.mean("types") is not None]
        return ratio if all(row.mean(ratio) is not None for row in rows) else "types"

    def baseline(self, decoder: str) -> Row | None:
        """Of several such rows, an unmasked one whose options most of the other rows share."""
        others = [row for row in self.rows if row.decoder != decoder]
        options = Counter(setting for row in others for setting in row.key[1])
        own = [row for row in self.rows if row.decoder == decoder]

        def fit(row: Row) -> tuple[bool, int]:
            return not row.parameters.get("plausibility"), sum(options[setting] for setting in row.key[1])

        return max(own, key=fit, default=None)


def grouped(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return list(groups.values())


def build_sections(cells: Sequence[Cell]) -> list[Section]:
    runs = [Run(cell) for cell in cells]
    labels = names.labels([(run.decoder, run.parameters) for run in runs])
    label_of = {run.key: label for run, label in zip(runs, labels, strict=True)}
    sections = []
    for context, members in _partition(runs):
        rows = [
            Row(label_of[own[0].key], distinct_runs(own)) for own in grouped(members, lambda run: run.key)
        ]
        sections.append(Section(context, in_table_order(rows)))
    sections.sort(key=_place)
    _name(sections)
    return sections


def _partition(runs: Sequence[Run]) -> list[tuple[Record, list[Run]]]:
    """A run without a speaker or a tokeniser, like the human row, joins every section that fits the rest."""
    speakers = _speakers(runs)
    contexts = [_games(run) | speakers.get(run, {}) | _text_tools(run) for run in runs]
    widest: list[Record] = []
    for context in sorted(contexts, key=len, reverse=True):
        if not any(context.items() <= other.items() for other in widest):
            widest.append(context)
    pairs = list(zip(runs, contexts, strict=True))
    return [(whole, [run for run, own in pairs if own.items() <= whole.items()]) for whole in widest]


def _games(run: Run) -> Record:
    games = [(said["id"], sorted(said["distractors"], key=str)) for said in run.cell.predictions]
    return {key: run.metrics.get(key) for key in (*GAMES, *SCORING)} | {"games_sha256": fingerprint(games)}


def _text_tools(run: Run) -> Record:
    return {key: run.metrics[key] for key in TEXT_TOOLS if run.metrics.get(key)}


def _speakers(runs: Sequence[Run]) -> dict[Run, Record]:
    """Checkpoints of one recipe are one speaker if each has a training seed of its own."""
    spoken = [run for run in runs if run.metrics.get("speaker")]
    speakers = {}
    for own in grouped(spoken, lambda run: tuple(run.metrics.get(key) for key in ("dataset", *RECIPE))):
        seed_of = {run.metrics.get("checkpoint_sha256"): run.metrics.get("training_seed") for run in own}
        seeds = set(seed_of.values())
        folded = len(seeds) == len(seed_of) > 1 and None not in seeds
        for run in own:
            checkpoint = None if folded else run.metrics.get("checkpoint_sha256")
            speakers[run] = {key: run.metrics.get(key) for key in RECIPE} | {"checkpoint_sha256": checkpoint}
    return speakers


def _place(section: Section) -> tuple[str, str, float]:
    count = section.context["distractors"]
    return (
        str(section.context["dataset"]),
        str(section.context["split"]),
        count if isinstance(count, int) else 0,
    )


def _name(sections: Sequence[Section]) -> None:
    for section in sections:
        dataset, split, count = (section.context[key] for key in ("dataset", "split", "distractors"))
        rivals = f", {count} distractor{'' if count == 1 else 's'}" if isinstance(count, int) else ""
        section.title = f"{dataset} {split}{rivals}"
    for key in DISTINCTIONS:
        for alike in grouped(sections, lambda section: section.title):
            values = [names.short_setting(key, section.context.get(key)) for section in alike]
            for section, value in zip(alike, values, strict=True):
                section.title += f", {key.removesuffix('_sha256')} {value}" if len(set(values)) > 1 else ""
    for alike in grouped(sections, lambda section: slug(section.title)):
        for number, section in enumerate(alike, 1):
            section.slug = slug(section.title) + (f"-{number}" if len(alike) > 1 else "")


def slug(title: str) -> str:
    """Safe as a file's name and in LaTeX's \\input and \\label."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("+", "-plus-"))[:120].strip("-") or "section"
