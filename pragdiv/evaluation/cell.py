"""A cell is one decoder setting on one set of games. The commands, `Lab` and the explorer all run it here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pragdiv.config.building import users_classes
from pragdiv.errors import UserError, python_value
from pragdiv.evaluation.flags import flags
from pragdiv.evaluation.groups import groups
from pragdiv.evaluation.histories import as_played
from pragdiv.evaluation.outputs import notice_fewer
from pragdiv.evaluation.refusals import score_answered
from pragdiv.evaluation.remembering import memory_record
from pragdiv.evaluation.seeding import seeded
from pragdiv.evaluation.session import Session, took_part, writers_of
from pragdiv.evaluation.texts import Generator, check_task, generate, notice_truncated
from pragdiv.evaluation.training_text import training_text, vocabulary
from pragdiv.games import Game, Utterance
from pragdiv.metrics.base import Scores, Submission
from pragdiv.metrics.diversity import percent
from pragdiv.progress import collected_notices
from pragdiv.storage.cells import Record
from pragdiv.text import plain_text, words
from pragdiv.vision.images import naming_all_unreadable


@dataclass
class Outcome:
    games: Sequence[Game]  # with the histories that they were judged with
    utterances: Sequence[Utterance]
    scores: Scores
    items: list[Record]  # each game's id and scores
    flags: Record  # reasons to doubt the scores
    warnings: list[str]


def run_cell(
    session: Session,
    games: Sequence[Game],
    utterances: Sequence[Utterance] | None = None,
    keep_texts: Callable[[Sequence[Utterance]], object] = lambda utterances: None,
) -> Outcome:
    """Describe the games, which are in order of id, and score the texts.

    Given `utterances` are scored in place of the session's. `keep_texts` gets the texts before they are
    scored, so that a failing metric loses none.
    """
    session = session.for_texts(utterances) if utterances else session
    games = session.told(games, utterances or ())
    referents = (referent for game in games for referent in game.referents)
    with collected_notices() as warnings, naming_all_unreadable(referents):
        check_judges(session, games)
        utterances = utterances or generate(session, games)
        keep_texts(utterances)
        _refuse_self_judging(session, utterances)
        notice_truncated(utterances)
        notice_fewer(utterances, session.config)
        games = as_played(games, utterances, session.is_human)
        scores = score_answered(partial(score, session), games, utterances)
        _refuse_self_judging(session, utterances)  # a user's judge may have asked the guide
        items = item_records(session, games, utterances, scores)
        return Outcome(games, utterances, scores, items, flags(session, games, utterances), warnings)


def check_judges(session: Session, games: Sequence[Game]) -> None:
    """Refuse, before any decoding, a listener or a metric that could not score these games."""
    for listener in session.listeners.values():
        check_task({"listener": listener}, games)
        if listener:
            listener.check_games(games)
    for metric in session.metrics.values():
        metric.check()


def _refuse_self_judging(session: Session, utterances: Sequence[Utterance]) -> None:
    """The judge is chosen beforehand, but only running a user's code shows whom that asks."""
    judge = session.listener
    if judge and not session.config.self_judging and took_part(judge, writers_of(utterances)):
        raise UserError(
            f"The listener {judge.name} took part in writing the texts, as running your code has shown. "
            "Name another with listener=, or add self_judging=true for the inflated figure."
        )


def score(session: Session, games: Sequence[Game], utterances: Sequence[Utterance]) -> Scores:
    """Return the scores of all the session's metrics."""
    if session.needs_pixels:
        session.fetch_pictures(games)
    human, has_users_metric = session.is_human, bool(users_classes(session.metric_nodes))
    judges = session.judges(games)
    sets = [[text if human else plain_text(text) for text in utterance.texts] for utterance in utterances]
    submission = Submission(
        games,
        [texts[0] for texts in sets],
        session.guarded_cache if has_users_metric else session.cache,
        lambda: training_text(session, games, utterances),
        vocabulary(session, utterances),
        next(iter(judges.values()), None),
        human,
        judges,
        truth=session.truth if any(metric.needs_truth for metric in session.metrics.values()) else None,
        trials=session.data.corpus.trials if human and (session.listeners or games[0].place) else {},
        clusters=groups(session, games).get("cluster", ()),
        inputs=lambda: (referent.text for referent in session.data.corpus.referents().values()),
        partner_choices=[said.origin.partner_choice if said.origin else None for said in utterances],
        sets=sets if any(utterance.others for utterance in utterances) else (),
    )
    total = Scores({}, settings=memory_record(judges))
    if submission.sets:
        total.settings["texts_per_item"] = sum(map(len, sets)) / len(sets)
    for name, metric in session.metrics.items():
        with seeded(session.config.seed, name):
            scores = metric.score(submission)
        _check_scores(name, scores)
        columns = total.per_item.keys() | {"id", "image_id"}
        if taken := scores.values.keys() & total.values.keys() or scores.per_item.keys() & columns:
            raise UserError(f"Two metrics give a score named {min(taken)}. Rename one, or leave one out.")
        if short := [column for column, values in scores.per_item.items() if len(values) != len(games)]:
            raise UserError(f"The metric {name} must give one {short[0]} for each of the {len(games)} items.")
        total.values.update({key: _plain(value) for key, value in scores.values.items()})
        total.per_item.update({key: list(map(_plain, values)) for key, values in scores.per_item.items()})
        total.settings.update(scores.settings)
        total.averages.update(scores.averages)
    cut = [utterance.truncated for utterance in utterances]  # unknown for a file, people and some decoders
    if "truncated" not in total.values and None not in cut:
        total.values["truncated"], total.per_item["truncated"] = percent(map(bool, cut)), cut
    total.values.setdefault("truncated", None)
    return total


def _check_scores(name: str, scores: Any) -> None:
    if not isinstance(scores, Scores):
        raise UserError(
            f"The metric {name} returned {scores!r:.60}. It must return Scores({{name: number}})."
        )
    for key, value in scores.values.items():
        if not (
            (value := _plain(value)) is None or (isinstance(value, int | float) and math.isfinite(value))
        ):
            raise UserError(f"The metric {name} gave {key}={value!r:.60}. Give a finite number, or None.")


def item_records(
    session: Session, games: Sequence[Game], utterances: Sequence[Utterance], scores: Scores
) -> list[Record]:
    """Return each game's scores, and what else an analysis needs unless a metric has taken its name."""
    columns: dict[str, Sequence[Any]] = {
        "id": [game.id for game in games],
        "image_id": [game.target.image_id for game in games],
        **scores.per_item,
        **groups(session, games),
    }
    by_character = "segmentation" in scores.settings
    lengths = [None if said.refused else len(words(said.text, by_character)) for said in utterances]
    columns.setdefault("length", lengths)
    columns.setdefault("distractor_count", [len(game.distractors) for game in games])
    if session.wrote(utterances) and (log_probs := Generator(session).log_probabilities(games, utterances)):
        columns.setdefault("log_prob", [value if math.isfinite(value) else None for value in log_probs])
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    """A user's metric may give NumPy's numbers, and NaN for what is undefined."""
    value = python_value(value)
    return None if value != value else value
