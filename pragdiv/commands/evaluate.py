"""evaluate.py: one decoder, or one file of predictions, on one split."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands import launch
from pragdiv.config import Config, refuse_unused
from pragdiv.data.locations import names_files, picture_files
from pragdiv.storage.results import Cell


def main() -> None:
    launch("evaluate", evaluate)


def evaluate(composed: DictConfig) -> None:
    config, folder = Config.of(composed), Path(HydraConfig.get().runtime.output_dir)
    decoders = {} if config.predictions else {config.choices["decoder"]: config.written["decoder"]}
    refuse_unused(config.given, decoders, config.catalogue)
    listed = config.images is not None and names_files(config.images) and not config.distractor_source
    if config.images is not None and not listed:  # before the imports, which take a while
        print(f"Describing {len(picture_files(config.images)):,} pictures", flush=True)

    from pragdiv.evaluation.captions import CAPTIONS
    from pragdiv.evaluation.cell import Evaluation
    from pragdiv.evaluation.pictures import describe_pictures
    from pragdiv.reporting.summary import print_cell
    from pragdiv.session import Memory, Session

    session = Session(config, Memory(for_command=True))
    if listed:
        describe_pictures(session, folder)
        return
    evaluation, tracker = Evaluation(session), session.tracker
    cell = evaluation.run(folder)
    print_cell(cell)
    if session.by:
        _report_groups(cell, folder)
    if (folder / CAPTIONS).exists():
        print(f"Captions: {folder / CAPTIONS}")
    tracker.log_cell(cell, group="evaluate")
    print(*filter(None, [tracker.closing_notice(), f"Results: {folder}"]), sep="\n")


def _report_groups(cell: Cell, folder: Path) -> None:
    from pragdiv.reporting.groups import GROUPS, divisions
    from pragdiv.reporting.sections import build_sections
    from pragdiv.reporting.summary import print_groups, write_records

    if records := divisions(build_sections([cell])[0])[0].records():
        write_records(folder / GROUPS, records)
        print_groups(records)
