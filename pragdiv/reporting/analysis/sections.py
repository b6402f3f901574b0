"""Cells, arranged by their identity. A section holds those that may be compared."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pragdiv.reporting import names
from pragdiv.reporting.analysis.folding import folded_rows
from pragdiv.reporting.analysis.result import OF_A_ROW, Result
from pragdiv.reporting.analysis.rows import Pair, Row
from pragdiv.reporting.names import grouped
from pragdiv.storage.cells import Cell, GalleryItem, Id, Identity, Record, canonical
from pragdiv.storage.files import fingerprint
from pragdiv.storage.games import read_games

USUAL_WIDTH = 5
OF_ONE_TRAINING = ("training_seed", "checkpoint_sha256")
BY_LISTENER = ("accuracy", "true_accuracy", "accuracy_without_memory")


@dataclass(eq=False)
class Section:
    """The rows that share their games, speaker, listener and metrics, which `context` lists."""

    context: Record
    rows: list[Row]
    title: str = ""
    slug: str = ""
    added: Record = field(default_factory=dict)  # the settings that tell it from the other sections
    against: str = ""  # what the tests compare with, if it is not each row's beam search
    choice: str = ""  # the rule that chose the rows on another split, if one did

    def __post_init__(self) -> None:
        self.results = [result for row in self.rows for result in row.results]
        found = dict.fromkeys(key for result in self.results for key in result.scores)
        self.scores = [key for key in dict.fromkeys([*names.SCORES, *found]) if key in found]
        self.averaged = [score for score in self.scores if score in self.rows[0].averaged]
        self.by_trial = [score for score in self.scores if any(score in r.by_trial for r in self.results)]
        self.beams = {row: self.baseline("beam", row) for row in self.rows}
        self.beam_pairs = [Pair(row, beam) for row, beam in self.beams.items() if beam and beam is not row]
        self.pairs, self.tested_scores = self.beam_pairs, self.scores
        self.greedy = {row: self.baseline("greedy", row) for row in self.rows}
        # The beam searches that serve as baselines, that of the most rows first.
        self.baselines = [beam for beam, _ in Counter(filter(None, self.beams.values())).most_common()]
        several = (result.cell.metrics.get("listeners") for result in self.results)
        self.listeners: list[str] = max(
            (joined.split("+") for joined in several if joined), key=len, default=[]
        )
        self.clusters = self.rows[0].clusters
        # The columns that cluster the items beside the image.
        self.clustered_by = [name for name, clusters in self.rows[0].units.items() if len({*clusters}) > 1]
        self.is_reg = self.context.get("task") == "reg"
        self.is_text = self.context.get("task") == "text"
        # The measure of likeness to people's texts, in which a decoder's cost is counted.
        by_bleu = "sacrebleu" in self.scores and (self.is_text or "cider" not in self.scores)
        self.likelihood = "sacrebleu" if by_bleu else "cider"
        self.truth = names.SLOTS if self.is_text else names.OBJECTS
        self.human = next((row for row in self.rows if row.decoder == "human"), None)

    @cached_property
    def items(self) -> tuple[object, object, list[Id]]:
        """The data set, the split and the items' ids. Sections that share these can be tested in pairs."""
        ids = [item["id"] for item in self.results[0].cell.items]
        return self.context.get("data_sha256"), self.context.get("split"), ids

    @property
    def speaker(self) -> Record:
        """The settings of the speaker, which are none for people's texts and for files."""
        keys = {key for result in self.results for key in result.identity.speaker}
        return {key: value for key, value in self.context.items() if key in keys}

    @cached_property
    def games(self) -> dict[Id, GalleryItem]:
        return read_games([cell for result in self.results for cell in result.cells])

    @cached_property
    def shown(self) -> dict[Row, Result]:
        """The result whose texts stand for each row: its first that is of the first speaker."""
        first = (self.baselines or self.rows)[0].results[0]
        partners = {row: next(filter(first.may_pair_with, row.results), None) for row in self.rows}
        return {row: result for row, result in partners.items() if result}

    @property
    def general_scores(self) -> list[str]:
        """The scores that the tables of listeners do not show."""
        each = [f"accuracy_{name}" for name in self.listeners]
        each += [score for score in self.by_trial if score != "accuracy"]
        return [key for key in self.scores if key not in each and not key.startswith(names.BESIDE_PEOPLE)]

    @property
    def user_scores(self) -> list[str]:
        """The scores of a user's metrics that are means over the items."""
        return [key for key in self.averaged if key in self.general_scores and key not in names.SCORES]

    @property
    def listens_by_trial(self) -> bool:
        """Whether one of the cells' own listeners is a file of participants' answers."""
        return bool({"accuracy", *(f"accuracy_{name}" for name in self.listeners)} & {*self.by_trial})

    def listener_marks(self, name: str = "") -> str:
        """Return the marks that doubt the first listener, or a named one among several."""
        records, suffix = [result.cell.metrics for result in self.results], f"_{name}" if name else ""
        flags = ("listener_saw_split", "listener_near_chance")
        return names.flag_marks({flag: any(r.get(flag + suffix) for r in records) for flag in flags})

    def decimals(self, score: str) -> int:
        return names.decimals(score, [value for row in self.rows for value in row.values(score)])

    def score_name(self, score: str) -> str:
        return f"Accuracy, {self.truth.lacks}" if score == "true_accuracy" else names.score_title(score)

    def score_title(self, score: str) -> str:
        return self.score_name(score) + (self.listener_marks() if score in BY_LISTENER else "")

    def diversity(self, ratio: str) -> str:
        """Return `ratio`, or "types" if some row's texts are too short to have one."""
        rows = [row for row in self.rows if row.mean("types") is not None]
        return ratio if all(row.mean(ratio) is not None for row in rows) else "types"

    def varies(self, score: str) -> bool:
        return len({row.mean(score) for row in self.rows} - {None}) > 1

    def beam_name(self, beam: Row | None) -> str:
        return beam.label if beam and (len(self.baselines) > 1 or beam.label != "Beam") else "beam"

    def baseline(self, decoder: str, row: Row) -> Row | None:
        """Return the plainest row of `decoder` with the search settings of `row`, maybe `row` itself."""
        search = dict(row.results[0].identity.search)
        if "greedy" in (decoder, row.decoder):  # whose width of 1 is the method, and no setting
            search.pop("beam_width", None)

        def fit(other: Row) -> tuple[object, ...]:
            width = other.settings.get("beam_width", USUAL_WIDTH)
            alike = sum(other.settings[key] == row.settings[key] for key in OF_A_ROW)
            plain = not other.parameters.get("plausibility") and not other.parameters.get("word_cost")
            as_many = other.settings.get("outputs") == row.settings.get("outputs")
            return plain, alike, as_many, width == USUAL_WIDTH, width, -len(other.cell_label)

        rivals = [other for other in self.rows if other.decoder == decoder and row.pairs(other)]
        sharing = [rival for rival in rivals if all(rival.settings.get(k, v) == v for k, v in search.items())]
        return max(sharing, key=fit, default=None)


