"""The LightningDataModule that every data set extends."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from pragdiv.data.corpus import Corpus, TrainingText, read_training_text
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache


class GameDataModule(LightningDataModule):
    """A subclass implements `read`. Constructing one is quick and touches no file."""

    name: str
    default_backbone = "resnet152"
    default_listener: str | None = None  # None leaves it to the task

    def __init__(self, name: str, cache: Cache, min_count: int = 5, count_restval: bool = True) -> None:
        super().__init__()
        self.name = name
        self.cache = cache
        self.min_count = min_count
        self.count_restval = count_restval

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "read" in vars(cls) and "sources" not in vars(cls):  # it may read other files than its base does
            cls.sources = GameDataModule.sources  # type: ignore[method-assign]

    def read(self) -> Corpus:
        """Fetch the annotations if need be, and read them."""
        raise NotImplementedError

    def sources(self) -> list[Path] | None:
        """The files that `read` depends on, fetched if need be. None if they are unknown."""
        return None

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        """Make sure that these referents' files exist. Called only when something needs pixels."""

    @cached_property
    def corpus(self) -> Corpus:
        return self.read()

    @cached_property
    def training_text(self) -> TrainingText:
        return read_training_text(self.corpus, self.min_count, self.count_restval, self.cache)

    # What a batch holds depends on the model, so the model in training collates its own.
    def train_dataloader(self) -> DataLoader[Any]:
        return self._model().loader(training=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._model().loader(training=False)

    def _model(self) -> Any:
        assert self.trainer is not None, "Loaders exist only during Trainer.fit"
        return self.trainer.lightning_module
