"""One model's training as train.py does it: its features, Lightning's fit, and its finished file."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.listeners.base import is_near_chance
from pragdiv.progress import is_out_of_memory
from pragdiv.storage.checkpoints import read_checkpoint, write_checkpoint
from pragdiv.storage.files import PARTIAL_SUFFIX, readable_size, require_free_space, write_bytes, write_text
from pragdiv.storage.runs import announce, state_file
from pragdiv.trained import Checkpoint
from pragdiv.training.callbacks import BestCheckpoint, CheckedIO, LastCheckpoint, Progress
from pragdiv.training.lightning import built, lightning_errors
from pragdiv.training.module import ListenerModule, TrainingModule
from pragdiv.training.ranks import Ranks, cluster

log = logging.getLogger(__name__)

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed"}
DEFAULTS = {"enable_model_summary": False, "num_sanity_val_steps": 0}
STOPPERS = ("Timer", "EarlyStopping")
MODELS_SCORES = (None, "val_cider", "val_likelihood", "val_accuracy", "val_reward")
# Three each of the best model and of the state with Adam's moments: kept, being replaced, and published.
COPIES_OF_WEIGHTS = 12
OUT_OF_MEMORY = (
    "Training ran out of memory. Set batch_size= to fewer texts at once, or precision=bf16, or lower "
    "{}.recipe.batch_size."
)


def prepare(modules: Sequence[TrainingModule], output_root: Path) -> None:
    """Say what the cache will take, check the disk, fetch the images and compute their features."""
    datas = [module.data for module in modules]
    cached = [data for data in datas if data.needs_features]
    # The speaker and a ranking listener read the same rows.
    wanted = {data.features.folder: (data.features, dict[Referent, None]()) for data in cached}
    for data in cached:
        wanted[data.features.folder][1].update(dict.fromkeys(data.referents()))
    total = sum(features.row_bytes * len(referents) for features, referents in wanted.values())
    stored = sum(file.stat().st_size for folder in wanted for file in folder.glob("*.npy"))
    cache = datas[0].runtime.cache.root
    if any(data.task != "text" for data in datas):
        log.info("The feature cache for this run takes %s, in %s.", readable_size(total), cache)
    # What is stored may be of other images or code, so `Features` checks again for the rows that it lacks.
    require_free_space(cache, total - stored, "the feature cache")
    weights = [*datas[0].backbone.weights.values(), *(p for m in modules for p in m.network.parameters())]
    require_free_space(output_root, COPIES_OF_WEIGHTS * sum(w.nbytes for w in weights), "the checkpoints")
    for data in datas:
        data.prepare_features()


def file_stem(model: str, role: str) -> str:
    return f"{model}-{role}" if role else model


@dataclass
class Run:
    """One model's training. `trainer` holds Lightning's arguments, and objects are given as `_target_`s."""

    module: TrainingModule  # with its data attached
    folder: Path  # holds the state until the run has finished
    ranks: Ranks
    trainer: Mapping[str, Any] = field(default_factory=dict)
    callbacks: Sequence[Mapping[str, Any]] = ()
    save_seconds: float = 300
    continues: Path | None = None  # a finished model, with its last state beside it
    role: str = ""  # tells it from the run's main model of its kind, which alone can be found as the newest

    @property
    def name(self) -> str:
        """The name of its checkpoint and of its logs in the run's folder."""
        return file_stem(self.module.name, self.role)

    @property
    def last(self) -> Path:
        return self.folder / "last.ckpt"

    @property
    def best(self) -> Path:
        return self.folder / f"best-{self.module.monitor}.ckpt"

    @property
    def id(self) -> str:
        """The id for the logs, which stays the same after every interruption."""
        path = self.folder / "run_id"
        if not path.exists():
            write_text(path, uuid.uuid4().hex[:12])
        return path.read_text(encoding="utf-8")

    def continue_from(self, model: Path) -> None:
        """Go on after the last epoch of a finished run, as if that had never ended."""
        module, state = self.module, Checkpoint.load(state_file(model))
        self.continues, module.epoch = model, state.training["epoch"]
        module.recipe = replace(module.recipe, epochs=max(module.recipe.epochs, module.epoch))
        module.data.needs_features &= (
            not module.data.backbone.tuned or module.hparams["finetune_after"] is None
        )
        if module.epoch < module.recipe.epochs:
            log.info("Continuing %s after epoch %d.", module.name, module.epoch)

    def starting_state(self, resume: bool, despite_edits: bool = False) -> Path | None:
        """Return the checkpoint that training goes on from. Rank 0 must hold the folder's lock."""
        if resume and self.last.exists():
            self._check_resumable(despite_edits)
            return self.last
        if self.ranks.rank == 0:
            for outdated in self.folder.glob("*"):
                outdated.unlink()
            if self.continues:
                write_bytes(self.best, self.continues.read_bytes())
        return self.continues and state_file(self.continues)

    def fit(self, logger: Logger | None, start: Path | None, root: Path) -> None:
        """Train. If memory runs out, go on from the last saved state with half as much on the device."""
        module = self.module
        initial = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
        while True:
            try:
                return self._fit(logger, start, root)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                # The other ranks would not know of it.
                if self.ranks.count > 1 or module.passes >= module.data.batch_size:
                    raise UserError(OUT_OF_MEMORY.format(module.settings_key)) from error
            module.passes *= 2
            log.warning("Out of memory, so a batch now takes %d passes. See batch_size=.", module.passes)
            module.zero_grad()
            module.load_state_dict(initial)
            start = self.last if self.last.exists() else start

    def _fit(self, logger: Logger | None, start: Path | None, root: Path) -> None:
        """Run Lightning's fit. A signal to stop ends it between two batches, in KeyboardInterrupt."""
        module, given = self.module, dict(self.trainer)
        last = LastCheckpoint(self.last, self.save_seconds, given.pop("max_steps", None) or -1)
        trial = given.get("fast_dev_run")
        with lightning_errors():
            callbacks = [*self._chosen_callbacks(given.pop("callbacks", None) or [], root)]
            callbacks += [Progress(given.pop("enable_progress_bar", True))]
            callbacks += [] if trial else [BestCheckpoint(self.best, module.monitor), last]
            options = self._defaults(root) | {key: built(value) for key, value in given.items()}
            tunes = module.hparams["finetune_after"] is not None
            if tunes and self.ranks.count > 1 and options.get("strategy", "auto") in ("auto", "ddp"):
                # The backbone joins DDP at once, since the ranks would silently diverge if it came later.
                options["strategy"] = "ddp_find_unused_parameters_true"
            plugins = options.get("plugins") or []
            options |= self.ranks.options | {
                "max_epochs": module.recipe.epochs,
                "precision": PRECISIONS[module.data.runtime.precision],
                "plugins": [*(plugins if isinstance(plugins, list) else [plugins]), *cluster(), CheckedIO()],
                "callbacks": callbacks,
                "logger": logger or False,
                "enable_checkpointing": True,
                "enable_progress_bar": False,
            }
            try:
                trainer = Trainer(**options)
            except (TypeError, ValueError) as error:
                raise MisconfigurationException(error) from error
            trainer.fit(module, datamodule=module.data, ckpt_path=start)
            if not trial and not trainer.strategy.broadcast(self.best.exists()):
                trainer.save_checkpoint(self.best, weights_only=True)  # without a score, the newest
        if last.signalled:
            raise KeyboardInterrupt

    def publish(self, folder: Path, output_root: Path) -> None:
        module, path = self.module, folder / f"{self.name}.ckpt"
        training = Checkpoint.load(self.best).training  # refuses a damaged one
        if self.last.exists():
            state = read_checkpoint(self.last)
            # Whoever continues it wants more training, whatever ended this one.
            others = {key: kept for key, kept in state["callbacks"].items() if not key.startswith(STOPPERS)}
            write_checkpoint(state_file(path), state | {"stopped": False, "callbacks": others})
        elif self.continues:
            write_bytes(state_file(path), state_file(self.continues).read_bytes())
        write_bytes(path, self.best.read_bytes())
        if not self.role:
            announce(path, module.name, training["dataset"], output_root)
        score = training[module.monitor]
        outcome = "" if score is None else f", {module.monitor} {score:.3f}"
        log.info("Saved %s (epoch %d%s).", path, training["epoch"], outcome)
        if isinstance(module, ListenerModule) and score is not None:
            chance, games = module.chance, len(module.data.games("val"))
            message = "On human validation text, %s is right %.1f%% of the time. Chance is %.1f%%."
            log.info(message, module.name, score, chance)
            if is_near_chance(score, chance, games):
                log.warning(
                    "That is near chance, so its verdicts say little. Train it longer or on more data."
                )

    def _check_resumable(self, despite_edits: bool) -> None:
        remedy = "To train from the start instead, add resume=false."
        try:
            training = Checkpoint.load(self.last).training
        except UserError as error:
            raise UserError(f"{error}\n{remedy}") from error
        try:
            if self.best.exists():
                Checkpoint.load(self.best)
        except UserError as error:
            raise UserError(f"{error}\nDelete it to go on from {self.last} without it. {remedy}") from error
        if training.get("code_sha256") != self.module.data.origin.get("code_sha256") and not despite_edits:
            raise UserError(
                f"The code that trains {self.module.name} was edited after {self.last} was saved. "
                f"To go on from there with the edited code, add resume=true. {remedy}"
            )
        if (epoch := training["epoch"]) > self.module.recipe.epochs:
            raise UserError(
                f"An interrupted run of these settings is past epoch {self.module.recipe.epochs} already. "
                "Raise trainer.max_epochs to go on with it, or add resume=false to start anew."
            )
        log.info("Resuming %s from epoch %d.", self.module.name, epoch)
        for abandoned in self.folder.glob(f".*{PARTIAL_SUFFIX}") if self.ranks.rank == 0 else ():
            abandoned.unlink()

    def _defaults(self, root: Path) -> dict[str, Any]:
        data = self.module.data
        batches = sum(len(item.references) for item in data.items) // data.batch_size
        return DEFAULTS | {"default_root_dir": root, "log_every_n_steps": min(max(batches, 1), 50)}

    def _chosen_callbacks(self, more: Any, root: Path) -> Iterator[Callback]:
        """Build the callbacks. One that watches any model's score is set to watch this model's."""
        module, stops = self.module, False
        for node in [*self.callbacks, *(more if isinstance(more, list) else [more])]:
            watches = isinstance(node, Mapping) and node.get("monitor", "") in MODELS_SCORES
            node = {"mode": "max", **node, "monitor": module.monitor} if watches else node
            if isinstance(node, Mapping) and str(node.get("_target_")).endswith(".ModelCheckpoint"):
                node = {"dirpath": str(root / self.name / "checkpoints"), **node}
            callback = built(node)
            if not isinstance(callback, Callback):
                raise UserError(f"The callback {node} is not one of Lightning's. Give it a _target_.")
            stops |= isinstance(callback, EarlyStopping)
            yield callback
        if module.recipe.patience is not None and not stops:
            yield EarlyStopping(
                module.monitor, patience=module.recipe.patience, mode="max", check_on_train_epoch_end=False
            )
