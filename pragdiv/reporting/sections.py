"""Cells, arranged by their identity. A section holds those that may be compared, and a row folds seeds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev

import numpy as np
import pandas as pd

from pragdiv.metrics.significance import Interval, mean_interval, number_clusters, share_interval
from pragdiv.metrics.trials import Trial, trial_accuracy
from pragdiv.reporting import names
from pragdiv.reporting.names import grouped
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Cell, Identity, Record, canonical, is_mean

NOT_DECODED = ("human", "predictions")
SAMPLERS = ("topk", "nucleus", "minp", "typical")
USUAL_WIDTH = 5
NOT_SCORES = ("id", "image_id", "choice", "format_version")
OF_ONE_TRAINING = ("training_seed", "checkpoint_sha256")
# These should change no result. Cells that differ in them are kept apart, but side by side.
OF_A_ROW = ("code_sha256", "device")
BY_LISTENER = ("accuracy", "true_accuracy")

Averaged = dict[str, tuple[str, int]]  # the per-item column behind a score, and the factor between them


class Result:
    """A finished cell, in the forms that the statistics take."""

    def __init__(self, cell: Cell, repeats: Sequence[Cell] = ()) -> None:
        assert cell.identity is not None
        self.cell, self.identity, self.repeats = cell, cell.identity, repeats
        self.checkpoint = self.identity.speaker.get("checkpoint_sha256")
        self.scores = {k: cell.metrics[k] for k in cell.scores if isinstance(cell.metrics[k], int | float)}
        self.trials = {key: own for key in self.scores if (own := _trials(cell, key))}
        self.texts: list[str] = [prediction["text"] for prediction in cell.predictions]
        self.digest = fingerprint(self.texts)
        self.clusters = number_clusters(item["image_id"] for item in cell.items)
        computation = {key: self.identity.computation.get(key) for key in OF_A_ROW}
        self.settings = self.identity.search | self.identity.decoder | computation
        items = pd.DataFrame(cell.items, dtype=object).drop(columns=list(NOT_SCORES), errors="ignore")
        self.kinds = {name: pd.api.types.infer_dtype(own, skipna=True) for name, own in items.items()}
        numbers = ("boolean", "integer", "floating", "mixed-integer-float")
        self.columns = items[[name for name, kind in self.kinds.items() if kind in numbers]].astype(float)

    def may_pair_with(self, other: "Result") -> bool:
        return None in (self.checkpoint, other.checkpoint) or self.checkpoint == other.checkpoint

    def agrees_with(self, other: "Result") -> bool:
        shared = self.scores.keys() & other.scores.keys()
        return self.digest == other.digest and all(is_mean(self.scores[k], other.scores[k]) for k in shared)

    def repeated_by(self, other: "Result") -> "Result":
        """A repeat is no more evidence, but it may have been given more scores."""
        cell = self.cell
        if added := {key: value for key, value in other.scores.items() if key not in self.scores}:
            pairs = zip(cell.items, other.cell.items, strict=True)
            items = [more | {k: v for k, v in item.items() if v is not None} for item, more in pairs]
            cell = replace(cell, metrics=cell.metrics | added, items=items, scores=[*cell.scores, *added])
        return Result(cell, [*self.repeats, other.cell])


@dataclass(eq=False)
class Row:
    results: list[Result]
    averaged: Averaged
    attempt: int = 1  # counts the rows of one identity, whose results should have been the same
    added: Record = field(default_factory=dict)  # what tells it from other rows with its cells' label

    def __post_init__(self) -> None:
        cell = self.results[0].cell
        self.decoder: str = cell.metrics["decoder"]
        self.cell_label = names.record_label(cell.metrics, cell.parameters)
        self.settings = self.results[0].settings | {"attempt": self.attempt}
        self.key = fingerprint(canonical(self.settings))
        self.pragmatic = self.decoder not in (*names.BASELINES, *NOT_DECODED, *SAMPLERS)
        self.steered = any(result.cell.metrics.get("listener_steered") for result in self.results)

    @property
    def parameters(self) -> Record:
        cell = self.results[0].cell
        return {key: cell.metrics[key] for key in cell.parameters} | self.added

    @property
    def label(self) -> str:
        return " ".join([self.cell_label, *(names.setting_label(*own) for own in self.added.items())])

    @property
    def title(self) -> str:
        return self.label + names.flag_marks({"listener_steered": self.steered})

    def values(self, score: str) -> list[float]:
        return [result.scores[score] for result in self.results if score in result.scores]

    def trials(self, score: str) -> list[Trial]:
        """Empty unless the score is a mean over people's trials."""
        return [trial for result in self.results for trial in result.trials.get(score, ())]

    def mean(self, score: str) -> float | None:
        if trials := self.trials(score):
            return 100 * fmean(trial.correct for trial in trials)
        return fmean(values) if (values := self.values(score)) else None

    def spread(self, score: str) -> float | None:
        return stdev(values) if len(values := self.values(score)) > 1 else None

    def per_item(self, score: str, results: Iterable[Result] | None = None) -> np.ndarray | None:
        """The mean over `results`, by default over all that have the score."""
        scored = [own for own in results or self.results if score in own.scores]
        column, factor = self.averaged.get(score, (None, 1))
        if not scored or any(column not in own.columns for own in scored):
            return None
        return np.mean([factor * own.columns[column].to_numpy() for own in scored], axis=0)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        found, clusters = {}, self.results[0].clusters
        for score, (column, factor) in self.averaged.items():
            if (values := self.per_item(score)) is None:
                continue
            if any(result.kinds.get(column) == "boolean" for result in self.results):
                if shares := share_interval(values / factor, clusters):
                    found[score] = factor * shares[0], factor * shares[1]
            elif ends := mean_interval(values, clusters):
                found[score] = ends if np.nanmin(values) < 0 else (max(ends[0], 0), ends[1])
        for score in {score for result in self.results for score in result.trials}:
            if ends := trial_accuracy(self.trials(score)).interval:
                found[score] = ends
        return found

    def pairs(self, other: "Row | None") -> list[tuple[Result, Result]]:
        return [(a, b) for a in self.results for b in other.results if a.may_pair_with(b)] if other else []


