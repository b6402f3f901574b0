"""A sweep from its plan to its report. sweep.py and `Lab.sweep` differ only in how they launch the cells."""

import logging
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from omegaconf import DictConfig

from pragdiv.config.hydra_internals import Catalogue, explanation, key_of, quoted
from pragdiv.errors import UserError
from pragdiv.evaluation.grid import Grid, Overrides
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.planner import Job, Planner, Setting
from pragdiv.evaluation.recording import record_cell
from pragdiv.evaluation.session import Session
from pragdiv.reporting import names
from pragdiv.reporting.against import Against
from pragdiv.reporting.analysis import choice
from pragdiv.reporting.analysis.choice import VALIDATION, Rule
from pragdiv.reporting.results import Results
from pragdiv.reporting.summary import print_results, write_results
from pragdiv.reporting.tables.choice import choice_sentences
from pragdiv.runtime.slurm import is_requeue
from pragdiv.storage.results import is_finished, read_failure, read_plan, write_failure, write_plan
from pragdiv.storage.team import TEAM

log = logging.getLogger(__name__)

Launch = Callable[[list[Overrides]], None]  # runs `run_job` for each job's overrides


def run_sweep(arguments: Sequence[str], catalogue: Catalogue, memory: Memory) -> Results:
    """Run the sweep that sweep.py's `arguments` describe, in this process and without Hydra's main."""
    of_hydra = [argument for argument in arguments if key_of(argument).startswith("hydra")]
    grid = Grid([argument for argument in arguments if argument not in of_hydra], catalogue)

    def compose(overrides: Sequence[str]) -> DictConfig:
        return catalogue.compose("sweep", [*of_hydra, *overrides])

    folder = Path(grid.check(compose).hydra.sweep.dir).absolute()
    of_hydra.append(f"hydra.sweep.dir={quoted(folder)}")  # the default holds the time, which moves on
    planner = Planner(compose, grid, memory, local=True)
    failures: list[BaseException | None] = []

    def launch(jobs: list[Overrides]) -> None:
        for number, overrides in enumerate(jobs):
            composed = compose(overrides)
            sweep_folder = Path(composed.hydra.sweep.dir)
            cell_folder = sweep_folder / read_plan(sweep_folder)[number]["folder"]
            failures.append(run_job(planner.session(composed), cell_folder, sweep_folder, number))

    try:
        return conduct(planner, folder, launch)
    except UserError as error:  # a notebook shows the cause's traceback, and no log
        raise error from next(filter(None, failures), error.__cause__)


def conduct(planner: Planner, folder: Path, launch: Launch) -> Results:
    """Check every cell, choose among the settings if `choose=` asks for it, run the cells and report."""
    jobs = planner.jobs()
    rule = _rule(jobs)
    for stale in (choice.FILE, "sweep.json"):  # an earlier sweep's must not pass for this one's
        (folder / stale).unlink(missing_ok=True)
    if rule:
        settings = [job.setting for job in jobs if not job.plan["baseline"]]
        named = _named_in_advance(jobs)
        del jobs
        chosen = _choose(planner, settings, rule, folder, launch) | named
        if not chosen:
            raise UserError(
                f"No setting meets the rule: see {folder / VALIDATION / 'report.html'}. "
                "Sweep milder settings, or lower choose_within."
            )
        jobs = planner.jobs([setting for setting in settings if setting in chosen])
    return _run(jobs, folder, launch, planner.local)


def run_job(session: Session, folder: Path, sweep_folder: Path, number: int) -> BaseException | None:
    """Run one cell, under any launcher. A failure is recorded and returned, so that the others go on."""
    plan = read_plan(sweep_folder)
    place, group = f"[{number + 1}/{len(plan)}]", _group(sweep_folder)
    try:
        cell = record_cell(session, folder)
    except (Exception, SystemExit) as error:  # Hydra would let a SystemExit end the sweep with status 0
        if is_requeue(error):
            raise
        message = explanation(error) or traceback.format_exc().strip()
        log.error("%s failed: %s", place, message)
        write_failure(folder, message)
        if TEAM.leads:
            session.tracker.log_failure(plan[number]["settings"], message, group)
        return error
    if TEAM.leads:
        session.tracker.log_cell(cell, group)
    log.info("%s %s distractors=%s", place, cell.metrics["label"], cell.metrics["distractors"])
    return None


