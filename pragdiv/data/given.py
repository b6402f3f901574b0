"""Games that a notebook has made itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.module import GameDataModule
from pragdiv.games import Game, Id, Referent, task_of
from pragdiv.storage.files import fingerprint

GAMES = "games"  # the name of this data set


class GivenGames(GameDataModule):
    """A data set that is only these games, so no training text, truth or group comes from another.

    Args:
        games: The games, which are its test split.
        other: The data set of the lab, which fetches those of the pictures that are its own.
        referents: The referents of `other`, by id.
        is_related: Whether the user chose `other` or its run for these games. It then lends its default
            listener, its decoder settings, and the values that the slots of a text can have.
    """

    def __init__(
        self, games: Sequence[Game], other: GameDataModule, referents: Mapping[Id, Referent], is_related: bool
    ) -> None:
        super().__init__(GAMES, other.cache)
        self.games, self.other, self.referents, self.is_related = games, other, referents, is_related
        if task_of(games) == "text":
            self.use_text_defaults()
        if any(game.dialogue is not None for game in games):
            self.use_dialogue_defaults()
        if is_related:
            self.decoder_defaults = {**self.decoder_defaults, **other.decoder_defaults}
            self.default_listener = other.default_listener or self.default_listener
        elif not self.default_listener:  # only pictures have a listener that needs no training
            self.default_listener = "siglip" if games[0].target.content.files else "l0"

    def read(self) -> Corpus:
        items = [
            Item(game.target, game.references, tuple(r.id for r in game.distractors), game.id)
            for game in self.games
        ]
        others = [referent for referent in self.referents.values() if self.is_related and referent.text]
        others += [referent for game in self.games for referent in game.distractors]
        shown = [repr(replace(game, history=())) for game in self.games]
        heard = [[(t.target.id, t.text, t.choice, t.partner) for t in game.history] for game in self.games]
        digest = fingerprint(shown, heard)
        return Corpus(task_of(self.games), {"test": items}, digest, {GAMES: others}, fixed_contexts=True)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if borrowed := [referent for referent in referents if self.referents.get(referent.id) == referent]:
            self.other.fetch_images(borrowed)