@dataclass(eq=False)
class Section:
    context: Record
    rows: list[Row]
    title: str = ""
    slug: str = ""

    def __post_init__(self) -> None:
        self.results = [result for row in self.rows for result in row.results]
        found = dict.fromkeys(key for result in self.results for key in result.scores)
        self.scores = [key for key in dict.fromkeys([*names.SCORES, *found]) if key in found]
        self.averaged = [score for score in self.scores if score in self.rows[0].averaged]
        self.by_trial = [score for score in self.scores if any(score in own.trials for own in self.results)]
        self.beams = {row: self.baseline("beam", row) for row in self.rows}
        self.greedy = {row: self.baseline("greedy", row) for row in self.rows}
        # The beam searches that serve as baselines, that of the most rows first.
        self.baselines = [beam for beam, _ in Counter(filter(None, self.beams.values())).most_common()]
        several = (result.cell.metrics.get("listeners") for result in self.results)
        self.listeners: list[str] = max((own.split("+") for own in several if own), key=len, default=[])
        self.human = next((row for row in self.rows if row.decoder == "human"), None)

    @property
    def general_scores(self) -> list[str]:
        """Without those that the tables of listeners show."""
        each = [f"accuracy_{name}" for name in self.listeners]
        each += [score for score in self.by_trial if score != "accuracy"]
        return [own for own in self.scores if own not in each and not own.startswith(names.BESIDE_PEOPLE)]

    @property
    def listens_by_trial(self) -> bool:
        """Whether one of the cells' own listeners is a file of participants' answers."""
        return bool({"accuracy", *(f"accuracy_{name}" for name in self.listeners)} & {*self.by_trial})

    def listener_marks(self, name: str = "") -> str:
        """Of the first listener, or of a named one among several."""
        records, suffix = [result.cell.metrics for result in self.results], f"_{name}" if name else ""
        flags = ("listener_saw_split", "listener_near_chance")
        return names.flag_marks({flag: any(own.get(flag + suffix) for own in records) for flag in flags})

    def score_title(self, score: str) -> str:
        return names.score_title(score) + (self.listener_marks() if score in BY_LISTENER else "")

    def diversity(self, ratio: str) -> str:
        """`ratio`, unless some row's text is too short to have one."""
        rows = [row for row in self.rows if row.mean("types") is not None]
        return ratio if all(row.mean(ratio) is not None for row in rows) else "types"

    def varies(self, score: str) -> bool:
        return len({row.mean(score) for row in self.rows} - {None}) > 1

    def beam_name(self, beam: Row | None) -> str:
        return beam.label if beam and (len(self.baselines) > 1 or beam.label != "Beam") else "beam"

    def baseline(self, decoder: str, row: Row) -> Row | None:
        """Of the `decoder`'s rows that share `row`'s search settings, the plainest: maybe `row` itself."""
        search = dict(row.results[0].identity.search)
        if "greedy" in (decoder, row.decoder):  # whose width of 1 is the method, and no setting
            search.pop("beam_width", None)

        def fit(own: Row) -> tuple[object, ...]:
            width = own.settings.get("beam_width", USUAL_WIDTH)
            alike = sum(own.settings[key] == row.settings[key] for key in OF_A_ROW)
            plain = not own.parameters.get("plausibility")
            return plain, alike, width == USUAL_WIDTH, width, -len(own.cell_label)

        rivals = [own for own in self.rows if own.decoder == decoder and row.pairs(own)]
        sharing = [own for own in rivals if all(own.settings.get(k, v) == v for k, v in search.items())]
        return max(sharing, key=fit, default=None)


