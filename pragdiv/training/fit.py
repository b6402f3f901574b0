"""Training one model to its end: its features, its ranks, a Lightning fit per stage, its finished file."""

import logging
import math
import multiprocessing
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.storage.files import readable_size, require_free_space, write_bytes
from pragdiv.storage.runs import announce
from pragdiv.training.callbacks import Checkpointer, Log, Progress
from pragdiv.training.learner import Learner, ListenerLearner
from pragdiv.vision.checkpoint import Checkpoint

log = logging.getLogger(__name__)

# The state with Adam's two moments, twice while it is replaced, and three finished models.
COPIES_OF_WEIGHTS = 9


def prepare(learners: Sequence[Learner], output_root: Path) -> None:
    """Says what the cache will take, checks the disk, fetches the images and computes their features."""
    setting = learners[0].setting
    # The speaker and a ranking listener read the same rows.
    wanted = {learner.features.folder: (learner.features, dict[Referent, None]()) for learner in learners}
    for learner in learners:
        wanted[learner.features.folder][1].update(dict.fromkeys(learner.referents()))
    total = sum(features.row_bytes * len(referents) for features, referents in wanted.values())
    stored = sum(file.stat().st_size for folder in wanted for file in folder.glob("*.npy"))
    cache = setting.runtime.cache.root
    log.info("The feature cache for this run takes %s, in %s.", readable_size(total), cache)
    # What is stored may be other images', so this is checked again once they can be told apart.
    require_free_space(cache, total - stored, "the feature cache")
    for learner in learners:
        setting.data.fetch_images(learner.referents())
    missing = sum(f.row_bytes * f.count_missing(list(referents)) for f, referents in wanted.values())
    require_free_space(cache, missing, "the feature cache")
    weights = [*setting.backbone.weights.values(), *(p for own in learners for p in own.network.parameters())]
    require_free_space(output_root, COPIES_OF_WEIGHTS * sum(w.nbytes for w in weights), "the checkpoints")
    for learner in learners:
        learner.prepare()


def publish(checkpointer: Checkpointer, folder: Path, dataset: str, output_root: Path) -> None:
    learner, score = checkpointer.learner, checkpointer.position.best_score
    path = folder / f"{learner.name}.ckpt"
    Checkpoint.load(checkpointer.best_file)  # refuses a damaged one
    write_bytes(path, checkpointer.best_file.read_bytes())
    announce(path, learner.name, dataset, output_root)
    outcome = "" if score is None else f", {learner.monitor} {score:.3f}"
    log.info("Saved %s (epoch %d%s).", path, checkpointer.position.best_epoch, outcome)
    if isinstance(learner, ListenerLearner) and score is not None:
        chance = learner.chance
        message = "On human validation text, %s is right %.1f%% of the time. Chance is %.1f%%."
        log.info(message, learner.name, score, chance)
        if score < chance + max(5, 2 * math.sqrt(chance * (100 - chance) / len(learner.games))):
            log.warning("That is near chance, so its verdicts say little. Train it longer or on more data.")


PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed"}
FIXED = {
    "enable_checkpointing": False,
    "logger": False,
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
    "inference_mode": False,
}
DEFAULTS = {"enable_model_summary": False, "num_sanity_val_steps": 0}


