"""evaluate.py: one decoder, or one file of predictions, on one split."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands import checked_config, launch
from pragdiv.config.job import refuse_unused
from pragdiv.data.locations import names_files, picture_files
from pragdiv.evaluation.speaker_defaults import with_pictures_decoder
from pragdiv.storage.team import TEAM


def main() -> None:
    launch("evaluate", evaluate)


def evaluate(composed: DictConfig) -> None:
    folder = Path(HydraConfig.get().runtime.output_dir)
    config = with_pictures_decoder(checked_config(composed, folder))
    decoders = {} if config.predictions else {config.choices["decoder"]: config.written["decoder"]}
    refuse_unused(config.given, decoders)
    listed = config.images is not None and names_files(config.images) and not config.distractor_source
    if config.images is not None and not listed:
        print(f"Describing {len(picture_files(config.images)):,} pictures", flush=True)

    # These import PyTorch, which a mistyped key should not wait for.
    from pragdiv.evaluation.pictures import CAPTIONS, describe_pictures
    from pragdiv.evaluation.recording import record_cell
    from pragdiv.evaluation.session import Session
    from pragdiv.reporting.summary import print_cell
    from pragdiv.reporting.tables.groups import report_groups

    session = Session(config)
    if listed:
        describe_pictures(session, folder)
        return
    if not TEAM.leads:
        record_cell(session, folder)
        return
    tracker = session.tracker
    print_cell(cell := record_cell(session, folder))
    if session.by:
        report_groups(cell, folder)
    if (folder / CAPTIONS).exists():
        print(f"Captions: {folder / CAPTIONS}")
    tracker.log_cell(cell, group="evaluate")
    print(*filter(None, [tracker.closing_notice(), f"Results: {folder}"]), sep="\n")
