"""Repeated reference games from Refbank, most of them about tangrams."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache as memoised
from pathlib import Path
from types import MappingProxyType
from typing import Any

from more_itertools import map_reduce

from pragdiv.data.corpus import Corpus, expecting, inner_path
from pragdiv.data.dialogues import Recorded, add_dialogues
from pragdiv.data.download import DownloadError
from pragdiv.data.locations import missing_images
from pragdiv.data.refbank import RefbankTrial, read_pictures, read_trials
from pragdiv.data.repository import RepositoryDataModule
from pragdiv.data.user_files.splits import HELD_OUT
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent, seed_of
from pragdiv.progress import examples, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

BOYCE, HAWKINS = "boyce2024_interaction", "hawkins2020_characterizing_cued"
TABLES = ("trials.csv", "messages.csv", "choices.csv")


class TangramsDataModule(RepositoryDataModule):
    """An item is a trial, with an id such as boyce2024_interaction/007/013 for its game and number.

    Args:
        train: The corpus of the train and val splits. None is Boyce's, or Hawkins's if Boyce's is tested on.
        test: The corpus of the test split. If it is also `train`, its dialogues are divided.
        unseen: Whether the test split's shapes are taken out of the other two.
    """

    default_backbone = "resnet50"
    default_listener, spare_listeners = "bag", ("l0",)
    decoder_defaults = MappingProxyType({"guide": "l0"})
    has_photographs = False

    def __init__(
        self,
        name: str,
        cache: Cache,
        train: str | None = None,
        test: str = HAWKINS,
        unseen: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(name, cache, **settings)
        self.use_dialogue_defaults()
        self.train = str(train or (HAWKINS if test == BOYCE else BOYCE))
        self.test, self.unseen = str(test), unseen
        self.settled_options = {"train": self.train}
        self.folder = self.root / "refbank"
        self.tables: dict[str, list[Path]] = {}
        for key, corpus in (("train", self.train), ("test", self.test)):
            if not re.fullmatch(r"\w[\w.-]*", corpus):
                raise UserError(f"dataset.{key}={corpus} is no corpus's name. Give one such as {BOYCE}.")
            names = [f"harmonized_data/{corpus}/{table}" for table in TABLES]
            self.tables[corpus] = self.published_files(self.folder, names)
        [self.metadata] = self.published_files(self.folder, ["image_data/image_metadata.csv"])

    def image_folders(self) -> dict[str, Path]:
        return {"images": self.images or self.metadata.with_name("images")}

    def fetch_annotations(self) -> None:
        try:
            super().fetch_annotations()
        except DownloadError as error:
            at_hand = sorted(file.parent.name for file in self.folder.glob("harmonized_data/*/trials.csv"))
            choices = f"\nThe corpora at hand are: {', '.join(at_hand)}." if at_hand else ""
            raise DownloadError(f"{error}{choices}") from error

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if lacking := self.without_pictures(referents):
            raise UserError(
                f"Refbank has no picture of {len(lacking):,} options ({examples(lacking)}). Put them into "
                f"{self.image_folders()['images']} and name them in {self.metadata.name}, or score people's "
                "texts alone, with decoder=human."
            )
        super().fetch_images(referents)

    def without_pictures(self, referents: Sequence[Referent]) -> list[Id]:
        missing, published = set(missing_images(referents)), self._pictures()
        return sorted({str(r.id) for r in referents if r.id not in published and Path(r.image) in missing})

    def read(self) -> Corpus:
        self.fetch_annotations()
        pictures, images = self._pictures(), self.image_folders()["images"]
        tables = {name: self._table(name) for name in self.tables}

        @memoised
        def referent(name: str) -> Referent:
            with expecting(self.metadata, "Refbank's table of pictures"):
                return Referent(name, str(images / inner_path(pictures.get(name) or name.lstrip("/"))))

        trials = {name: [_recorded(name, trial, referent) for trial in tables[name]] for name in tables}
        trials = {name: self._pictured(name, members) for name, members in trials.items()}
        splits = _divided(trials[self.train], ["test", "val"] if self.train == self.test else ["val"])
        if self.train == self.test:
            say_once(
                log, f"{self.test} is trained on too, so test is a tenth of it. split=all takes it whole."
            )
        else:
            splits["test"] = trials[self.test]
        corpus = Corpus("captioning", {}, fingerprint("refbank", self.train, self.test, self.unseen, tables))
        for split, members in (_without_test_shapes(splits) if self.unseen else splits).items():
            add_dialogues(corpus, split, members)
        return corpus

    def _pictured(self, name: str, trials: list[Recorded]) -> list[Recorded]:
        """Leave out the distractors that have no picture, if every target has one, as in Eliav's corpus."""
        shown = {shape for trial in trials for shape in (trial.target, *trial.distractors)}
        lacking = set(self.without_pictures(list(shown)))
        cleared = [_without(trial, lacking) for trial in trials] if lacking else []
        if not cleared or any(trial.target.id in lacking or not trial.distractors for trial in cleared):
            return trials
        shapes = f"{len(lacking):,} distractors of {name} ({examples(sorted(lacking, key=str))})"
        say_once(log, f"{shapes} have no picture, and are left out of their trials.")
        return cleared

    def _table(self, name: str) -> list[RefbankTrial]:
        files = self.tables[name]
        rows = self.cache.get("refbank-trials", files, lambda: read_trials(files[0].parent))
        return [RefbankTrial(*row) for row in rows]

    def _pictures(self) -> dict[str, str]:
        return self.cache.get("refbank-pictures", self.metadata, lambda: read_pictures(self.metadata.parent))


