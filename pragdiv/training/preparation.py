"""What comes before and after fitting: the feature cache, and the finished checkpoint."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from pragdiv.games import Referent
from pragdiv.storage.files import write_bytes
from pragdiv.storage.runs import announce
from pragdiv.storage.space import readable_size, require_free_space
from pragdiv.training.journal import Journal
from pragdiv.training.learner import Learner
from pragdiv.training.listener import ListenerLearner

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


def publish(journal: Journal, folder: Path, dataset: str, output_root: Path) -> None:
    learner, score = journal.learner, journal.position.best_score
    path = folder / f"{learner.name}.ckpt"
    write_bytes(path, journal.best_file.read_bytes())
    announce(path, learner.name, dataset, output_root)
    outcome = "" if score is None else f", {learner.monitor} {score:.3f}"
    log.info("Saved %s (epoch %d%s).", path, journal.position.best_epoch, outcome)
    if isinstance(learner, ListenerLearner) and score is not None:
        chance = learner.chance
        log.info(
            "On human validation text, %s is right %.1f%% of the time. Chance is %.1f%%.",
            learner.name,
            score,
            chance,
        )
        if score < chance + max(5, 2 * math.sqrt(chance * (100 - chance) / len(learner.games))):
            log.warning("That is near chance, so its verdicts say little. Train it longer or on more data.")
