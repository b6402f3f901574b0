"""evaluate.py: one decoder, or one file of predictions, on one split."""

from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands.launch import launch
from pragdiv.commands.request import Request, refuse_unused
from pragdiv.errors import UserError

if TYPE_CHECKING:
    from pragdiv.commands.setup import Setup
    from pragdiv.evaluation.cell import Evaluation
    from pragdiv.storage.results import Cell

NEED_A_DATA_SET = ("dataset", "predictions", "split", "distractors", "limit", "listener", "metrics", "export")


def main() -> None:
    launch("evaluate", evaluate)


def evaluate(config: DictConfig) -> None:
    request, folder = Request.of(config), Path(HydraConfig.get().runtime.output_dir)
    decoders = {} if request["predictions"] else {request.choices["decoder"]: request.written["decoder"]}
    refuse_unused(request.given, decoders)

    from pragdiv.commands.resources import open_tracker
    from pragdiv.commands.setup import Setup
    from pragdiv.reporting.summary import print_cell

    if request["images"] is not None:
        return _describe_own_pictures(Setup(request), folder)
    evaluation, tracker = checked_evaluation(Setup(request)), open_tracker(request)
    cell = run_cell(request, evaluation, folder)
    print_cell(cell)
    tracker.log_cell(cell, group="evaluate")
    print(*filter(None, [tracker.closing_notice(), f"Results: {folder}"]), sep="\n")
    return None


def checked_evaluation(setup: "Setup") -> "Evaluation":
    from pragdiv.listeners.export import check_export

    evaluation = setup.evaluation()
    if setup.request["export"]:
        check_export(evaluation.games, setup.request.path("export"), setup.request["export_task"])
    return evaluation


def run_cell(request: Request, evaluation: "Evaluation", folder: Path) -> "Cell":
    from pragdiv.listeners.export import export_items

    cell = evaluation.run(folder)
    if request["export"] and not request["baseline"]:
        evaluation.data.fetch_images([referent for game in evaluation.games for referent in game.referents])
        texts = [prediction["text"] for prediction in cell.predictions]
        settings = {key: cell.metrics[key] for key in ("dataset", "split", "decoder", *cell.parameters)}
        shown = export_items(
            evaluation.games, texts, request.path("export"), request["seed"], request["export_task"], settings
        )
        print(f"Items for outside listeners: {shown}")
    return cell


def _describe_own_pictures(setup: "Setup", folder: Path) -> None:
    from pragdiv.evaluation.pictures import describe_pictures, picture_games
    from pragdiv.evaluation.sources import SpeakerSource
    from pragdiv.reporting.names import cell_label

    request = setup.request
    if unused := [key for key in NEED_A_DATA_SET if key in request.given]:
        raise UserError(
            f"images= needs no data set and scores nothing, so {unused[0]}= has no effect. Remove it."
        )
    games = picture_games(request["images"] if isinstance(request["images"], list) else [request["images"]])
    source, literal = setup.source(), setup.source(request.option("decoder", "beam") | {"plausibility": 0})
    if not (isinstance(source, SpeakerSource) and isinstance(literal, SpeakerSource)):
        raise UserError("Your own pictures have no human references. Choose another decoder, such as rsa.")
    label = cell_label(request.choices["decoder"], request.parameters())
    rows = describe_pictures(games, {"literal": literal, label: source}, folder)
    for position, game in enumerate(games):
        print(
            game.id,
            *(f"  {row.label + ':':<{len(label) + 8}} {row.texts[position]}" for row in rows),
            sep="\n",
        )
    if not source.decoder.uses_distractors or len(games) == 1:
        print("To tell pictures from each other, give two or more, and add decoder=rsa or decoder=es.")
    print(f"Trace: {folder / 'trace.html'}")