def _recorded(corpus: str, trial: RefbankTrial, referent: Callable[[str], Referent]) -> Recorded:
    dialogue = f"{corpus}/{trial.game:0>3}"
    return Recorded(
        id="/".join(filter(None, [dialogue, f"{trial.number:03}", trial.room])),
        dialogue=dialogue,
        order=(trial.number,),
        target=referent(trial.target),
        distractors=tuple(map(referent, trial.distractors)),
        references=(trial.text,),
        choices=tuple((who and f"{corpus}/{who}", choice) for who, choice in trial.choices),
        repetition=trial.repetition,
        partner=trial.partner,
        knows=None if trial.knows is None else frozenset(trial.knows),
    )


def _divided(trials: list[Recorded], held_out: list[str]) -> dict[str, list[Recorded]]:
    """Give each held-out split a tenth of the dialogues, by a rule that no seed changes."""
    dialogues = sorted({trial.dialogue for trial in trials}, key=lambda name: seed_of("split", name))
    size = max(round(len(dialogues) * HELD_OUT), 1)
    split_of = dict(zip(dialogues, (name for name in held_out for _ in range(size)), strict=False))
    return dict(map_reduce(trials, lambda trial: split_of.get(trial.dialogue, "train")))


def _without(trial: Recorded, shapes: set[Id]) -> Recorded:
    others = tuple(shape for shape in trial.distractors if shape.id not in shapes)
    return replace(trial, distractors=others)


def _without_test_shapes(splits: dict[str, list[Recorded]]) -> dict[str, list[Recorded]]:
    """Leave out of train and val each trial about a test shape, and those shapes as distractors."""
    tested = {shape.id for trial in splits["test"] for shape in (trial.target, *trial.distractors)}

    kept = {"test": splits["test"]}
    for split in ("train", "val"):
        trials = [_without(trial, tested) for trial in splits.get(split, []) if trial.target.id not in tested]
        kept[split] = [trial for trial in trials if trial.distractors]
        if not kept[split]:
            raise UserError(
                f"dataset.unseen=true leaves no trial for {split}, since the test split shows its shapes. "
                "Choose a corpus with many shapes, such as eliav2023_semantic, for dataset.train=."
            )
    return kept
