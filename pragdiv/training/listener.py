"""What the listeners' LightningModules share: they are judged on people's validation texts."""

from collections.abc import Sequence
from typing import Any

from pragdiv.data.distractors import build_games
from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.storage.results import Record
from pragdiv.training.learner import Learner, Setting
from pragdiv.training.recipe import Recipe


class ListenerLearner(Learner):
    monitor = "val_accuracy"

    def __init__(self, setting: Setting, recipe: Recipe) -> None:
        super().__init__(setting, recipe)
        if recipe.finetune_after is not None:
            self.begin_tuning()
        games = build_games(setting.data.corpus, setting.runtime.cache, "val", limit=setting.limit)
        self.games = [game for game in games if game.references]
        if not self.games:
            raise UserError(f"model={self.name} needs validation items that have a distractor and a text.")

    @property
    def chance(self) -> float:
        """In percent, for picking one of the referents at random."""
        texts = sum(len(game.references) for game in self.games)
        return 100 * sum(len(game.references) / len(game.referents) for game in self.games) / texts

    def listener(self) -> Listener:
        raise NotImplementedError

    def validate_games(self, games: Sequence[Game]) -> list[list[bool]]:
        repeated = [game for game in games for _ in game.references]
        verdicts = iter(self.listener().judge(repeated, [text for game in games for text in game.references]))
        return [[next(verdicts).correct for _ in game.references] for game in games]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> tuple[float, list[Record]]:
        return 100 * sum(map(sum, outcomes)) / sum(map(len, outcomes)), []
