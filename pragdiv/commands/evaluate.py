"""evaluate.py: one decoder, or one file of predictions, on one split."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands import launch
from pragdiv.config import Config, refuse_unused


def main() -> None:
    launch("evaluate", evaluate)


def evaluate(composed: DictConfig) -> None:
    config, folder = Config.of(composed), Path(HydraConfig.get().runtime.output_dir)
    decoders = {} if config.predictions else {config.choices["decoder"]: config.written["decoder"]}
    refuse_unused(config.given, decoders, config.catalogue)

    from pragdiv.evaluation.cell import Evaluation
    from pragdiv.evaluation.pictures import describe_pictures
    from pragdiv.reporting.summary import print_cell
    from pragdiv.session import Session

    session = Session(config)
    if config.images is not None:
        describe_pictures(session, folder)
        return
    evaluation, tracker = Evaluation(session), session.tracker
    cell = evaluation.run(folder)
    print_cell(cell)
    tracker.log_cell(cell, group="evaluate")
    print(*filter(None, [tracker.closing_notice(), f"Results: {folder}"]), sep="\n")
