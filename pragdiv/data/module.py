"""The base class of every data set."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from pragdiv.data.corpus import Corpus, TrainingText, read_training_text
from pragdiv.data.truth import Truth
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent
from pragdiv.storage.cache import Cache


class GameDataModule(LightningDataModule):
    """A subclass implements `read`. Constructing one is quick and touches no file."""

    name: str
    default_backbone = "resnet152"
    default_speaker = "adaptive"
    default_listener: str | None = None  # None leaves it to the task
    default_grid: str | None = None  # so does this
    default_by: str | None = None
    extra_metrics: tuple[str, ...] = ()  # beside the default ones
    batch_size = 64  # items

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

    def truth(self, fetch: bool = False) -> Truth | None:
        """What is known to be in the pictures. `fetch` allows a download for it."""
        return None

    def item_property(self, key: str) -> Mapping[Id, str]:
        """What `by=KEY` groups the items by."""
        corpus = self.corpus
        items = [(split, item.referent) for split, own in corpus.splits.items() for item in own]
        known = {
            "split": {referent.id: split for split, referent in items},
            "category": {own.id: str(own.category) for _, own in items if own.category is not None},
        } | corpus.properties
        if not known.get(key):
            choices = ", ".join(name for name, own in known.items() if own)
            raise UserError(f"by={key}: the items of {self.name} have no such property. Choose: {choices}.")
        return known[key]

    @cached_property
    def corpus(self) -> Corpus:
        return self.read()

    @cached_property
    def training_text(self) -> TrainingText:
        return read_training_text(self.corpus, self.min_count, self.count_restval, self.cache)

    # For a model of your own. Those of pragdiv.training turn the items into tensors for pragdiv's models.
    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def transfer_batch_to_device(self, batch: Any, *_: Any, **options: Any) -> Any:
        return batch  # it holds no tensors

    def _loader(self, split: str) -> DataLoader[Any]:
        """Lists of items, whose pictures exist."""
        items: Any = self.corpus.items(split)
        self.fetch_images([item.referent for item in items])
        return DataLoader(items, self.batch_size, shuffle=split == "train", collate_fn=list)
