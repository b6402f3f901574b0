"""How a dialogue's texts change as a target recurs, and how much its listener owes to memory."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from more_itertools import map_reduce

from pragdiv.data.neighbours import STOP_WORDS
from pragdiv.games import UNKNOWN_PARTNER, Game, Turn
from pragdiv.listeners.base import TrialVerdict
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.diversity import mean, percent
from pragdiv.text import words

Words = Sequence[str]


class Dialogue(Metric):
    """Gives each item's scores, which `by=repetition` turns into curves. docs/dialogues.md defines them."""

    def score(self, submission: Submission) -> Scores:
        scores = Scores({}, settings=submission.segmentation)
        _add_conventions(scores, submission)
        _add_accuracy_without_memory(scores, submission)
        _add_choices(scores, submission)
        return scores


def reused(said: Words, earlier: Sequence[Words]) -> float | None:
    """Return the percentage of a text's words that occur in earlier texts, or None if there are none."""
    used = {word for text in earlier for word in text}
    return percent(word in used for word in said) if earlier else None


def divergences(texts: Sequence[Words], dialogues: Sequence[object]) -> list[float | None]:
    """Return 100 × (1 − the mean cosine) of each text's set of content words with other dialogues' sets."""
    names = [sorted(set(text) - STOP_WORDS or set(text)) for text in texts]
    # Sums of unit vectors give each mean without visiting every pair of texts.
    overall, within = Counter[str](), Counter[tuple[object, str]]()
    for name, dialogue in zip(names, dialogues, strict=True):
        overall.update(dict.fromkeys(name, 1 / math.sqrt(len(name) or 1)))
        within.update(dict.fromkeys(((dialogue, word) for word in name), 1 / math.sqrt(len(name) or 1)))
    sizes = Counter(dialogue for name, dialogue in zip(names, dialogues, strict=True) if name)

    def divergence(name: Words, dialogue: object) -> float | None:
        if not name or not (others := spoken - sizes[dialogue]):
            return None
        cosines = sum(overall[word] - within[dialogue, word] for word in name) / math.sqrt(len(name))
        return round(100 * (1 - cosines / others), 9) + 0.0

    spoken = sizes.total()
    return list(map(divergence, names, dialogues))


def shortening(lengths: Iterable[tuple[int, int]]) -> float | None:
    """Return by how many percent the texts are shorter than those before, given each (before, now)."""
    before, now = map(sum, zip((0, 0), *lengths, strict=True))
    return 100 * (1 - now / before) if before else None


def _add_conventions(scores: Scores, submission: Submission) -> None:
    counted = cache(lambda text: words(text, submission.by_character))
    games, said = submission.games, list(map(counted, submission.texts))
    mentions = _earlier_mentions(submission)
    columns = scores.per_item
    columns["reused"] = [
        reused(now, [counted(t.text) for t in turns]) for now, turns in zip(said, mentions, strict=True)
    ]
    diverging: dict[int, float | None] = {}
    for alike in map_reduce(range(len(games)), lambda at: _occasion(games[at])).values():
        found = divergences([said[at] for at in alike], [games[at].dialogue for at in alike])
        diverging.update(zip(alike, found, strict=True))
    columns["divergence"] = [diverging[at] for at in range(len(games))]
    for name in ("reused", "divergence"):
        scores.values[name] = mean(value for value in columns[name] if value is not None)
        scores.averages[name] = name

    before = [len(counted(turns[-1].text)) if turns else None for turns in mentions]
    missed = [t[-1].choice != t[-1].target.id if t and t[-1].choice is not None else None for t in mentions]
    partners = [game.place.partner if game.place else game.partner for game in games]
    is_new = [
        all(t.partner != who for t in turns) if turns and not str(who).startswith(UNKNOWN_PARTNER) else None
        for who, turns in zip(partners, mentions, strict=True)
    ]
    columns |= {"previous_length": before, "after_miss": missed, "new_partner": is_new}
    cases = ["new" if new else miss for new, miss in zip(is_new, missed, strict=True)]
    lengths = map_reduce(range(len(games)), cases.__getitem__, lambda at: (before[at] or 0, len(said[at])))
    for name, case in (("after_hit", False), ("after_miss", True), ("for_new_partner", "new")):
        scores.values[f"shortening_{name}"] = shortening(lengths.get(case, ()))


def _earlier_mentions(submission: Submission) -> list[list[Turn]]:
    """Return what was said of each target before: in the history or, if that is withheld, in the texts."""
    pairs = zip(submission.games, submission.texts, strict=True)
    written = {
        g.id: Turn(g.target, (), text, None, g.place.partner if g.place else None) for g, text in pairs
    }

    def past(game: Game) -> Sequence[Turn]:
        if (place := game.place) is None or place.history in ("given", "own"):
            return game.history
        return place.given if submission.human else [written[at] for at in place.earlier if at in written]

    return [[turn for turn in past(game) if turn.target.id == game.target.id] for game in submission.games]


def _occasion(game: Game) -> object:
    return game.target.id, game.place and game.place.repetition


def _add_accuracy_without_memory(scores: Scores, submission: Submission) -> None:
    scores.values["accuracy_without_memory"] = None
    verdicts = next(iter(submission.verdicts.values()))
    if not (submission.listener and any(verdicts)) or any(isinstance(v, TrialVerdict) for v in verdicts):
        return
    asked = [at for at, game in enumerate(submission.games) if verdicts[at] and game.history]
    games = [replace(submission.games[at].blind(), history=()) for at in asked]
    afresh = submission.listener.judge(games, [submission.texts[at] for at in asked]) if asked else []
    judged = dict(enumerate(verdicts)) | dict(zip(asked, afresh, strict=True))
    correct = [verdict.correct if verdict else None for verdict in judged.values()]
    scores.per_item["correct_without_memory"] = correct
    scores.values["accuracy_without_memory"] = percent(each for each in correct if each is not None)
    scores.averages["accuracy_without_memory"] = "correct_without_memory"


def _add_choices(scores: Scores, submission: Submission) -> None:
    """Add how often those who heard the texts were right: a self-play partner, or each matcher."""
    games, columns = submission.games, scores.per_item
    if any(choice is not None for choice in submission.partner_choices):
        pairs = zip(games, submission.partner_choices, strict=True)
        columns["partner_choice"] = submission.partner_choices
        columns["partner_correct"] = [
            None if choice is None else choice == g.target.id for g, choice in pairs
        ]
        scores.values["partner_accuracy"] = percent(c for c in columns["partner_correct"] if c is not None)
        scores.averages["partner_accuracy"] = "partner_correct"
    heard = [
        [(trial.participant or str(game.dialogue), trial.choice == game.target.id) for trial in trials]
        for game, trials in zip(games, submission.people_trials, strict=True)
    ]
    if any(heard) and any(game.place for game in games):
        columns["people_accuracy"] = [percent(right for _, right in trials) for trials in heard]
        columns["people_accuracy_trials"] = heard
        scores.values["people_accuracy"] = percent(right for trials in heard for _, right in trials)
        scores.settings["people_trials"] = sum(map(len, heard))
