"""One cell: one source of texts on one set of games, decoded, scored and written."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.evaluation.gallery import build_gallery
from pragdiv.evaluation.scoring import score_all
from pragdiv.evaluation.sources import HumanSource, Source
from pragdiv.games import Game, Task, Utterance
from pragdiv.listeners.base import Listener
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.progress import say_once
from pragdiv.speakers.base import Speaker
from pragdiv.storage.files import code_version
from pragdiv.storage.results import Cell, Record, write_cell, write_predictions
from pragdiv.vision.images import image_identities

log = logging.getLogger(__name__)

TASK_NAMES: dict[Task, str] = {"captioning": "captions", "reg": "referring expressions"}


@dataclass
class Evaluation:
    data: GameDataModule
    games: Sequence[Game]
    source: Source
    metrics: Sequence[Metric]
    listener: Listener | None = None
    vocabulary: Sequence[str] | None = None  # a trained speaker's
    settings: Record = field(default_factory=dict)  # recorded beside the scores
    parameters: Record = field(default_factory=dict)  # the decoder's own
    config: Record = field(default_factory=dict)

    def check(self) -> None:
        """Everything that can be refused before any long work."""
        speaker = self.source.generator.speaker if self.source.generator else None
        check_task({"speaker": speaker, "listener": self.listener, "guide": self.source.guide}, self.games)
        for metric in self.metrics:
            metric.check()
        self.source.check(self.games)

    def fetch_images(self) -> None:
        if self.source.generator or (self.listener and self.listener.needs_pixels):
            self.data.fetch_images(list(dict.fromkeys(r for game in self.games for r in game.referents)))

    def run(self, folder: Path) -> Cell:
        self.fetch_images()
        flags = self._flags()
        utterances = self.source.utterances(self.games)
        predictions = [
            {"id": game.id, "text": said.text, "distractors": [other.id for other in game.distractors]}
            for game, said in zip(self.games, utterances, strict=True)
        ]
        # Written first, so that a failing metric or listener loses no text.
        (folder / "metrics.json").unlink(missing_ok=True)
        write_predictions(folder, predictions)
        scores = self.score(utterances)
        known = self.settings | self.parameters | self._provenance() | flags
        if taken := known.keys() & scores.values.keys():
            raise UserError(
                f"A metric gives a score named {min(taken)}, which is a setting. Rename the score."
            )
        items = [
            {"id": game.id, "image_id": game.target.image_id}
            | {name: values[position] for name, values in scores.per_item.items()}
            for position, game in enumerate(self.games)
        ]
        gallery = build_gallery(self.source, self.games, utterances)
        metrics = known | scores.settings | scores.values
        cell = Cell(
            metrics,
            list(self.parameters),
            list(scores.values),
            predictions,
            items,
            gallery,
            self.config,
            folder,
        )
        write_cell(folder, cell)
        return cell

    def score(self, utterances: Sequence[Utterance]) -> Scores:
        submission = Submission(
            self.games,
            [utterance.text for utterance in utterances],
            self.data.cache,
            lambda: self.data.training_text,
            self.vocabulary,
            self.listener,
            human=isinstance(self.source, HumanSource),
        )
        return score_all(self.metrics, submission)

    def _provenance(self) -> Record:
        return {
            "items": len(self.games),
            "listener": self.listener.name if self.listener else None,
            "listener_sha256": self.listener.digest if self.listener else None,
            "data_sha256": self.data.corpus.digest,
            "code_version": code_version(),
        }

    def _flags(self) -> Record:
        generator, listener, guide = self.source.generator, self.listener, self.source.guide
        steered = bool(guide and listener and guide.digest == listener.digest)
        if steered:
            warning = "The listener that steers decoding also scores it, which inflates accuracy."
            say_once(log, f"{warning} Choose another with listener= or guide=.", logging.WARNING)
        return {
            "listener_steered": steered,
            "speaker_saw_split": self._saw_split("speaker", generator.speaker if generator else None),
            "listener_saw_split": self._saw_split("listener", listener),
        }

    def _saw_split(self, role: str, model: Speaker | Listener | None) -> bool | None:
        """None if the model's training images are unknown."""
        if model is None or not model.training_images:
            return None
        images = set(image_identities([game.target for game in self.games], self.data.cache))
        if seen := len(images & model.training_images):
            warning = f"The {role} was trained on {seen:,} of the {len(images):,} images being evaluated"
            say_once(log, f"{warning}, so the scores are too good.", logging.WARNING)
        return seen > 0


def check_task(models: Mapping[str, Speaker | Listener | None], games: Sequence[Game]) -> None:
    task: Task = "captioning" if all(game.target.box is None for game in games) else "reg"
    for role, model in models.items():
        if model and model.task and model.task != task:
            raise UserError(
                f"The {role} ({model.name}) is for {TASK_NAMES[model.task]}, and this data set has "
                f"{TASK_NAMES[task]}. Choose another dataset=, or train a {role} on this one."
            )
