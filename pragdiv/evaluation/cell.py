"""One cell, from its games to its files."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from pragdiv.config import PICTURES
from pragdiv.data.corpus import fixed_subset
from pragdiv.data.predictions import read_predictions
from pragdiv.decoding.human import Human
from pragdiv.errors import UserError
from pragdiv.evaluation.captions import literal_generator, write_captions
from pragdiv.evaluation.flags import flags
from pragdiv.evaluation.identity import Description, describe
from pragdiv.evaluation.recall import recalled
from pragdiv.evaluation.texts import Generator, check_task, gallery_item
from pragdiv.games import Game, Utterance
from pragdiv.listeners.export import check_export, export_items
from pragdiv.metrics.base import Scores, Submission
from pragdiv.metrics.diversity import percent
from pragdiv.session import Session, build, classes
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Cell, GalleryItem, Record, write_cell, write_predictions
from pragdiv.text import plain_text, words
from pragdiv.vision.images import naming_all_unreadable

log = logging.getLogger(__name__)

GALLERY_SIZE = 40


class Evaluation:
    """Making one refuses all that can be refused before any long work."""

    def __init__(self, session: Session) -> None:
        self.session, config = session, session.config
        self.human = not config.predictions and is_human(session)
        if self.human and session.dataset == PICTURES:
            raise UserError(
                "Your own pictures have no human references. Choose another decoder, such as rsa."
            )
        self.generator = None if config.predictions or self.human else Generator(session)
        self.games = session.games
        self.was_recalled = False  # whole, from an earlier run
        self.groups = session.groups(self.games)
        self.speaker = self.generator.speaker if self.generator else None
        check_task({"speaker": self.speaker, "guide": session.guide}, self.games)
        for listener in session.listeners.values():
            check_task({"listener": listener}, self.games)
        for metric in session.metrics.values():
            metric.check()
        if config.export:
            check_export(self.games, config.path("export"), config.export_task)
        self._given = [] if self.generator else self._given_texts()
        # A sweep's human row is measured against the vocabulary of the speaker that it stands beside.
        beside_speaker = self.generator or (self.human and config.checkpoint)
        self.vocabulary = vocabulary_of(session.speaker) if beside_speaker else None

    def run(self, folder: Path) -> Cell:
        with naming_all_unreadable(referent for game in self.games for referent in game.referents):
            return self._run(folder)

    def _run(self, folder: Path) -> Cell:
        identity, record, parameters = self.description
        (folder / "metrics.json").unlink(missing_ok=True)
        outcome, self.was_recalled = recalled(self.session, self._key, lambda: self._compute(folder))
        said = [Utterance(own["id"], own["text"], None, own["truncated"]) for own in outcome["predictions"]]
        notice_truncated(said)
        cell = Cell(
            **outcome | {"metrics": record | outcome["metrics"]},
            parameters=parameters,
            config=self._config(),
            folder=folder,
            identity=identity,
        )
        if self.generator and self.session.dataset == PICTURES:
            write_predictions(folder, cell.predictions)
            literal = literal_generator(self.session).decode(self.games)
            write_captions(folder, self.games, literal, said, self.session.listener)
        write_cell(folder, cell)
        self._export(cell)
        return cell

    def _compute(self, folder: Path) -> Record:
        """The fields of a `Cell` that take work."""
        record = self.description.record
        marks = flags(self.session, self.speaker, self.human)
        marks |= {"by": self.session.by} if self.groups else {}
        utterances = self.generator.decode(self.games) if self.generator else self._given
        predictions = [
            {"id": game.id, "text": said.text, "distractors": [other.id for other in game.distractors]}
            | {"truncated": said.truncated, "cell": record["cell"], "label": record["label"]}
            for game, said in zip(self.games, utterances, strict=True)
        ]
        write_predictions(folder, predictions)  # first, so that a failing metric or listener loses no text
        scores = score(self.session, self.games, utterances, self.vocabulary, self.human)
        if taken := (record | marks).keys() & scores.values.keys():
            raise UserError(f"A metric gives a score named {min(taken)}, which is a setting. Rename it.")
        return {
            "metrics": marks | scores.settings | scores.values,
            "scores": list(scores.values),
            "predictions": predictions,
            "items": item_records(self.games, utterances, scores, self.generator, self.groups),
            "gallery": self._gallery(utterances),
            "averages": scores.averages,
        }

    def _key(self) -> list[Any]:
        """The cell's identity, with what its files show besides, such as the pictures' places."""
        identity, record, _ = self.description
        games = [
            [(r.id, r.image, r.image_id, r.box, r.size, r.category) for r in game.referents]
            for game in self.games
        ]
        shown = fingerprint(
            asdict(identity), record["label"], games, self.groups, [own.text for own in self._given]
        )
        return [type(self), shown, self.generator and self.generator.key]

    @cached_property
    def description(self) -> Description:
        """Asked for after the checks, since it fetches the pictures."""
        return describe(self.session, self.generator, self.vocabulary)

    def _given_texts(self) -> list[Utterance]:
        if self.human:
            return build(self.session.config.decoder).decode(None, self.games)
        session = self.session
        path, named = session.config.path("predictions"), session.columns["predictions"]
        texts = read_predictions(path, self.games, named, session.data.corpus)
        return [Utterance(game.id, text) for game, text in zip(self.games, texts, strict=True)]

    def _gallery(self, utterances: Sequence[Utterance]) -> list[GalleryItem]:
        """The same games for every decoder, so that they can be compared."""
        positions = fixed_subset([game.id for game in self.games], GALLERY_SIZE)
        shown, said = [self.games[at] for at in positions], [utterances[at] for at in positions]
        items = [gallery_item(game) for game in shown]
        traces = self.generator.trace(shown, said) if self.generator else None
        for item, trace in zip(items, traces or (), strict=False):
            item["trace"] = trace
        return items

    def _config(self) -> Record:
        session = self.session
        config = session.config.resolved | {"dataset": session.data_node, "listener": session.listener_node}
        trained = session.run.get("config", {}) if self.generator and not session.speaker_node else {}
        return config | ({"speaker_recipe": trained["models"].get("adaptive")} if "models" in trained else {})

    def _export(self, cell: Cell) -> None:
        config = self.session.config
        if config.export and not config.baseline:
            self.session.data.fetch_images([referent for game in self.games for referent in game.referents])
            texts = [prediction["text"] for prediction in cell.predictions]
            names = ("cell", "label", "dataset", "split", "decoder", *cell.parameters)
            own = {name: cell.metrics[name] for name in names}
            shown = export_items(self.games, texts, config.export, config.seed, config.export_task, own)
            print(f"Items for outside listeners: {shown}")


def score(
    session: Session,
    games: Sequence[Game],
    utterances: Sequence[Utterance],
    vocabulary: Sequence[str] | None,
    human: bool,
) -> Scores:
    """Every metric of the session, for games in order of id."""
    texts = [said.text if human else plain_text(said.text) for said in utterances]
    submission = Submission(
        games,
        texts,
        session.cache,
        lambda: session.data.training_text,
        vocabulary,
        session.listener,
        human,
        session.listeners,
        truth=session.truth if any(metric.needs_truth for metric in session.metrics.values()) else None,
        trials=session.data.corpus.trials if human and session.listeners else {},
    )
    total = Scores({})
    for name, metric in session.metrics.items():
        scores = metric.score(submission)
        columns = total.per_item.keys() | {"id", "image_id"}
        if taken := scores.values.keys() & total.values.keys() or scores.per_item.keys() & columns:
            raise UserError(f"Two metrics give a score named {min(taken)}. Rename one, or leave one out.")
        if short := [column for column, own in scores.per_item.items() if len(own) != len(games)]:
            raise UserError(f"The metric {name} must give one {short[0]} for each of the {len(games)} items.")
        total.values.update({key: _plain(value) for key, value in scores.values.items()})
        total.per_item.update({key: [_plain(v) for v in own] for key, own in scores.per_item.items()})
        total.settings.update(scores.settings)
        total.averages.update(scores.averages)
    marks = [said.truncated for said in utterances]  # unknown for a file, for people, and for some decoders
    if "truncated" not in total.values and None not in marks:
        total.values["truncated"], total.per_item["truncated"] = percent(map(bool, marks)), marks
    total.values.setdefault("truncated", None)
    return total


def item_records(
    games: Sequence[Game],
    utterances: Sequence[Utterance],
    scores: Scores,
    generator: Generator | None,
    groups: Mapping[str, Sequence[str]],
) -> list[Record]:
    """With what an analysis needs besides the scores, unless a metric has taken its name."""
    columns: dict[str, Sequence[Any]] = {
        "id": [game.id for game in games],
        "image_id": [game.target.image_id for game in games],
        **scores.per_item,
        **groups,
    }
    columns.setdefault("length", [len(words(said.text)) for said in utterances])
    columns.setdefault("distractor_count", [len(game.distractors) for game in games])
    if generator and (log_probs := generator.log_probabilities(games, utterances)):
        columns.setdefault("log_prob", [own if math.isfinite(own) else None for own in log_probs])
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def is_human(session: Session) -> bool:
    target = classes(session.config.decoder)[0]
    return isinstance(target, type) and issubclass(target, Human)


def vocabulary_of(speaker: object) -> Sequence[str] | None:
    return getattr(getattr(speaker, "vocabulary", None), "words", None)


def notice_truncated(utterances: Sequence[Utterance]) -> None:
    if cut := sum(bool(said.truncated) for said in utterances):
        notice = f"{cut:,} of {len(utterances):,} texts were cut at max_length, and are marked as truncated."
        log.warning(f"{notice} Raise max_length to let them end.")


def _plain(value: Any) -> Any:
    """A user's metric may give NumPy's numbers, and NaN for what is undefined."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value