def check_trainer_options(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if key in FIXED and value != FIXED[key]:
            raise UserError(f"trainer.{key} is set by pragdiv, which saves and logs by itself. Leave it out.")
    if "precision" in options:
        raise UserError("Set precision=fp32 or precision=bf16 instead of trainer.precision.")
    if any(
        word in str(options.get("strategy")) for word in ("spawn", "fork", "notebook", "fsdp", "deepspeed")
    ):
        raise UserError(f"trainer.strategy={options['strategy']} is not supported. Use trainer.strategy=ddp.")


def fit(
    learner: Learner, checkpointer: Checkpointer, given: Mapping[str, Any], tracker: Log | None = None
) -> None:
    """A second fit for the second stage lets DDP wrap the model anew, or the ranks would silently diverge."""
    options: dict[str, Any] = {**DEFAULTS, **given, **FIXED}
    learner.batch_limit = options.pop("limit_train_batches", None) or 1.0
    show_bar, max_steps = options.pop("enable_progress_bar", True), options.pop("max_steps", -1)
    own_callbacks = options.pop("callbacks", None) or []
    position = checkpointer.position
    for end, tuning in learner.recipe.stages():
        if position.stopped or position.epoch >= end:
            continue
        if tuning:
            log.info("Fine-tuning the backbone's last stages, on images.")
            learner.begin_tuning()
        updates = position.step // options.get("accumulate_grad_batches", 1)
        options |= {"max_epochs": end, "max_steps": max(max_steps - updates, 1) if max_steps > 0 else -1}
        with _lightning():
            trainer = Trainer(
                **options,
                precision=PRECISIONS[learner.setting.runtime.precision],  # type: ignore[arg-type]
                callbacks=[*own_callbacks, Progress(learner, position, tracker, show_bar), checkpointer],
                enable_progress_bar=False,
                # Slurm's own requeueing resumes from last.ckpt, like any restart.
                plugins=[SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else None,
            )
            epochs: Any = trainer.fit_loop.epoch_progress.current
            epochs.ready = epochs.started = epochs.processed = epochs.completed = position.epoch
            learner.train()
            trainer.fit(learner, datamodule=learner.setting.data)


@contextmanager
def _lightning() -> Iterator[None]:
    """Quiet, and with both Ctrl-C and SIGTERM ending between two batches in KeyboardInterrupt."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    interrupt = signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    terminate = signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or Lightning would call it mid-batch
    try:
        with warnings.catch_warnings():
            for advice in (
                ".*does not have many workers",
                ".*in eval mode at the start",
                ".*LeafSpec",
                ".*`srun` command",
            ):
                warnings.filterwarnings("ignore", advice)
            yield
    except SIGTERMException:  # a SystemExit with status 0
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses the trainer settings: {error}") from error
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


GRACE_SECONDS = 120


def rank() -> int:
    return int(os.environ.get("RANK") or (os.environ.get("SLURM_PROCID") if _under_srun() else 0) or 0)


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK") or (os.environ.get("SLURM_LOCALID") if _under_srun() else 0) or 0)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE") or (os.environ["SLURM_STEP_NUM_TASKS"] if _under_srun() else 1))


def own_device(device: str, trainer: Mapping[str, Any]) -> str:
    """This rank's device, from `device=` and Lightning's `accelerator` and `devices`."""
    if device == "auto":
        accelerator = str(trainer.get("accelerator", "auto")).replace("gpu", "cuda")
        device = "cuda" if accelerator == "auto" and torch.cuda.is_available() else accelerator
    devices = trainer.get("devices")
    if device == "cuda":
        return f"cuda:{devices[local_rank()] if isinstance(devices, list) else local_rank()}"
    return device


def ranks_to_start(trainer: Mapping[str, Any], device: torch.device) -> int:
    """0 if this process is the only one, or is already a rank."""
    if "LOCAL_RANK" in os.environ or _under_srun():
        return 0
    if trainer.get("num_nodes", 1) > 1:
        raise UserError("For trainer.num_nodes above 1, start the command with srun or torchrun.")
    devices = trainer.get("devices", 1)
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if device.type == "cuda" else 1
    count = len(devices) if isinstance(devices, list) else devices
    if not isinstance(count, int) or count < 1:
        raise UserError(f"trainer.devices={devices} is no number of devices. Give a count, a list or auto.")
    return count if count > 1 else 0


def start_ranks(count: int, function: Callable[..., None], *arguments: Any) -> None:
    """Lightning would run the whole command again for each rank, which under `-m` repeats every job."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("spawn")
    threads = max(torch.get_num_threads() // count, 1)
    ranks = [
        context.Process(target=_run, args=(index, count, port, threads, function, arguments))
        for index in range(count)
    ]
    try:
        for process in ranks:
            process.start()
        running = ranks
        while running and not any(process.exitcode for process in ranks):
            wait([process.sentinel for process in running])
            running = [process for process in ranks if process.is_alive()]
    finally:
        # Each rank saves its state when it is asked to end. One that waits for a dead peer has to be killed.
        crashed = any(process.exitcode not in (None, 0, 128 + signal.SIGINT) for process in ranks)
        started = [process for process in ranks if process.pid]
        for process in started:
            process.terminate()
        for process in started:
            process.join(5 if crashed else GRACE_SECONDS)
            process.kill()
    if crashed:
        raise UserError("A training process failed, for the reason above. Run the command again to resume.")
    if any(process.exitcode for process in ranks):
        raise KeyboardInterrupt


def _under_srun() -> bool:
    # A batch script has the task count too, but only srun's steps have several running.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _run(
    index: int, count: int, port: int, threads: int, function: Callable[..., None], arguments: tuple
) -> None:
    for key in [key for key in os.environ if key.startswith("SLURM_")]:
        del os.environ[key]
    os.environ.update(RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(count))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    if "lo" in dict(socket.if_nameindex()).values():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    function(*arguments)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