def build_sections(cells: Sequence[Cell]) -> list[Section]:
    """Arrange cells in sections. One without a speaker, a listener or some metric joins all that fit it."""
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
        members = [result for result, part in zip(results, parts, strict=True) if part <= parts[number]]
        sections.append(Section(context, folded_rows(members)))
    return _named(sections)


def families(sections: Sequence[Section]) -> list[list[Section]]:
    """Group the sections that one table can set side by side. Nothing is pooled or paired across them."""

    def shared(section: Section) -> frozenset[tuple[str, str]]:
        varying = ["distractors", "games_sha256", "images_sha256"]
        if section.is_reg:  # each data set has another speaker and listener
            varying += ["dataset", "split", "items", "count_restval"]
            varying += [k for k in section.context if k.endswith("_sha256") or k.startswith("training_")]
        return frozenset((k, names.setting_text(v)) for k, v in section.context.items() if k not in varying)

    return grouped(sections, shared)


def slug(title: str) -> str:
    """Return a name that is safe for a file and in LaTeX's \\input and \\label."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("+", "-plus-"))[:120].strip("-") or "section"


def _with_seeds_folded(identities: Sequence[Identity]) -> list[Identity]:
    """Give checkpoints of one recipe the same speaker, if each has another training seed."""
    folded = list(identities)
    recipes = [{k: v for k, v in cell.speaker.items() if k not in OF_ONE_TRAINING} for cell in identities]
    for alike in grouped(range(len(folded)), lambda n: fingerprint(folded[n].games["dataset"], recipes[n])):
        trainings = {tuple(map(identities[n].speaker.get, OF_ONE_TRAINING)) for n in alike}
        if len({seed for seed, _ in trainings} - {None}) == len(trainings) > 1:
            for n in alike:
                folded[n] = replace(identities[n], speaker=recipes[n])
    return folded


def _parts(identity: Identity) -> set[str]:
    """Return a hash of each part of an identity. A speaker, a listener and a metric are one part each."""
    wholes = [("speaker", identity.speaker), ("listener", identity.listener), *identity.metrics.items()]
    wholes += [("also", listener) for listener in identity.other_listeners.values()]
    settings = [pair for pair in (identity.games | identity.computation).items() if pair[0] not in OF_A_ROW]
    return {fingerprint(canonical(part)) for part in (*wholes, *settings) if part[1] != {}}


def _in_words(section: Section, sections: Sequence[Section]) -> Record:
    """Return a section's settings, after the names of its speaker if the sections have several."""
    named = {repr(found): found for r in section.results if (found := names.speaker_names(r.cell.metrics))}
    several = len({repr(other.speaker) for other in sections if other.speaker}) > 1
    shared = {
        k: v for found in named.values() for k, v in found.items() if all(f[k] == v for f in named.values())
    }
    return (shared if several else {}) | section.context


def _named(sections: list[Section]) -> list[Section]:
    places, varied = {}, any(section.context.get("history", "given") != "given" for section in sections)
    for section in sections:
        dataset, split, count = map(section.context.get, ("dataset", "split", "distractors"))
        rivals = f", {count} distractor{'' if count == 1 else 's'}" if isinstance(count, int) else ""
        section.title = f"{dataset} {split}{rivals}"
        section.title += (
            f", history {section.context['history']}" if "history" in section.context and varied else ""
        )
        places[section] = str(dataset), str(split), count if isinstance(count, int) else 0
    added = names.distinctions([s.title for s in sections], [_in_words(s, sections) for s in sections])
    for section, settings in zip(sections, added, strict=True):
        section.added = {key: section.context.get(key) for key in ("distractors", "history")} | settings
        for key, value in settings.items():
            section.title += f", {key.removesuffix('_sha256')} {names.setting_text(value, key)}"
    for alike in grouped(sections, lambda section: slug(section.title)):
        for number, section in enumerate(alike, 1):
            section.slug = slug(section.title) + (f"-{number}" if len(alike) > 1 else "")
    return sorted(sections, key=places.__getitem__)
