"""What every data set extends. Each class `NameData` has a twin `NameDataModule`, a LightningDataModule.

Importing Lightning takes longer than most evaluations, so a twin is made when it is first named.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragdiv.data.corpus import Corpus, TrainingText, read_training_text
from pragdiv.data.truth import Truth
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent
from pragdiv.storage.cache import Cache

if TYPE_CHECKING:
    from torch.utils.data import DataLoader


class GameData:
    """A subclass implements `read`. Constructing one is quick and touches no file."""

    name: str
    default_backbone = "resnet152"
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
            cls.sources = GameData.sources  # type: ignore[method-assign]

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
    def train_dataloader(self) -> "DataLoader[Any]":
        return self._loader("train")

    def val_dataloader(self) -> "DataLoader[Any]":
        return self._loader("val")

    def test_dataloader(self) -> "DataLoader[Any]":
        return self._loader("test")

    def transfer_batch_to_device(self, batch: Any, *_: Any, **options: Any) -> Any:
        return batch  # it holds no tensors

    def _loader(self, split: str) -> "DataLoader[Any]":
        """Lists of items, whose pictures exist."""
        from torch.utils.data import DataLoader

        items: Any = self.corpus.items(split)
        self.fetch_images([item.referent for item in items])
        return DataLoader(items, self.batch_size, shuffle=split == "train", collate_fn=list)


def data_modules(module: str) -> Callable[[str], Any]:
    """The `__getattr__` by which a module offers the twins of its classes."""

    def find(name: str) -> Any:
        plain: Any = vars(sys.modules[module]).get(name.removesuffix("Module"))
        if GameData not in getattr(plain, "__mro__", ()):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _twin(plain)

    return find


def without_lightning(target: str) -> str:
    """The `_target_` to build in place of one of our twins, where nothing has asked for Lightning."""
    is_twin = target.startswith("pragdiv.data.") and target.endswith("DataModule")
    return target.removesuffix("Module") if is_twin and "pytorch_lightning" not in sys.modules else target


@cache
def _twin(plain: type) -> type:
    from pytorch_lightning import LightningDataModule

    base = LightningDataModule if plain is GameData else _twin(plain.__bases__[0])
    about = {"__module__": plain.__module__, "__doc__": plain.__doc__}
    return type(f"{plain.__name__}Module", (plain, base), about)


__getattr__ = data_modules(__name__)
