"""How a LightningModule becomes a checkpoint that every command can open, and comes back from one."""

import logging
import math
import re
from pathlib import Path
from typing import Any, ClassVar, Self

from pytorch_lightning import LightningModule
from torch import nn

from pragdiv.data.learnt_text import LearntText, joined, learnt_text
from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.storage.cells import Record
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import upgraded_checkpoint
from pragdiv.storage.runs import model_file
from pragdiv.storage.source import code_version
from pragdiv.trained import Checkpoint
from pragdiv.training.recipe import OPTIMISATION
from pragdiv.vision.backbone import Backbone
from pragdiv.vocabulary import Vocabulary

log = logging.getLogger(__name__)

TORCH_CLASS = re.compile(r"torch\.optim\.(lr_scheduler\.)?\w+")


class SavedModule(LightningModule):
    """The half of `TrainingModule` that knows what its weights have learnt from, and saves that with them."""

    name: ClassVar[str]  # the kind of model, as its checkpoint and its file in conf/models name it
    score_name: ClassVar[str]
    defaults: ClassVar[Record]  # the hyper-parameters, with `dropout` among them
    network_class: ClassVar[Any]  # takes the sizes and the dropout
    sizes_class: ClassVar[Any]  # a dataclass
    speaks = True  # a speaker's checkpoint keeps a summary of its training text

    network: Any
    data: Any
    task: Task
    vocabulary: Vocabulary
    score: float | None
    _backbone: Backbone

    def __init__(self) -> None:
        super().__init__()
        self.network = self.data = None
        self.epoch, self.score = 0, None  # of the present weights; epochs count from 1
        self.stored: Checkpoint | None = None  # what it was loaded from
        self._images: set[str] = set()
        self._text: LearntText | None = None  # None for a listener, or where some of it is unknown
        self._paid_by: set[str] = set()  # the digests of the listeners whose rewards it has learnt from

    @property
    def monitor(self) -> str:
        """The logged score that picks the best epoch. Higher is better."""
        return f"val_{self.score_name}"

    def trained_backbone(self) -> Backbone:
        return self._backbone

    def stored_network(self, stored: Checkpoint) -> nn.Module:
        return stored.network(self.network_class, self.sizes_class, dropout=self.hparams["dropout"])

    def built(self) -> None:
        """Finish setting up, once the network and the backbone are known."""
        if self.hparams["finetune_after"] is not None:
            raise UserError(f"model={self.name} trains on frozen features only. Set its finetune_after=null.")

    def attach(self, data: Any) -> None:
        raise NotImplementedError

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Whichever Trainer saves it, the file is a finished model that every command can open."""
        images, weights = sorted(self._images), self.network.state_dict()
        sizes, backbone = vars(self.network.sizes), self.trained_backbone()
        model = Checkpoint(
            self.name, self.task, sizes, weights, self.vocabulary.words, backbone, images, self._record()
        )
        checkpoint.update(model.content())
        saved = checkpoint["state_dict"]  # it holds a backbone that is to be tuned, which is large
        checkpoint["backbone"]["weights"] = {
            name: saved.get(f"backbone.body.{name}", value) for name, value in backbone.weights.items()
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (checkpoint["vocabulary"], checkpoint["backbone"]["name"]) != (
            self.vocabulary.words,
            self._backbone.name,
        ):
            raise UserError(
                "The checkpoint has another vocabulary or backbone than this model. "
                f"Open it with {type(self).__name__}.load_from_checkpoint instead."
            )
        self._images.update(upgraded_checkpoint(checkpoint)["training_images"])
        self._paid_by.update(checkpoint["training"].get("paid_by", ()))
        if self._trainer and self.trainer.state.fn == "fit":
            self._text = self._text_after(checkpoint["training"])
        self.epoch, self.score = checkpoint["training"]["epoch"], checkpoint["training"].get(self.monitor)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **overrides: Any,
    ) -> Self:
        """Open a file or a run's folder, always strictly and with weights only."""
        stored = Checkpoint.load(model_file(checkpoint_path, cls.name, "checkpoint_path"), cls.name)
        values = cls.stored_hyperparameters(stored)
        data = overrides.pop("data", None)
        module = cls(**values | overrides)
        module.restore(stored)
        if data is not None:
            module.attach(data)
        return module.to(map_location or "cpu")

    @classmethod
    def stored_hyperparameters(cls, stored: Checkpoint) -> Record:
        """Return a checkpoint's hyper-parameters. Where it has none, its config and sizes give them."""
        known = {*cls.defaults, *OPTIMISATION}
        config = stored.model_config | stored.model_config.get("recipe", {}) | stored.sizes
        values = dict(stored.hyperparameters) or {key: config[key] for key in known & config.keys()}
        for key in ("optimizer", "scheduler"):  # a file does not get to choose which module is imported
            if values.get(key) and not TORCH_CLASS.fullmatch(str(values[key].get("_target_"))):
                log.warning("The %s of %s is not torch's own, so give it again.", key, stored.path)
                del values[key]
        return values

    def restore(self, stored: Checkpoint) -> None:
        """Take a trained model's network, vocabulary and backbone."""
        for key in stored.sizes.keys() & self.hparams.keys():
            if self.hparams[key] != stored.sizes[key]:
                raise UserError(f"{stored.path} has {key}={stored.sizes[key]}, which cannot be changed.")
        self.network = self.stored_network(stored)
        self.task, self.vocabulary, self._backbone = (
            stored.task,
            Vocabulary(stored.vocabulary),
            stored.backbone,
        )
        self.stored, self._images = stored, set(stored.training_images)
        self._text, self._paid_by = stored.training.get("text"), set(stored.training.get("paid_by", ()))
        self.epoch, self.score = stored.training.get("epoch", 0), stored.training.get(self.monitor)
        self.built()
        self.train()

    def _text_after(self, earlier: Record | None) -> LearntText | None:
        """Return all that a speaker will have learnt from, given how its weights were trained so far."""
        if not self.speaks:
            return None
        data = self.data
        text = learnt_text(data.dataset.corpus, data.items)
        if not earlier:
            return text
        if "text" in earlier:
            return earlier["text"] and joined(earlier["text"], text)
        same = earlier.get("data_sha256") == data.origin["data_sha256"]  # format 1 says no more
        return text if same and earlier.get("items", math.inf) <= len(data.items) else None

    def _record(self) -> Record:
        data, hyperparameters = self.data, dict(self.hparams)
        backbone = None if self.task == "text" else self._backbone.name
        record = {"backbone": backbone, "code_version": code_version()} | data.origin
        # Reports pool the seeds of one recipe. This is all that can be known of a user's Trainer.
        record.setdefault(
            "recipe_sha256",
            fingerprint(
                hyperparameters | {"seed": None},
                [data.origin, data.batch_size, data.limit, self._backbone.name, self.trainer.max_epochs],
                self.stored and self.stored.training,
            ),
        )
        outcome: Record = {"epoch": self.epoch, self.monitor: self.score, "text": self._text}
        outcome |= {"paid_by": sorted(self._paid_by)} if self._paid_by else {}
        return record | outcome | {"seed": hyperparameters["seed"], "items": len(data.items)}
