"""How often each listener finds the target, and on people's texts how it compares with people."""

import logging
import math
from collections.abc import Sequence

from more_itertools import map_reduce

from pragdiv.listeners.base import TrialVerdict, Verdict
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.diversity import mean, percent
from pragdiv.progress import say_once
from pragdiv.stats.trials import item_trials, trial_accuracy
from pragdiv.text import normalise, words

log = logging.getLogger(__name__)

Verdicts = Sequence[Verdict | None]


class Informativity(Metric):
    needs_listener = True

    def score(self, submission: Submission) -> Scores:
        scores, several = Scores({"accuracy": None}), len(submission.verdicts) > 1
        for number, (name, verdicts) in enumerate(submission.verdicts.items()):
            suffixes = [""] * (number == 0) + [f"_{name}"] * several
            for suffix in suffixes:
                if any(isinstance(own, TrialVerdict) for own in verdicts):
                    _add_trials(scores, submission, verdicts, suffix)
                    continue
                scores.values[f"accuracy{suffix}"] = percent(own.correct for own in verdicts if own)
                if any(verdicts):
                    _add_items(scores, verdicts, suffix)
                    _add_people(scores, submission, verdicts, suffix)
        return scores


def _add_items(scores: Scores, verdicts: Verdicts, suffix: str) -> None:
    for key in ("correct", "choice", "box"):
        scores.per_item[key + suffix] = [getattr(verdict, key, None) for verdict in verdicts]
    if any(verdict and verdict.log_probs for verdict in verdicts):
        firsts = [verdict.log_probs[0] if verdict and verdict.log_probs else None for verdict in verdicts]
        scores.per_item[f"p_target{suffix}"] = [None if own is None else math.exp(own) for own in firsts]
    scores.averages[f"accuracy{suffix}"] = f"correct{suffix}"
    scores.settings["accuracy_items"] = sum(map(bool, verdicts))


def _add_trials(scores: Scores, submission: Submission, verdicts: Verdicts, suffix: str) -> None:
    """There is no `correct` column, since its mean and its interval would be of items alone."""
    heard = [
        (game, text, own)
        for game, text, own in zip(submission.games, submission.texts, verdicts, strict=True)
        if isinstance(own, TrialVerdict)
    ]
    trials = [one for game, _, own in heard for one in item_trials(game.id, game.target.image_id, own.trials)]
    accuracy, interval, _ = trial_accuracy(trials) if trials else (None, None, None)
    people = [who for _, _, own in heard for who, _ in own.trials if who]
    blank = sum(own.blank for _, _, own in heard)
    unanswered = sum(not own.trials for _, text, own in heard if words(text))
    simulated = heard[0][2].simulated
    scores.values[f"accuracy{suffix}"] = accuracy
    scores.per_item[f"accuracy{suffix}_trials"] = [getattr(own, "trials", None) for own in verdicts]
    settings = dict(zip(("accuracy_low", "accuracy_high"), interval or (None, None), strict=True))
    settings |= {
        "accuracy_items": len(heard) - unanswered,
        "participants": len(set(people)),
        "trials": len(people),
    }
    settings |= {"blank_answers": blank, "unanswered_items": unanswered, "simulated_answers": simulated}
    scores.settings.update({key + suffix: value for key, value in settings.items()})
    ends = f" Its 95% interval is {interval[0]:.1f} to {interval[1]:.1f}." if interval else ""
    who = f"{len(set(people)):,} {'simulated ' * simulated}participants"
    say_once(log, f"Accuracy is the mean of {len(people):,} trials by {who}.{ends}")
    if blank or unanswered:
        missing = f"{blank:,} blank answers, and {unanswered:,} of {len(heard):,} items that have no answer"
        say_once(log, f"Accuracy leaves out {missing}.", logging.WARNING)


def _add_people(scores: Scores, submission: Submission, verdicts: Verdicts, suffix: str) -> None:
    """Mere agreement would mislead, since "always the target" agrees with people most."""
    trials = [
        (game, verdict, [referent.id for referent in game.referents].index(trial.choice))
        for game, text, verdict in zip(submission.games, submission.texts, verdicts, strict=True)
        for trial in (submission.trials.get(game.id, ()) if verdict else ())
        if normalise(trial.text) == normalise(text) and trial.referents == {r.id for r in game.referents}
    ]
    if not trials:
        return
    heard = [(verdict, chosen) for _, verdict, chosen in trials if verdict]
    right = map_reduce(trials, lambda trial: trial[0].id, lambda trial: trial[2] == 0, percent)
    scores.per_item["people_accuracy"] = [right.get(game.id) for game in submission.games]
    scores.settings["people_trials"] = len(trials)
    scores.values.update(
        {
            "people_accuracy": percent(chosen == 0 for _, chosen in heard),
            f"people_if_right{suffix}": percent(chosen == 0 for own, chosen in heard if own.correct),
            f"people_if_wrong{suffix}": percent(chosen == 0 for own, chosen in heard if not own.correct),
            f"choice_log_prob{suffix}": mean(own.log_probs[chosen] for own, chosen in heard if own.log_probs),
            "chance_log_prob": mean(-math.log(len(game.referents)) for game, _, _ in trials),
        }
    )