def cell_keys(rows: Iterable[Row]) -> str:
    cells = (cell for row in rows for result in row.results for cell in (result.cell, *result.repeats))
    return " ".join(dict.fromkeys(cell.metrics["cell"] for cell in cells))


def build_sections(cells: Sequence[Cell]) -> list[Section]:
    """A cell without a speaker, a listener or some metric joins every section that fits the rest."""
    results = [Result(cell) for cell in cells]
    identities = _with_seeds_folded([result.identity for result in results])
    parts = [_parts(identity) for identity in identities]
    widest: list[int] = []
    for number in sorted(range(len(parts)), key=lambda number: -len(parts[number])):
        if not any(parts[number] <= parts[other] for other in widest):
            widest.append(number)
    sections = []
    for number in widest:
        context = {k: v for k, v in names.context_settings(identities[number]).items() if k not in OF_A_ROW}
        members = [result for result, own in zip(results, parts, strict=True) if own <= parts[number]]
        sections.append(Section(context, _rows(members)))
    return _named(sections)


def in_table_order(rows: Sequence[Row]) -> list[Row]:
    """The papers' decoders first, each from its mildest setting to its strongest, and the human row last."""
    known = list(names.DECODERS)

    def place(row: Row) -> tuple[object, ...]:
        keys = [*names.VARIANTS, "guide", "beam_width", *names.SYMBOLS, *sorted(row.parameters)]
        settings = [
            ("", -value if key == "lambda" else value) if isinstance(value, int | float) else (str(value), 0)
            for key, value in zip(keys, map(row.parameters.get, keys), strict=True)
        ]
        rank = known.index(row.decoder) if row.decoder in known else len(known)
        return row.decoder == "human", rank, row.decoder, settings

    return sorted(rows, key=place)