def _run(jobs: list[Job], folder: Path, launch: Launch, local: bool, is_trial: bool = False) -> Results:
    """Run the jobs and report them. It empties `jobs`, since their sessions hold every model."""
    tracker, overrides = jobs[0].session.tracker, [job.overrides for job in jobs]
    plan = [job.plan for job in jobs]
    jobs.clear()
    log.info("Sweeping %d cells, baselines included, into %s", len(plan), folder)
    for cell in plan:
        for name in ("metrics.json", "error.txt"):  # an earlier sweep's must not pass for this one's
            (folder / cell["folder"] / name).unlink(missing_ok=True)
        if not local:  # the key holds the device, which only the job knows
            del cell["settings"]["cell"]
    write_plan(folder, plan)
    try:
        launch(overrides)
    finally:
        write_results(folder)
    results = Results(folder)
    if TEAM.leads:
        print_results(folder)
        page = results.write()
        tracker.log_summary(folder, _group(folder))
        lines = [tracker.closing_notice(), f"Results: {folder / 'results.csv'}", f"Report: {page}"]
        lines = [f"The report that the choice rests on: {page}"] if is_trial else lines
        print(*filter(None, lines), sep="\n")
    if unfinished := [folder / cell["folder"] for cell in plan if not is_finished(folder / cell["folder"])]:
        failure = next(filter(None, map(read_failure, unfinished)), None)
        raise UserError(
            f"{len(unfinished)} of {len(plan)} cells did not finish. Run the sweep again to finish them."
            + (f" The first failure was: {failure.splitlines()[-1]}" if failure else "")
        )
    return results


def _rule(jobs: Sequence[Job]) -> Rule | None:
    """Return the rule of `choose=`, and refuse one that could not be followed honestly."""
    config = jobs[0].session.config
    if not config.choose:
        if unused := sorted(config.given & {"choose_within", "choose_on"}):
            raise UserError(f"{unused[0]} is part of a rule. Add a score, as in choose=true_accuracy.")
        return None
    rule = Rule.of(config.choose, config.choose_within, config.choose_on)
    for session in (job.session for job in jobs):
        if session.config.predictions:
            raise UserError("choose= decodes two splits, and predictions= is a file for one. Remove either.")
        names_of = session.data.corpus.split_names
        if shared := set(names_of(rule.split)) & set(names_of(session.split)):
            raise UserError(
                f"The split {min(shared)} would both choose the settings and judge them, which flatters "
                "them. Give split= and choose_on= different splits."
            )
    if rule.within and not any(job.description.record["decoder"] == "beam" for job in jobs):
        raise UserError(
            "choose_within= is a share of beam search's score, and this speaker cannot do beam search. "
            "Drop the bound with choose_within=0."
        )
    if not any(job.session.has_users_code for job in jobs) and not rule.score.startswith("accuracy_"):
        rule.refuse_unknown(list(names.SCORES))
    return rule


def _named_in_advance(jobs: Sequence[Job]) -> set[Setting]:
    """Return the settings that `against=` spells out. They are reported whether they are chosen or not."""
    against = Against(jobs[0].session.config.against or "")
    places = against.select([job.description.record for job in jobs])
    return {jobs[at].setting for at in places} if against.name and against.settings else set()


def _choose(
    planner: Planner, settings: Sequence[Setting], rule: Rule, folder: Path, launch: Launch
) -> set[Setting]:
    """Sweep the settings on the rule's split, record the choice, and return the settings that it keeps."""
    unset = ("examples=null", "export=null")  # they are about the split that is reported
    moved = (f"split={quoted(rule.split)}", f"hydra.sweep.dir={quoted(folder / VALIDATION)}", *unset)
    trials = {setting: setting.with_context(moved) for setting in settings}
    jobs = planner.jobs(list(dict.fromkeys(trials.values())))
    tried = {folder / VALIDATION / job.folder: job.setting for job in jobs}
    results = _run(jobs, folder / VALIDATION, launch, planner.local, is_trial=True)
    made, rows = choice.choose(results.sections, rule)
    made.write(folder)
    print("", *choice_sentences(made), "", sep="\n")
    cells = (cell for row in rows for result in row.results for cell in result.cells)
    kept = {tried[cell.folder] for cell in cells if cell.folder}
    return {setting for setting, trial in trials.items() if trial in kept}


def _group(folder: Path) -> str:
    """Return the name under which a tracker keeps a sweep's runs."""
    return f"{folder.parent.name} {VALIDATION}" if folder.name == VALIDATION else folder.name
