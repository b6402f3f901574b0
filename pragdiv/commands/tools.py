"""The `pragdiv` command: everything that is not training, evaluating or sweeping."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from more_itertools import map_reduce

import pragdiv
from pragdiv.commands import reported
from pragdiv.commands.explore import add_explore
from pragdiv.commands.study import add_study
from pragdiv.errors import UserError, check_number
from pragdiv.storage.files import readable_size
from pragdiv.storage.pruning import cache_entries, prune
from pragdiv.storage.runs import announce


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if "keys" in options and not any(word.startswith("-") for word in rest):
        options.keys += rest  # keys may stand on both sides of an option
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

    cache = commands.add_parser("cache", help="show the cache's size, and delete what is no longer used")
    cache.add_argument("--prune", action="store_true", help="delete what is unused")
    cache.add_argument("--days", type=float, default=30, help="after which an entry is unused (default: 30)")
    cache.add_argument("--cache-root", type=Path, help="(default: $PRAGDIV_CACHE, or OUTPUT_ROOT/cache)")
    cache.add_argument("--output-root", type=Path, default="outputs")
    cache.set_defaults(run=_cache)

    report = commands.add_parser("report", help="build the report again, without decoding")
    report.add_argument(
        "keys", nargs="+", metavar="FOLDER", help="of sweeps or evaluations. against=NAME is --against NAME"
    )
    report.add_argument("--output", type=Path, help="needed for several folders; otherwise the folder itself")
    report.add_argument("--against", help="what the tests compare with: rsa, 'rsa alpha=5' or a listener")
    report.add_argument("--examples", help="the ids of the games for a paper's appendix, as in 3,7")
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
    from pragdiv.metrics.resources import obtain_resources

    for resource in obtain_resources():
        if resource.present:
            print(f"{resource.name}: {resource.detail}")


def _report(options: argparse.Namespace) -> None:
    from pragdiv.reporting.report import build_report

    folders, named = [], {key: getattr(options, key) for key in ("against", "examples", "output")}
    for word in options.keys:
        key, assigned, value = word.partition("=")
        if not assigned or Path(word).exists():
            folders.append(Path(word))
        elif key in named:
            named[key] = value
        else:
            raise UserError(f"{word} is no folder, and pragdiv report takes only {'=, '.join(named)}=.")
    if not folders:
        raise UserError("pragdiv report needs the folder of a sweep or of an evaluation. Give one.")
    if len(folders) > 1 and named["output"] is None:
        raise UserError("A report of several folders needs a place of its own. Add --output FOLDER.")
    ids = named["examples"] and [name.strip(" '\"") for name in named["examples"].strip("[]").split(",")]
    page = build_report(folders, Path(named["output"] or folders[0]), named["against"], ids)
    print(f"Report: {page.absolute()}")


def _dashboard(options: argparse.Namespace) -> None:
    from pragdiv.tracking.dashboard import save_dashboard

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
    from pragdiv.commands.status import print_status

    print_status(options)


def _cache(options: argparse.Namespace) -> None:
    root = options.cache_root or Path(os.environ.get("PRAGDIV_CACHE") or options.output_root / "cache")
    if not root.is_dir():
        raise UserError(f"There is no cache at {root}. Name it with --cache-root or --output-root.")
    check_number("--days", options.days, 0, 36_500)
    entries = list(cache_entries(root, options.days))
    print(f"Cache: {root.absolute()}\n{'kind':22} {'size':>10} {'unused':>10}")
    for kind, members in [*map_reduce(entries, lambda entry: entry.kind).items(), ("total", entries)]:
        size, unused = sum(e.size for e in members), sum(e.size for e in members if e.is_unused)
        print(f"{kind:22} {readable_size(size):>10} {readable_size(unused):>10}")
    if options.prune:
        prune(entries)
    print("The unused files are deleted." if options.prune else "Add --prune to delete what is unused.")