def slug(title: str) -> str:
    """Safe as a file's name and in LaTeX's \\input and \\label."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("+", "-plus-"))[:120].strip("-") or "section"


def _trials(cell: Cell, score: str) -> list[Trial]:
    """A trial that nobody was asked, as for an empty text, is a participant of its own."""
    column = names.trials_column(score)
    return [
        Trial(("nobody", item["id"]) if participant is None else participant, item["image_id"], correct)
        for item in cell.items
        for participant, correct in item.get(column) or ()
    ]


def _with_seeds_folded(identities: Sequence[Identity]) -> list[Identity]:
    """Checkpoints of one recipe are one speaker if each has a training seed of its own."""
    folded = list(identities)
    recipes = [{k: v for k, v in own.speaker.items() if k not in OF_ONE_TRAINING} for own in identities]
    for own in grouped(range(len(folded)), lambda n: fingerprint(folded[n].games["dataset"], recipes[n])):
        trainings = {tuple(map(identities[n].speaker.get, OF_ONE_TRAINING)) for n in own}
        if len({seed for seed, _ in trainings} - {None}) == len(trainings) > 1:
            for n in own:
                folded[n] = replace(identities[n], speaker=recipes[n])
    return folded


def _parts(identity: Identity) -> set[str]:
    """A speaker, a listener and a metric are each there whole, or not at all."""
    wholes = [("speaker", identity.speaker), ("listener", identity.listener), *identity.metrics.items()]
    wholes += [("also", own) for own in identity.other_listeners.values()]
    settings = [pair for pair in (identity.games | identity.computation).items() if pair[0] not in OF_A_ROW]
    return {fingerprint(canonical(part)) for part in (*wholes, *settings) if part[1] != {}}


def _rows(results: Sequence[Result]) -> list[Row]:
    averaged, rows = _averaged(results), []
    for alike in grouped(results, lambda result: fingerprint(canonical(result.settings))):
        attempts: list[list[Result]] = [[] for _ in alike]
        for result in alike:
            fitting = next(own for own in attempts if not any(_contradict(result, other) for other in own))
            fitting.append(result)
        rows += [Row(_distinct(own), averaged, number) for number, own in enumerate(attempts, 1) if own]
    added = names.distinctions([row.cell_label for row in rows], [row.settings for row in rows])
    return in_table_order([replace(row, added=own) for row, own in zip(rows, added, strict=True)])


def _contradict(first: Result, second: Result) -> bool:
    same = (first.checkpoint, first.identity.seed) == (second.checkpoint, second.identity.seed)
    return same and not first.agrees_with(second)


def _distinct(results: Sequence[Result]) -> list[Result]:
    """A decoder that gives one output for every seed counts once."""
    kept: list[Result] = []
    for result in results:
        for number, earlier in enumerate(kept):
            if earlier.checkpoint == result.checkpoint and earlier.agrees_with(result):
                kept[number] = earlier.repeated_by(result)
                break
        else:
            kept.append(result)
    return kept


def _averaged(results: Sequence[Result]) -> Averaged:
    """A score's column is the declared one, or has its name, or is the only one whose mean it always is."""
    declared = {"accuracy": "correct"} | {k: v for own in results for k, v in own.cell.averages.items()}
    named = {score: declared.get(score, score) for own in results for score in own.scores}
    found = {}
    for score, column in named.items():
        scored = [own for own in results if score in own.scores]
        if any(score in own.trials for own in scored):  # items alone would understate its error
            continue
        if holders := [own for own in scored if column in own.columns]:
            scored, columns = holders, [column]
        else:
            columns = [c for c in scored[0].columns if c not in named.values() and score not in names.SCORES]
        fits = [
            (column, factor)
            for column in columns
            for factor in (100, 1)
            if all(
                column in own.columns and is_mean(own.scores[score], factor * own.columns[column].mean())
                for own in scored
            )
        ]
        # Zeros fit either factor, and only of our own scores is it known that their shares are percentages.
        if len(fits) == 1 or (fits and score in names.SCORES):
            found[score] = fits[0]
    return found


def _named(sections: list[Section]) -> list[Section]:
    places = {}
    for section in sections:
        dataset, split, count = map(section.context.get, ("dataset", "split", "distractors"))
        rivals = f", {count} distractor{'' if count == 1 else 's'}" if isinstance(count, int) else ""
        section.title = f"{dataset} {split}{rivals}"
        places[section] = str(dataset), str(split), count if isinstance(count, int) else 0
    added = names.distinctions([own.title for own in sections], [own.context for own in sections])
    for section, own in zip(sections, added, strict=True):
        for key, value in own.items():
            section.title += f", {key.removesuffix('_sha256')} {names.setting_text(value, key)}"
    for alike in grouped(sections, lambda section: slug(section.title)):
        for number, section in enumerate(alike, 1):
            section.slug = slug(section.title) + (f"-{number}" if len(alike) > 1 else "")
    return sorted(sections, key=places.__getitem__)
