"""A cell that a command runs: checked before any long work, and stored in a folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pragdiv.config.job import PICTURES
from pragdiv.data.corpus import fixed_subset
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import check_judges, run_cell
from pragdiv.evaluation.groups import groups
from pragdiv.evaluation.identity import Description, describe
from pragdiv.evaluation.pictures import gallery_item, literal_session, write_captions
from pragdiv.evaluation.requests import announce_requests
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import Generator, check_task, generate
from pragdiv.games import Game, Utterance
from pragdiv.listeners.export import check_export, export_items
from pragdiv.progress import collected_notices
from pragdiv.storage.cells import Cell, GalleryItem, Record
from pragdiv.storage.files import fingerprint
from pragdiv.storage.games import write_games
from pragdiv.storage.results import write_cell, write_predictions
from pragdiv.storage.team import TEAM

GALLERY_SIZE = 40


def plan_cell(session: Session) -> Description:
    """Check the settings, so that errors come before decoding, and return what the cell will be."""
    config = session.config
    if session.is_human and session.dataset == PICTURES:
        raise UserError("Your own pictures have no human references. Choose another decoder, such as rsa.")
    generator, games = Generator(session) if session.decodes else None, session.games
    groups(session, games)
    check_task({"speaker": generator and generator.speaker, "guide": session.guide}, games)
    check_judges(session, games)
    if config.export:
        check_export(games, config.path("export"), config.export_task)
    if not generator:  # reading a file takes little, and shows its mistakes
        generate(session, games)
    return describe(session, generator)


def record_cell(session: Session, folder: Path) -> Cell:
    """Run the session's cell on the games of its data set, and write its files."""
    with collected_notices() as warnings:
        if session.config.command == "evaluate":  # a sweep says it once, for all its cells
            announce_requests([session])
        (identity, record, parameters), games = plan_cell(session), session.games
        (folder / "metrics.json").unlink(missing_ok=True)

        def lines(utterances: Sequence[Utterance]) -> list[Record]:
            several = any(said.others for said in utterances)
            return [
                {"id": game.id, "text": said.text, "distractors": [other.id for other in game.distractors]}
                | ({"texts": list(said.texts)} if several else {})
                | {"truncated": said.truncated, "cell": record["cell"], "label": record["label"]}
                | ({} if said.refused is None else {"refused": said.refused})
                | _origin(said)
                for game, said in zip(games, utterances, strict=True)
            ]

        outcome = run_cell(session, games, keep_texts=lambda said: write_predictions(folder, lines(said)))
    scores, texts = outcome.scores, [utterance.text for utterance in outcome.utterances]
    if session.has_users_code:  # which may read anything, so only its results tell one run from another
        identity = replace(identity, outcome_sha256=fingerprint(texts, scores.values))
    record |= {"cell": identity.key} | outcome.flags
    record |= {key: name for key, name in (("by", session.by), ("cluster", session.cluster)) if name}
    if taken := record.keys() & scores.values.keys():
        raise UserError(f"A metric gives a score named {min(taken)}, which is a setting. Rename it.")
    cell = Cell(
        metrics=record | scores.settings | scores.values,
        parameters=parameters,
        scores=list(scores.values),
        predictions=lines(outcome.utterances),
        items=outcome.items,
        gallery=_gallery(session, outcome.games, outcome.utterances),
        config=_config(session),
        folder=folder,
        identity=identity,
        averages=scores.averages,
        warnings=warnings,
    )
    if session.decodes and session.dataset == PICTURES:
        literal = generate(literal_session(session), games)
        write_captions(folder, games, literal, outcome.utterances, session.listener)
    write_games(folder, cell, list(map(gallery_item, games)))
    write_cell(folder, cell)
    if session.config.export and not session.config.baseline and TEAM.leads:
        _export(session, cell)
    return cell


def _origin(utterance: Utterance) -> Record:
    """Return what lets a later evaluation of the file raise the same flags."""
    if (origin := utterance.origin) is None:
        return {}
    of_a_turn = {key: getattr(origin, key) for key in ("history", "history_sha256", "partner_choice")}
    return {
        "speaker_sha256": origin.speaker,
        "guides_sha256": list(origin.guides),
        "speaker_saw_item": origin.saw_item,
    } | (of_a_turn if origin.history else {})


def _gallery(session: Session, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[GalleryItem]:
    """Return the same games for every decoder, so that they can be compared."""
    positions = fixed_subset([game.id for game in games], GALLERY_SIZE)
    shown, said = [games[at] for at in positions], [utterances[at] for at in positions]
    items = [gallery_item(game) for game in shown]
    traces = Generator(session).trace(shown, said) if session.decodes else None
    for item, trace in zip(items, traces or (), strict=False):
        item["trace"] = trace
    return items


def _config(session: Session) -> Record:
    judge = next(iter(session.listeners or session.listener_nodes))
    config = session.config.resolved | {"dataset": session.data_node, "listener": session.judge_node(judge)}
    trained = session.run.get("config", {}) if session.decodes and not session.speaker_node else {}
    return config | (
        {"speaker_recipe": trained["models"].get(session.speaker.name)} if "models" in trained else {}
    )


def _export(session: Session, cell: Cell) -> None:
    config, texts = session.config, [prediction["text"] for prediction in cell.predictions]
    session.fetch_pictures(session.games)
    names = ("cell", "label", "dataset", "split", "decoder", *cell.parameters)
    about = {name: cell.metrics[name] for name in names}
    shown = export_items(session.games, texts, config.path("export"), config.seed, config.export_task, about)
    print(f"Items for outside listeners: {shown}")
