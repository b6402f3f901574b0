"""The `pragdiv` command: everything that is not training, evaluating or sweeping."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import pragdiv
from pragdiv.commands.failures import reported
from pragdiv.errors import UserError


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    logging.getLogger("pragdiv").setLevel(logging.INFO)
    with reported():
        options.run(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pragdiv", description=pragdiv.__doc__)
    parser.add_argument("--version", action="version", version=pragdiv.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    commands.add_parser("setup", help="get the tagger and WordNet").set_defaults(run=_set_up)

    status = commands.add_parser("status", help="say what is present and what is missing")
    status.add_argument("--data-root", type=Path, default=os.environ.get("PRAGDIV_DATA", "data"))
    status.add_argument("--output-root", type=Path, default="outputs")
    status.set_defaults(run=_status)

    report = commands.add_parser("report", help="build the report again, without decoding")
    report.add_argument("folders", type=Path, nargs="+", help="of sweeps or evaluations, finished or not")
    report.add_argument("--output", type=Path, help="needed for several folders; otherwise the folder itself")
    report.set_defaults(run=_report)

    dashboard = commands.add_parser("dashboard", help="save a W&B dashboard")
    dashboard.add_argument("entity", help="your W&B user or team")
    dashboard.add_argument("--project", default="pragdiv")
    dashboard.set_defaults(run=_dashboard)

    weights = commands.add_parser("import-weights", help="make a checkpoint of the papers' released weights")
    weights.add_argument("weights", type=Path, help="the state dict")
    weights.add_argument("vocabulary", type=Path, help="the pickled Vocabulary")
    weights.add_argument("--dataset", required=True, choices=("coco", "refcoco", "refcoco+", "refcocog"))
    weights.add_argument("--output-root", type=Path, default="outputs")
    weights.set_defaults(run=_import_weights)
    return parser


def _set_up(_: argparse.Namespace) -> None:
    from pragdiv.metrics.resources import obtain_resources

    for resource in obtain_resources():
        if resource.present:
            print(f"{resource.name}: {resource.detail}")


def _status(options: argparse.Namespace) -> None:
    from pragdiv.commands.status import print_status

    print_status(options.data_root, options.output_root)


def _report(options: argparse.Namespace) -> None:
    from pragdiv.reporting.report import build_report

    if len(options.folders) > 1 and options.output is None:
        raise UserError("A report of several folders needs a place of its own. Add --output FOLDER.")
    print(f"Report: {build_report(options.folders, options.output or options.folders[0]).absolute()}")


def _dashboard(options: argparse.Namespace) -> None:
    from pragdiv.reporting.dashboard import save_dashboard

    print(f"Dashboard: {save_dashboard(options.entity, options.project)}")


def _import_weights(options: argparse.Namespace) -> None:
    from pragdiv.speakers.released import import_released
    from pragdiv.storage.runs import announce

    checkpoint = import_released(options.weights, options.vocabulary, options.dataset)
    if (checkpoint.task == "captioning") != (options.dataset == "coco"):
        kind = "captions" if checkpoint.task == "captioning" else "referring expressions"
        raise UserError(
            f"{options.weights} is a speaker of {kind}, which {options.dataset} has not. Change --dataset."
        )
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_imported_{checkpoint.training['imported_sha256'][:8]}"
    path = options.output_root.absolute() / "train" / name / "adaptive.ckpt"
    checkpoint.save(path)
    announce(path, "adaptive", options.dataset, options.output_root)
    print(f"Saved {path}. To decode as the authors' code does, add as_authors=true.")
