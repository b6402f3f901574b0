import numpy as np

from pragdiv.games import Game, Referent
from pragdiv.listeners.backoff import Backoff
from pragdiv.storage.cache import Cache
from pragdiv.vision.images import image_identities
from tests.listeners.test_memory import Guessing


def test_the_pretrained_listener_takes_each_game_with_a_new_option_whichever_is_the_target(tmp_path):
    cache, (old, older, new) = (
        Cache(tmp_path),
        (Referent(word, text=word) for word in ("old", "older", "new")),
    )
    trained, pretrained = Guessing(), Guessing(shift=100)
    trained.digest, pretrained.digest = "trained", "pretrained"
    trained.training_images = frozenset().union(*image_identities([old, older], cache))
    games, texts = [Game(old, (new,)), Game(old, (older,)), Game(new, (old,))], [["a", "b"]] * 3
    listener = Backoff(trained, pretrained, cache)
    shifts = np.subtract(listener.logits(games, texts), trained.logits(games, texts))
    assert shifts.mean(axis=(1, 2)).round().tolist() == [100, 0, 100]
    assert listener.part_digests == ("trained", "pretrained")
