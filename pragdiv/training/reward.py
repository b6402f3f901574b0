"""Tuning a trained speaker on rewards: REINFORCE, with the game's other samples as the baseline."""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor

from pragdiv.config.building import is_built_in
from pragdiv.data.distractors import Embed, build_games
from pragdiv.decoding.sampling import Sampling
from pragdiv.errors import UserError, check_count, check_number, check_switch
from pragdiv.games import Game, Referent, seed_of
from pragdiv.rewards.base import Reward, Rewards
from pragdiv.storage.cells import Record
from pragdiv.training.collapse import CollapseWatch
from pragdiv.training.data import GameBatch, TrainingDataModule
from pragdiv.training.module import TrainingModule
from pragdiv.training.speaking import Samples, SpeakingModule

log = logging.getLogger(__name__)

USUAL_LENGTH = 20
TAKEN_FROM_SPEAKER = ("network", "task", "vocabulary", "network_class", "name", "stored", "_text")


class RewardDataModule(TrainingDataModule):
    """Batches of training games. Their distractors are found once, within the training split.

    Args:
        speaker_data: The speaker's own data module, which gives the data set, the limit and the seed.
        batch_size: The games in an update, over all devices together.
        distractors, distractor_source: As in evaluation.
        embed: The image encoder of `distractor_source="visual"`.
    """

    tasks = ("captioning", "reg", "text")

    def __init__(
        self,
        speaker_data: TrainingDataModule,
        batch_size: int = 16,
        distractors: int | str | None = None,
        distractor_source: str | None = None,
        embed: Embed | None = None,
    ) -> None:
        given = speaker_data
        super().__init__(given.dataset, None, batch_size, given.limit, 0, given.seed, given.runtime)
        self.speaker_data, self.origin = given, dict(given.origin)
        self.distractors, self.distractor_source, self.embed = distractors, distractor_source, embed

    @cached_property
    def examples(self) -> list[Game]:
        return self.games("train")

    def build_games(self, split: str) -> list[Game]:
        context, described = (self.distractors, self.distractor_source), {i.id for i in self.described(split)}
        options: Record = {"keep_single": True, "seed": self.seed, "embed": self.embed, "only": described}
        return build_games(self.dataset.corpus, self.runtime.cache, split, *context, **options)

    def referents(self) -> list[Referent]:
        games = *self.games("train"), *self.games("val")
        return list(dict.fromkeys(referent for game in games for referent in game.referents))

    def compute_features(self) -> None:
        self.speaker_data.prepare_features()

    def examples_per_batch(self, ranks: int) -> int:
        return max(round(self.batch_size / ranks), 1)

    def collate(self, examples: list[Game], epoch: int) -> GameBatch:
        return GameBatch(examples, 0)


