"""`pragdiv study`: build a listening study from a sweep, serve it, and analyse its answers."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragdiv.commands.explore import add_address, add_config_dir
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.errors import UserError, check_count, check_number

if TYPE_CHECKING:
    from pragdiv.web.study.answers import Answers, Participant
    from pragdiv.web.study.design import Design

IDS = "participant-ids.csv"


def add_study(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    def step(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        own = steps.add_parser(name, help=summary, description=summary)
        own.set_defaults(run=run)
        if name == "build":
            own.add_argument("sweep", type=Path, help="the folder of a finished sweep")
        own.add_argument("study", type=Path, help="the study's folder")
        return own

    build = step("build", _build, "make balanced lists, and say how many participants they need")
    build.add_argument("--cells", nargs="+", default=[], help="labels or keys, as in: beam 'es lambda=0.5'")
    build.add_argument("--distractors", type=int, help="which count, if the sweep has several")
    build.add_argument("--items", type=int, help="targets in the study (default: up to 240)")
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
    build.add_argument("--dry-run", action="store_true", help="print the plan, and build nothing")
    build.add_argument("--data-root", type=Path, help="if the data has moved since the sweep")
    add_config_dir(build)

    serve = step("serve", _serve, "show the study to participants")
    add_address(serve, port=8001)
    serve.add_argument("--completion-code", help="Prolific's. Every link must then carry an id")
    serve.add_argument("--proxy", metavar="ADDRESS", help="of the proxy whose X-Forwarded-For is believed")
    serve.add_argument(
        "--abandoned-after", type=float, default=30, metavar="MINUTES", help="of silence (default: 30)"
    )
    serve.add_argument("--preview", action="store_true", help="try it, and keep no answer")

    step("status", _status, f"count the participants, and list their ids in {IDS}")
    step("analyse", _analyse, "write the report and the tables of trials")
    simulate = step("simulate", _simulate, "try the analysis on simulated answers")
    simulate.add_argument("--participants", type=int, help="(default: four for each list)")
    simulate.add_argument("--seed", type=int, default=0)
    forget = step("forget", _forget, "delete the answers of someone who withdraws")
    forget.add_argument("id", help=f"as in {IDS}")


def _build(options: argparse.Namespace) -> None:
    check_number("--baseline", options.baseline, 0, 99)
    check_number("--difference", options.difference, 0, 100 - options.baseline, above=True)
    check_number("--item-sd", options.item_sd, 0, 100)

    from pragdiv.stats.power import Expectation, advice
    from pragdiv.web.study.building import Wishes, build_study, candidates, check_unused
    from pragdiv.web.study.cells import choose_cells, data_of, games_of
    from pragdiv.web.study.wording import CONSENT

    names = ("items", "trials", "practice", "catch", "catch_misses", "ask_truth", "seed")
    wishes = Wishes(**{name: getattr(options, name) for name in names})
    if not options.dry_run:
        check_unused(options.study)
    cells = choose_cells(options.sweep, options.cells, options.distractors)
    first = next(iter(cells.values()))
    data = data_of(first, Catalogue.with_folder(options.config_dir), options.data_root)
    games = games_of(first, data)
    items, trials = wishes.sizes(len(cells), len(candidates(games, wishes.seed)))
    print(f"Cells: {', '.join(cells)}")
    print(
        f"{items:,} items make {items // trials * len(cells):,} lists. Each has {trials} test trials, "
        f"{wishes.practice} for practice and {wishes.catch} catch trials."
    )
    print(
        advice(Expectation(options.difference, options.baseline, options.item_sd), len(cells), items, trials)
    )
    if not options.dry_run:
        build_study(options.study, cells, games, data, wishes)
        print(f"Edit {options.study / CONSENT}, and then run `pragdiv study serve` on the folder.")
        print(f"Study: {options.study.absolute()}")


def _serve(options: argparse.Namespace) -> None:
    from pragdiv.web.server import serve
    from pragdiv.web.study.answers import FILE, Answers
    from pragdiv.web.study.app import study_app
    from pragdiv.web.study.design import read_design

    check_number("--abandoned-after", options.abandoned_after, 0, 10**6, above=True)
    path = None if options.preview else options.study / FILE
    answers = Answers(path, read_design(options.study), options.abandoned_after)
    app = study_app(options.study, answers, options.completion_code)
    print(f"Answers: {path.absolute()}" if path else "This is a preview, and no answer is kept.")
    serve(app, "Study", options.host, options.port, options.proxy)


def _status(options: argparse.Namespace) -> None:
    from pragdiv.web.study.analysis import tally, write_ids

    answers = _answers(options.study)
    participants = answers.everyone()
    write_ids(options.study / IDS, answers.design, participants)
    print(tally(answers.design, participants))
    print(f"Ids, which are personal data: {options.study.absolute() / IDS}")


def _analyse(options: argparse.Namespace) -> None:
    answers = _answers(options.study)
    _report(options.study, answers.design, answers.everyone(), simulated=False)


def _simulate(options: argparse.Namespace) -> None:
    from pragdiv.stats.power import MOST_PARTICIPANTS
    from pragdiv.web.study.design import read_design
    from pragdiv.web.study.simulation import simulate

    design = read_design(options.study)
    count = min(4 * design.lists, MOST_PARTICIPANTS) if options.participants is None else options.participants
    check_count("--participants", count, 1, MOST_PARTICIPANTS)
    _report(options.study, design, simulate(design, count, options.seed), simulated=True)


def _forget(options: argparse.Namespace) -> None:
    if not _answers(options.study).forget(options.id):
        raise UserError(f"Nobody with the id {options.id} took part. `pragdiv study status` lists the ids.")
    (options.study / IDS).unlink(missing_ok=True)
    print(
        "The id and its answers are deleted. Run `pragdiv study analyse` again to take them out of results/."
    )


def _answers(folder: Path) -> "Answers":
    from pragdiv.web.study.answers import FILE, Answers
    from pragdiv.web.study.design import read_design

    design = read_design(folder)
    if not (folder / FILE).is_file():
        raise UserError(
            f"{folder} has no {FILE} yet. Run `pragdiv study serve`, or copy it from your server."
        )
    return Answers(folder / FILE, design)


def _report(folder: Path, design: "Design", participants: Sequence["Participant"], simulated: bool) -> None:
    from pragdiv.reporting.report import build_report
    from pragdiv.reporting.tables.people import print_people
    from pragdiv.web.study.analysis import write_results

    output = folder.absolute() / ("simulated" if simulated else "results")
    print_people(write_results(folder, design, participants, output, simulated))
    print(f"Trials: {output / 'trials.csv'}")
    print(f"Report: {build_report([output], output)}")
