"""The `pragdiv` command: everything that is not training, evaluating or sweeping."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pragdiv
from pragdiv.commands import collect_rarely, reported
from pragdiv.commands.explore import add_explore
from pragdiv.commands.study import add_study
from pragdiv.config import Config
from pragdiv.errors import UserError
from pragdiv.hydra_internals import Catalogue, quoted
from pragdiv.metrics.resources import ResourceStatus, obtain_resources, resource_status
from pragdiv.storage.runs import announce, newest_model

FETCHED = "fetched when first needed"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if "keys" in options and not any(own.startswith("-") for own in rest):  # keys on both sides of an option
        options.keys += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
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

    add_explore(commands.add_parser("explore", help="try decoders on a page, with your own pictures too"))
    add_study(commands.add_parser("study", help="run a listening study with people"))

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
    for resource in obtain_resources():
        if resource.present:
            print(f"{resource.name}: {resource.detail}")


def _report(options: argparse.Namespace) -> None:
    collect_rarely()
    from pragdiv.reporting.report import build_report

    if len(options.folders) > 1 and options.output is None:
        raise UserError("A report of several folders needs a place of its own. Add --output FOLDER.")
    page = build_report(options.folders, options.output or options.folders[0], forking=True)
    print(f"Report: {page.absolute()}")


def _dashboard(options: argparse.Namespace) -> None:
    from pragdiv.reporting.dashboard import save_dashboard

    print(f"Dashboard: {save_dashboard(options.entity, options.project)}")


def _import_weights(options: argparse.Namespace) -> None:
    from pragdiv.speakers.released import import_released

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


def _status(options: argparse.Namespace) -> None:
    """Nothing is downloaded and no service is asked."""
    roots = [f"data_root={quoted(options.data_root)}", f"output_root={quoted(options.output_root)}"]
    config = Config.of(Catalogue().compose("train", [*roots, "download=false", "count_restval=true"]))
    sections = {
        "Data": _data(config),
        "Pretrained weights": _weights(config.catalogue),
        "Trained models": _trained(config.catalogue, options.output_root),
        "Metrics": resource_status(),
        "Machine": _machine(),
    }
    for title, statuses in sections.items():
        print(title)
        for status in statuses:
            print(f"  {'present' if status.present else 'missing':8} {status.name:22} {status.detail}")


def _data(config: Config) -> Iterator[ResourceStatus]:
    from pragdiv.data.locations import data_files
    from pragdiv.session import build
    from pragdiv.storage.cache import Cache

    for name in config.catalogue.names("dataset"):
        if "root" in (node := config.option("dataset", name)):
            for file in data_files(build(node, cache=Cache(config.cache_root))):
                note = "" if file.present else f" ({FETCHED if file.url else 'put it there yourself'})"
                yield ResourceStatus(f"{name} {file.key}", file.present, f"{file.path}{note}")


def _weights(catalogue: Catalogue) -> Iterator[ResourceStatus]:
    from huggingface_hub import try_to_load_from_cache

    from pragdiv.vision.backbone_sources import ALIASES
    from pragdiv.vision.hub import is_cached

    for alias, name in ALIASES.items():
        present = isinstance(try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str)
        yield ResourceStatus(alias, present, f"timm/{name}" + ("" if present else f" ({FETCHED})"))
    for group in ("listener", "speakers"):
        for name in catalogue.names(group):
            if model := catalogue.option(group, name).get("model"):
                present = is_cached(model)
                yield ResourceStatus(name, present, model + ("" if present else f" ({FETCHED})"))


def _trained(catalogue: Catalogue, output_root: Path) -> Iterator[ResourceStatus]:
    for model in catalogue.names("models"):
        found = [*filter(None, (newest_model(output_root, model, own) for own in catalogue.names("dataset")))]
        yield from (ResourceStatus(f"{model} {newest.dataset}", True, str(newest.path)) for newest in found)
        if not found:
            yield ResourceStatus(model, False, f"Run `python train.py dataset=NAME model={model}`.")


def _machine() -> Iterator[ResourceStatus]:
    from pragdiv.reporting.wandb_run import wandb_logged_in
    from pragdiv.vision.devices import OLDER_CLUSTERS, accelerators, device_name, find_device

    found = accelerators()
    if None in found.values():
        yield ResourceStatus("GPU", True, device_name(find_device()))
    else:
        causes = "".join(f"{kind}: {cause}. " for kind, cause in found.items())
        yield ResourceStatus("GPU", False, f"{causes}Everything runs on the CPU. {OLDER_CLUSTERS}")
    logged_in = wandb_logged_in()
    yield ResourceStatus(
        "W&B login", logged_in, "Runs go online." if logged_in else "Runs stay offline until `wandb login`."
    )
