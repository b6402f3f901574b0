"""How often each listener finds the target, and on people's texts how it compares with people."""

import logging
import math
from collections.abc import Sequence

from more_itertools import flatten, map_reduce

from pragdiv.listeners.base import Listener, TrialVerdict, Verdict
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.diversity import mean, percent
from pragdiv.progress import say_once
from pragdiv.stats.trials import item_trials, trial_accuracy
from pragdiv.text import words

log = logging.getLogger(__name__)

Verdicts = Sequence[Verdict | None]


class Informativity(Metric):
    needs_listener = True

    def score(self, submission: Submission) -> Scores:
        scores, several = Scores({"accuracy": None}), len(submission.verdicts) > 1
        for number, (name, verdicts) in enumerate(submission.verdicts.items()):
            suffixes = [""] * (number == 0) + [f"_{name}"] * several
            for suffix in suffixes:
                if any(isinstance(verdict, TrialVerdict) for verdict in verdicts):
                    _add_trials(scores, submission, verdicts, suffix)
                    continue
                scores.values[f"accuracy{suffix}"] = percent(each.correct for each in verdicts if each)
                if any(verdicts):
                    _add_items(scores, verdicts, suffix)
                    _add_people(scores, submission, verdicts, suffix)
                    _add_diagnostics(scores, submission, submission.listeners.get(name), suffix)
        return scores


def _add_items(scores: Scores, verdicts: Verdicts, suffix: str) -> None:
    for key in ("correct", "choice", "box"):
        scores.per_item[key + suffix] = [getattr(verdict, key, None) for verdict in verdicts]
    if any(verdict and verdict.log_probs for verdict in verdicts):
        column = [math.exp(each.log_probs[0]) if each and each.log_probs else None for each in verdicts]
        scores.per_item[f"p_target{suffix}"] = column
    scores.averages[f"accuracy{suffix}"] = f"correct{suffix}"
    scores.settings["accuracy_items"] = sum(map(bool, verdicts))


def _add_diagnostics(scores: Scores, submission: Submission, listener: Listener | None, suffix: str) -> None:
    columns = listener.diagnostics(submission.games, submission.texts) if listener else {}
    for key, column in columns.items():
        scores.values[key + suffix] = mean(value for value in column if value is not None)
        scores.per_item[key + suffix], scores.averages[key + suffix] = column, key + suffix
    if listener and (share := scores.values.get(f"nonsense{suffix}")):
        say_once(log, f"{share:.1f}% of the answers of {listener.name} name no option.", logging.WARNING)


def _add_trials(scores: Scores, submission: Submission, verdicts: Verdicts, suffix: str) -> None:
    """Add the accuracy of people's trials. It has no `correct` column, which would weigh items alike."""
    judged = zip(submission.games, submission.texts, verdicts, strict=True)
    heard = [(game, text, verdict) for game, text, verdict in judged if isinstance(verdict, TrialVerdict)]
    cluster = dict(zip((game.id for game in submission.games), submission.clusters, strict=False))
    by_item = (
        item_trials(game.id, game.target.image_id, verdict.trials, cluster.get(game.id))
        for game, _, verdict in heard
    )
    trials = list(flatten(by_item))
    accuracy, interval, _ = trial_accuracy(trials) if trials else (None, None, None)
    people = [who for _, _, verdict in heard for who, _ in verdict.trials if who]
    blank = sum(verdict.blank for _, _, verdict in heard)
    unanswered = sum(not verdict.trials for _, text, verdict in heard if words(text))
    simulated = heard[0][2].simulated
    scores.values[f"accuracy{suffix}"] = accuracy
    scores.per_item[f"accuracy{suffix}_trials"] = [getattr(verdict, "trials", None) for verdict in verdicts]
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
    """Compare a listener with the people who heard the same texts, apart for its hits and its misses."""
    trials = [
        (game, verdict, [referent.id for referent in game.referents].index(trial.choice))
        for game, heard, verdict in zip(submission.games, submission.people_trials, verdicts, strict=True)
        if verdict
        for trial in heard
        if any(
            referent.id == trial.choice for referent in game.referents
        )  # one without a picture is left out
    ]
    if not trials:
        return
    if not any(game.place for game in submission.games):  # the metric of dialogues gives these itself
        right = map_reduce(trials, lambda trial: trial[0].id, lambda trial: trial[2] == 0, percent)
        scores.per_item["people_accuracy"] = [right.get(game.id) for game in submission.games]
        scores.values["people_accuracy"] = percent(chosen == 0 for _, _, chosen in trials)
    by_verdict = map_reduce(trials, lambda trial: trial[1].correct, lambda trial: trial[2] == 0, percent)
    log_probs = [verdict.log_probs[chosen] for _, verdict, chosen in trials if verdict.log_probs]
    scores.settings["people_trials"] = len(trials)
    scores.values[f"people_if_right{suffix}"] = by_verdict.get(True)
    scores.values[f"people_if_wrong{suffix}"] = by_verdict.get(False)
    scores.values[f"choice_log_prob{suffix}"] = mean(log_probs)
    scores.values["chance_log_prob"] = mean(-math.log(len(game.referents)) for game, _, _ in trials)
