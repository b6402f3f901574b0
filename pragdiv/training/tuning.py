"""The last stage of a train command that has rewards: which models it needs first, and its own module."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pragdiv.config.building import build, classes
from pragdiv.data.distractors import resolve_context
from pragdiv.evaluation.data_session import DataSession
from pragdiv.evaluation.rewards import PAYING, build_rewards, reward_nodes, trained_kind
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import check_task
from pragdiv.listeners.base import Listener
from pragdiv.trained import Checkpoint
from pragdiv.training.fit import file_stem
from pragdiv.training.reward import RewardDataModule, RewardModule
from pragdiv.training.speaking import SpeakingModule

log = logging.getLogger(__name__)

UNTUNED = "untuned"
OF_THE_GAMES = ("distractors", "distractor_source")
Part = tuple[str, str]  # a kind of model, and its role in the run


class Tuning:
    """Tuning one speaker on the config's rewards.

    Args:
        speaker: The speaker's kind.
        start: The speaker, if it is trained already.
        others: The models that the command would train anyway.
        judges: Those of them that are to judge. One that must also pay is trained twice.
    """

    def __init__(
        self, session: Session, speaker: str, start: Checkpoint | None, others: list[str], judges: list[str]
    ) -> None:
        self.session, self.speaker, self.start = session, speaker, start
        self.node, self.rewards = dict(session.config.tuning), reward_nodes(session)
        if (epochs := session.config.trainer.get("max_epochs")) is not None:
            self.node["recipe"] = self.node["recipe"] | {"epochs": epochs}
        kinds = [trained_kind(session, node) for node in self.rewards.values() if not node.get("checkpoint")]
        self.paying = {kind: (kind, PAYING if kind in judges else "") for kind in kinds if kind}
        listeners = dict.fromkeys([*((model, "") for model in others), *self.paying.values()])
        # What lies beside the speaker, and is for this data set, need not be trained again.
        self.found: dict[Part, Path] = {}
        if start and start.path and start.training.get("dataset") == session.dataset:
            beside = {part: start.path.with_name(f"{file_stem(*part)}.ckpt") for part in listeners}
            self.found = {part: path for part, path in beside.items() if path.is_file()}
        self.lacking = [(speaker, UNTUNED)] * (not start) + [p for p in listeners if p not in self.found]

    def module(self, speaker: SpeakingModule, trained: Mapping[Part, Path | Listener]) -> RewardModule:
        """Return the module, without data yet. `trained` holds what was `lacking`."""
        listeners = self.found | dict(trained)
        rewards = build_rewards(self.session, self.rewards, lambda kind: listeners[self.paying[kind]])
        settings = {key: value for key, value in self.node.items() if key not in ("_target_", *OF_THE_GAMES)}
        config = self.session.config
        settings |= {"recipe": build(self.node["recipe"]), "seed": config.seed}
        settings |= {"optimizer": config.optimizer, "scheduler": config.scheduler}
        module = classes(self.node)[0](speaker, rewards, **settings)
        corpus = self.session.data.corpus
        for split in ("train", "val"):
            resolve_context(corpus, split, *(self.node[key] for key in OF_THE_GAMES))
        for listener in module.rewards.listeners:
            check_task({"listener": listener}, [item.game() for item in corpus.items("train")[:1]])
        return module

    def data(self, module: RewardModule, limit: int | None) -> RewardDataModule:
        session, config = self.session, self.session.config
        backbone = config.backbone if "backbone" in config.given else None
        size = module.recipe.batch_size
        speakers = module.tuned.data_class(
            session.data, backbone, size, limit, 0, config.seed, session.runtime
        )
        count, source = (self.node[key] for key in OF_THE_GAMES)
        looking = DataSession(replace(config, distractor_source=source, split="train"), session.memory)
        return RewardDataModule(speakers, size, count, source, looking.embed)
