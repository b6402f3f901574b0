"""Cells, arranged by their identity. A section holds those that may be compared."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import OF_A_ROW, Result, Row, folded_rows
from pragdiv.reporting.names import grouped
from pragdiv.storage.cells import Cell, Identity, Record, canonical
from pragdiv.storage.files import fingerprint

USUAL_WIDTH = 5
OF_ONE_TRAINING = ("training_seed", "checkpoint_sha256")
BY_LISTENER = ("accuracy", "true_accuracy")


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
    def user_scores(self) -> list[str]:
        """Those of a user's metrics that are means over the items."""
        return [own for own in self.averaged if own in self.general_scores and own not in names.SCORES]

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
        sections.append(Section(context, folded_rows(members)))
    return _named(sections)


def slug(title: str) -> str:
    """Safe as a file's name and in LaTeX's \\input and \\label."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("+", "-plus-"))[:120].strip("-") or "section"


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
