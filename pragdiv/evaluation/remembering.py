"""Giving a session's listeners their memory, fitted on dialogues other than those that are scored."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from more_itertools import map_reduce

from pragdiv.data.distractors import build_games
from pragdiv.evaluation.data_session import DataSession
from pragdiv.games import Game, seed_of
from pragdiv.listeners.base import Listener
from pragdiv.listeners.memory import MemorySettings, Remembering, is_costly
from pragdiv.listeners.memory_fit import fit_memory
from pragdiv.progress import say_once
from pragdiv.storage.cells import Record
from pragdiv.vision.images import UNKNOWN_TRAINING, game_keys

log = logging.getLogger(__name__)

# With fewer trials the defaults are the better guess, and more would only cost time.
FEWEST_TRIALS, ENOUGH_TRIALS = 200, 1500


def remembering(session: DataSession, listener: Listener, scored: Sequence[Game]) -> Remembering:
    """Return the listener with a memory whose settings owe nothing to the `scored` games."""
    weight = session.config.memory_weight
    settings = MemorySettings() if weight == 0 or is_costly(listener) else _fitted(session, listener, scored)
    if weight is not None:
        settings = replace(settings, weight=weight, source=f"memory_weight={weight}, and {settings.source}")
    say_once(log, f"Memory of {listener.name}: weight {settings.weight:g} ({settings.source})")
    return Remembering(listener, settings)


def memory_record(listeners: Mapping[str, Listener | None]) -> Record:
    """Return the settings of each memory, and where they came from. The plain keys are the first's."""
    record: Record = {}
    for number, (name, listener) in enumerate(listeners.items()):
        if isinstance(listener, Remembering):
            for suffix in [""] * (number == 0) + [f"_{name}"] * (len(listeners) > 1):
                for key in ("weight", "after_miss", "early", "correction", "source"):
                    record[f"memory_{key}{suffix}"] = getattr(listener.settings, key)
    return record


def _fitted(session: DataSession, listener: Listener, scored: Sequence[Game]) -> MemorySettings:
    # A listener is too good on the texts that it was trained on, and would seem to need no memory.
    for split in ("val", "train") if listener.training_images <= UNKNOWN_TRAINING else ("val",):
        if len(games := _unscored_games(session, split, scored)) >= FEWEST_TRIALS:
            break
    else:
        return MemorySettings()

    def fit() -> Record:
        if listener.needs_pixels:
            session.fetch_pictures(games)
        return asdict(fit_memory(listener, games, f"fitted on {len(games):,} trials of the {split} split"))

    cache = session.cache if getattr(listener, "is_vouched", True) else session.guarded_cache
    trials = [replace(game, history=()) for game in games]
    if listener.needs_pixels:
        session.fetch_pictures(trials)
    shown = game_keys(trials, cache) if listener.needs_pixels else [game.references for game in games]
    of_listener = [listener.digest, getattr(listener, "settings_key", None)]
    key = [of_listener, session.runtime.key, session.data.corpus.digest, split, shown]
    return MemorySettings(**cache.get("memory", key, fit))


def _unscored_games(session: DataSession, split: str, scored: Sequence[Game]) -> list[Game]:
    """Return enough whole dialogues of the split, or none if any of it is being scored."""
    corpus = session.data.corpus
    if not any(item.history for item in corpus.splits.get(split, ())):
        return []
    games = build_games(corpus, session.cache, split)
    ids, dialogues = {game.id for game in scored}, {game.dialogue for game in scored} - {None}
    if any(game.id in ids or game.dialogue in dialogues for game in games):
        return []
    usable = (game for game in games if game.references and game.distractors)
    by_dialogue, chosen = map_reduce(usable, lambda game: game.dialogue), list[Game]()
    for dialogue in sorted(by_dialogue, key=lambda dialogue: seed_of("memory", dialogue)):
        if len(chosen) < ENOUGH_TRIALS:
            chosen += by_dialogue[dialogue]
    return chosen
