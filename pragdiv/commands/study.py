"""`pragdiv study`: build a listening study from a sweep, serve it, and analyse its answers."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from pragdiv.commands.explore import add_address, add_config_dir
from pragdiv.errors import UserError
from pragdiv.web.study.answers import IDS, open_answers
from pragdiv.web.study.wording import CONSENT


def add_study(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    def step(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        command = steps.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        if name == "build":
            command.add_argument("sweep", type=Path, help="the folder of a finished sweep")
        command.add_argument("study", type=Path, help="the study's folder")
        return command

    build = step("build", _build, "make balanced lists, and say how many participants they need")
    build.add_argument("--cells", nargs="+", default=[], help="labels or keys, as in: beam 'es lambda=0.5'")
    build.add_argument("--distractors", type=int, help="which count, if the sweep has several")
    build.add_argument("--items", type=int, help="the most targets in the study (default: 240)")
    build.add_argument("--trials", type=int, help="test trials for each participant (default: up to 30)")
    for name, kind, default, meaning in (
        ("--practice", int, 2, "practice trials"),
        ("--catch", int, 4, "catch trials"),
        ("--catch-misses", int, 1, "whoever misses more catch trials is excluded"),
        ("--difference", float, 10, "the gain in accuracy to detect, in points"),
        ("--baseline", float, 70, "the accuracy that you expect of the baseline, in percent"),
        ("--item-sd", float, 30, "the gain's standard deviation between items, in points"),
        ("--seed", int, 0, "for the choice of items"),
    ):
        build.add_argument(name, type=kind, default=default, help=f"{meaning} (default: {default})")
    build.add_argument("--ask-truth", action="store_true", help="also ask whether each text is true")
    build.add_argument("--repeat-pictures", action="store_true", help="let a picture or card recur")
    build.add_argument("--dry-run", action="store_true", help="print the plan, and build nothing")
    build.add_argument("--data-root", type=Path, help="if the data has moved since the sweep")
    add_config_dir(build)

    serve = step("serve", _serve, "show the study to participants")
    add_address(serve, port=8001)
    serve.add_argument("--completion-code", help="Prolific's, kept for restarts. Links then need an id")
    serve.add_argument("--proxy", metavar="ADDRESS", help="of the proxy whose X-Forwarded-For is believed")
    serve.add_argument(
        "--abandoned-after", type=float, metavar="MINUTES", help="of silence (default: as before, or 30)"
    )
    serve.add_argument("--preview", action="store_true", help="try it, and keep no answer")

    step("status", _status, f"count the participants, and list their ids in {IDS}")
    step("analyse", _analyse, "write the report and the tables of trials")
    simulate = step("simulate", _simulate, "try the analysis on simulated answers")
    simulate.add_argument("--participants", type=int, help="(default: four for each list)")
    simulate.add_argument("--seed", type=int, default=0)
    forget = step("forget", _forget, "delete the answers of someone who withdraws")
    forget.add_argument("id", nargs=argparse.REMAINDER, help=f"as in {IDS}")  # it may start with a dash


def _build(options: argparse.Namespace) -> None:
    from pragdiv.web.study.building import build_study
    from pragdiv.web.study.cells import choose_cells, read_games
    from pragdiv.web.study.lists import Plan, Wishes

    wishes = Wishes(**{field.name: getattr(options, field.name) for field in fields(Wishes)})
    cells = choose_cells(options.sweep, options.cells, options.distractors)
    games, data = read_games(next(iter(cells.values())), options.config_dir, options.data_root)
    refused = {said["id"] for cell in cells.values() for said in cell.predictions if said.get("refused")}
    if not (answered := [game for game in games if game.id not in refused]):
        raise UserError("For every item, one of these cells has a refusal. Choose other cells.")
    plan = Plan(answered, len(cells), wishes)
    print(f"Cells: {', '.join(cells)}\n{plan}")
    if not options.dry_run:
        build_study(options.study, cells, plan, data)
        print(f"Edit {options.study / CONSENT}, and then run `pragdiv study serve` on the folder.")
        print(f"Study: {options.study.absolute()}")


def _serve(options: argparse.Namespace) -> None:
    from pragdiv.web.server import proxy_address, serve
    from pragdiv.web.study.app import study_app

    proxy = None if options.proxy is None else proxy_address(options.proxy, options.host)
    app = study_app(options.study, options.completion_code, options.abandoned_after, options.preview)
    if options.preview:
        print("This is a preview, and no answer is kept.")
    serve(app, "Study", options.host, options.port, proxy)


def _status(options: argparse.Namespace) -> None:
    from pragdiv.web.study.participants import status

    print(status(options.study))
    print(f"Ids, which are personal data: {options.study.absolute() / IDS}")


def _analyse(options: argparse.Namespace) -> None:
    from pragdiv.web.study.analysis import analyse

    analyse(options.study, open_answers(options.study))


def _simulate(options: argparse.Namespace) -> None:
    from pragdiv.web.study.analysis import analyse
    from pragdiv.web.study.simulation import simulate

    analyse(options.study, simulate(options.study, options.participants, options.seed))


def _forget(options: argparse.Namespace) -> None:
    from pragdiv.web.study.analysis import forget

    if len(options.id) != 1:
        raise UserError("Give one id after the study's folder, in quotes if it has a space.")
    forget(options.study, options.id[0])
    print("The id, its answers and the old results are deleted. `pragdiv study analyse` writes new results.")