class RewardModule(TrainingModule):
    """Raises a speaker's expected reward, less `anchor` times its divergence from where it started.

    It changes the speaker's network in place. Its checkpoints are of the speaker's kind, and `val_reward`,
    the mean reward of greedy texts, chooses among them.

    Args:
        speaker: A trained speaker's module.
        rewards: A list of rewards, or a dict that names them for the logs.
        **given: `samples` for each game, their `temperature` and `max_length`, the `anchor`, the
            `feature_dropout`, whether the speaker `sees_distractors` from now on, and what every
            `TrainingModule` takes, such as `lr`.

    Example:
        speaker = SpeakerModule.load_from_checkpoint("outputs/train/RUN")
        model = RewardModule(speaker, [CiderReward(), WordCost(0.01)], lr=2e-4)
        Trainer(max_epochs=2).fit(model, RewardDataModule(lab.datamodule()))
    """

    score_name, data_class = "reward", RewardDataModule
    defaults: ClassVar = {
        "samples": 5,
        "temperature": 1.0,
        "max_length": None,  # the data set's usual one
        "anchor": 0.01,
        "feature_dropout": 0.0,
        "sees_distractors": False,
    }
    # Neither is a submodule, so that the checkpoint holds the speaker's weights once and nothing else.
    tuned: SpeakingModule
    start: SpeakingModule  # a frozen copy of it before tuning

    def __init__(
        self, speaker: SpeakingModule, rewards: Mapping[str, Reward] | Sequence[Reward], **given: Any
    ) -> None:
        if not isinstance(speaker, SpeakingModule) or speaker.network is None:
            raise UserError(
                f"This {type(speaker).__name__} cannot be tuned on rewards. That takes a SpeakingModule with "
                "weights, such as SpeakerModule.load_from_checkpoint gives."
            )
        super().__init__(**given if "recipe" in given else {"lr": 2e-4} | given)
        settings = self.hparams
        check_count("samples", settings["samples"], 2, 1000)  # each is compared with the others
        check_number("anchor", settings["anchor"], 0, 1e6)
        check_number("feature_dropout", settings["feature_dropout"], 0, 0.9)
        check_switch("sees_distractors", settings["sees_distractors"])
        length = USUAL_LENGTH if settings["max_length"] is None else settings["max_length"]
        Sampling(None, settings["temperature"], 0, length)  # which checks both
        self.rewards = Rewards(rewards)
        for listener in self.rewards.listeners:
            if is_built_in(type(listener)) and not getattr(listener, "digest", None):
                raise UserError(
                    f"{type(listener).__name__} has no digest, so the checkpoint could not record that it "
                    "paid. Load it from its checkpoint, or give it a `digest`."
                )
        vars(self)["tuned"] = speaker
        self._take_over()
        self._divergence, self._step_seed = torch.zeros(()), 0

    def loss(self, batch: tuple[Sequence[Game], Samples, Tensor]) -> Tensor:
        """Its value is minus the mean return, and its gradient estimates that value's without bias."""
        (games, samples, returns), anchor = batch, self.hparams["anchor"]
        drawn = games, samples, self.hparams["temperature"], self.max_length
        with self._as_in_this_step(self.tuned):
            log_probs = self.tuned.log_probs(*drawn)
        if anchor:
            with torch.no_grad(), self._as_in_this_step(self.start):
                log_ratios = log_probs - self.start.log_probs(*drawn)
            returns, self._divergence = returns - anchor * log_ratios, log_ratios.mean()
        mean_of_others = (returns.sum(dim=1, keepdim=True) - returns) / (returns.shape[1] - 1)
        return -(returns + (returns - mean_of_others) * (log_probs - log_probs.detach())).mean()

    def training_step(self, batch: GameBatch, batch_idx: int) -> Tensor:
        settings, games = self.hparams, batch.games
        seed = seed_of("reward", settings["seed"], self.current_epoch, batch_idx, self.global_rank)
        self._step_seed = seed
        torch.manual_seed(seed)  # for a user's reward
        sampling = Sampling(None, settings["temperature"], seed, self.max_length, settings["samples"])
        with self._as_in_this_step(self.tuned):
            samples = self.tuned.search(games, sampling)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            values = self.rewards.each(games, [[sample.text for sample in drawn] for drawn in samples])
        self._paid_by |= self.rewards.asked
        paid = torch.tensor(self.rewards.total(values), dtype=torch.float32, device=self.device)
        loss = super().training_step((games, samples, paid), batch_idx)
        self.log_dict({f"reward_{name}": float(each.mean()) for name, each in values.items()})
        self.log_dict(
            {"reward": paid.mean()} | ({"divergence": self._divergence} if settings["anchor"] else {})
        )
        return loss

    def parts(self, batch: tuple[Sequence[Game], Samples, Tensor]) -> list[tuple[Tensor, Any]]:
        size = -(-len(batch[0]) // self.passes)
        parts = [[whole[at : at + size] for whole in batch] for at in range(0, len(batch[0]), size)]
        return [(torch.tensor(len(part[0]) / len(batch[0])), part) for part in parts]

    def play(self, games: Sequence[Game]) -> list[tuple[str, dict[str, float]]]:
        texts = [said.text for said in self.tuned.greedy(games, self.max_length)]
        values = self.rewards.each(games, [[text] for text in texts])
        return [(text, {name: values[name][at, 0] for name in values}) for at, text in enumerate(texts)]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        self.log_samples(games, [text for text, _ in outcomes])
        means = {name: np.mean([paid[name] for _, paid in outcomes]) for name in self.rewards.named}
        stage = "test" if self.trainer.testing else "val"
        self.log_dict({f"{stage}_reward_{name}": float(mean) for name, mean in means.items()}, sync_dist=True)
        return float(self.rewards.total(means))

    @property
    def settings_key(self) -> str:
        return "tuning"

    @property
    def max_length(self) -> int:
        return self.hparams["max_length"] or self.data.dataset.decoder_defaults.get(
            "max_length", USUAL_LENGTH
        )

    def attach(self, data: Any) -> None:
        if data is self.data:
            return
        if not isinstance(data, RewardDataModule):
            raise UserError("RewardModule needs games. Give the Trainer RewardDataModule(lab.datamodule()).")
        speaker, speaker_data = self.tuned, data.speaker_data
        speaker.attach(speaker_data)
        torch.manual_seed(seed_of("weights", "distractors", self.hparams["seed"]))
        if self.hparams["sees_distractors"] and not speaker.see_distractors():
            log.info("%s cannot see the distractors, so it learns from the target alone.", speaker.name)
        self.rewards.prepare(data.games("train"))
        self._take_over()
        speaker._paid_by = self._paid_by  # it is changed in place, and may be saved by itself
        if "start" not in vars(self):
            shared = speaker_data, speaker.stored, speaker._backbone
            vars(self)["start"] = copy.deepcopy(speaker, {id(part): part for part in shared})
        self.start.requires_grad_(False).data = speaker_data
        data.adopt(
            vocabulary=self.vocabulary, backbone=self._backbone, needs_features=speaker_data.needs_features
        )
        self.data, most = data, data.runtime.batch_size
        self.passes = max(self.passes, -(-data.batch_size * self.hparams["samples"] // most) if most else 1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.data.prepare_features()
        games = [*self.data.games("train"), *self.data.games("val")]
        self.tuned.speaker().prepare_games(games)  # all at once, and not batch by batch

    def configure_callbacks(self) -> Callback:
        return CollapseWatch()

    def on_train_start(self) -> None:
        for module in (self.tuned, self.start):
            module.to(self.device)

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        if self.trainer.state.fn == "fit":
            self.tuned.follow_weights()

    on_validation_start = on_test_start = on_train_start

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["training"] |= {"rewards": list(self.rewards.named), "tuning": dict(self.hparams)}
        checkpoint["hyper_parameters"] = dict(self.tuned.hparams)  # so that the speaker's class opens it
        if "optimizer_states" in checkpoint:
            checkpoint["start"] = self.start.network.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if "start" in checkpoint:
            self.start.network.load_state_dict(checkpoint["start"])

    @classmethod
    def load_from_checkpoint(cls, *_: Any, **options: Any) -> NoReturn:
        raise UserError(
            "A tuned speaker opens with its own class, as in SpeakerModule.load_from_checkpoint. To resume "
            "its tuning, wrap that in a RewardModule, and give the file to Trainer.fit as ckpt_path."
        )

    def _as_in_this_step(self, speaker: SpeakingModule) -> AbstractContextManager[None]:
        """Texts are drawn and scored with the same features hidden, or the gradient would be biased."""
        return speaker.dropping_features(self.hparams["feature_dropout"], self._step_seed)

    def _take_over(self) -> None:
        """Take the speaker's network, and all that is known of how it came about."""
        speaker = self.tuned
        for name in TAKEN_FROM_SPEAKER:
            setattr(self, name, getattr(speaker, name))
        self._backbone = speaker.trained_backbone()
        self._images |= speaker._images
        self._paid_by |= speaker._paid_by | self.rewards.digests
