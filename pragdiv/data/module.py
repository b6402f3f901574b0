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
    """A data set. A subclass implements `read`, which returns a `Corpus`. The constructor touches no file.

    Args:
        name: The name that results record.
        cache: The cache, which pragdiv passes in.
        min_count: How often a training word must occur to enter the vocabulary.
        count_restval: Whether the words of a `restval` split count too.

    Example:
        class Pets(GameDataModule):
            def read(self):
                items = [Item(Referent(pet, f"{pet}.jpg"), (f"a {pet}",)) for pet in ("cat", "dog", "fox")]
                return Corpus("captioning", {"test": items}, digest="pets-1")
    """

    name: str
    default_backbone = "resnet152"
    default_speaker = "adaptive"
    spare_listeners: tuple[str, ...] = ()  # trained too, to judge the texts that the default one guides
    default_listener: str | None = None  # None leaves it to the task
    default_grid: str | None = None  # so does this
    default_by: str | None = None
    default_cluster: str | None = None  # a property whose items are not independent, such as their dialogue
    extra_metrics: tuple[str, ...] = ()  # beside the default ones
    has_photographs = True  # if so, an experiment's `photo_metrics` join them
    decoder_defaults: Mapping[str, Any] = {}  # for keys such as max_length, where the user gives none
    has_dialogues = False  # `use_dialogue_defaults` sets it
    settled_options: Mapping[str, Any] = {}  # what options of null came to mean, which a checkpoint records
    numbered_file: Path | None = None  # a file whose lines are the items 1, 2, 3…, also as predictions
    batch_size = 64  # items

    def __init__(self, name: str, cache: Cache, min_count: int = 5, count_restval: bool = True) -> None:
        super().__init__()
        self.name = name
        self.cache = cache
        self.min_count = min_count
        self.count_restval = count_restval

    def use_text_defaults(self) -> None:
        """Choose the defaults that suit texts as referents. A constructor calls this."""
        self.decoder_defaults = {"max_length": 80, "guide": "reconstructor"}
        self.default_speaker = "seq2seq"
        self.default_listener, self.spare_listeners = "ngram", ("reconstructor",)
        self.extra_metrics, self.has_photographs = ("sacrebleu", "slot_error"), False

    def use_dialogue_defaults(self) -> None:
        """Choose the defaults that suit repeated games. A constructor calls this."""
        self.has_dialogues, self.default_by = True, "repetition"
        self.extra_metrics = (*self.extra_metrics, "dialogue")
        if self.default_speaker == "adaptive":  # inputs that are text keep their own speaker and grid
            self.default_speaker, self.default_grid = "dialogue", "dialogues"
            if "guide" not in self.decoder_defaults:
                self.spare_listeners = (*self.spare_listeners, "bag")
                self.decoder_defaults = {"guide": "bag", **self.decoder_defaults}

    def read(self) -> Corpus:
        """Fetch the annotations if need be, and read them."""
        raise NotImplementedError

    def sources(self) -> list[Path] | None:
        """Return the files that `read` depends on. With None, a notebook reads the data at each call."""
        return None

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        """Make sure that these referents' files exist. It is called only when something needs pixels."""

    def without_pictures(self, referents: Sequence[Referent]) -> list[Id]:
        """Return the ids of the referents whose pictures were never published."""
        return []

    def truth(self, fetch: bool = False) -> Truth | None:
        """Return what is known to be in the pictures. `fetch` allows a download for it."""
        return None

    def item_property(self, key: str) -> Mapping[Id, str]:
        """Return each item's value of the property that `by=` or `cluster=` names."""
        items = [(split, item) for split, members in self.corpus.splits.items() for item in members]
        categories = {item.id: item.referent.category for _, item in items}
        known = {
            "split": {item.id: split for split, item in items},
            "category": {item: str(value) for item, value in categories.items() if value is not None},
            "dialogue": {item.id: str(item.dialogue) for _, item in items if item.place},
            "repetition": {item.id: str(item.place.repetition) for _, item in items if item.place},
        } | self.corpus.properties
        if not known.get(key):
            choices = ", ".join(name for name, values in known.items() if values)
            raise UserError(
                f"The items of {self.name} have no property {key} to group by. Choose: {choices}."
            )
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
        """Return a loader of lists of items, whose pictures exist."""
        items: Any = self.corpus.items(split)
        self.fetch_images([item.referent for item in items])
        return DataLoader(items, self.batch_size, shuffle=split == "train", collate_fn=list)
