"""From a grid to a sweep's jobs and baselines, all checked before the first one starts."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from more_itertools import always_iterable
from omegaconf import DictConfig, open_dict

from pragdiv.config.hydra_internals import key_of, quoted, written
from pragdiv.config.job import SERVER, Config, decoder_keys
from pragdiv.data.distractors import resolve_context
from pragdiv.errors import UserError
from pragdiv.evaluation.grid import Axes, Grid, Overrides, axes_of, crossed, limited, value_of
from pragdiv.evaluation.identity import Description
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.recording import plan_cell
from pragdiv.evaluation.requests import announce_requests
from pragdiv.evaluation.session import Session
from pragdiv.progress import progress
from pragdiv.reporting.against import Against
from pragdiv.reporting.tables.examples import check_examples
from pragdiv.storage.cells import PlannedCell

OF_A_FILE = ("predictions", "columns")  # keys that a baseline does without
PLANNED = ("cell", "label", "dataset", "split", "decoder", "distractors", "seed")


class Setting(NamedTuple):
    """A cell's overrides: those that it shares with the other decoders, and those of its decoder."""

    context: Overrides
    decoding: Overrides

    def with_context(self, overrides: Overrides) -> "Setting":
        kept = [override for override in self.context if key_of(override) not in map(key_of, overrides)]
        return Setting((*kept, *overrides), self.decoding)


@dataclass
class Job:
    setting: Setting
    folder: str
    session: Session
    description: Description

    @property
    def overrides(self) -> Overrides:
        return self.setting.context + self.setting.decoding

    @property
    def plan(self) -> PlannedCell:
        _, record, parameters = self.description
        settings = {key: record[key] for key in (*PLANNED, *parameters)}
        return PlannedCell(folder=self.folder, settings=settings, baseline=self.session.config.baseline)


class Planner:
    """Turns a grid into jobs. `local` says whether they will run in this process."""

    def __init__(
        self, compose: Callable[[list[str]], DictConfig], grid: Grid, memory: Memory, local: bool
    ) -> None:
        self.compose, self.grid, self.memory, self.local = compose, grid, memory, local

    def jobs(self, settings: Sequence[Setting] | None = None) -> list[Job]:
        """Return the jobs of the whole grid, or of `settings` that it gave before, and then the baselines."""
        if settings is not None:
            return self._with_baselines(self._checked(settings))
        jobs = self._checked(limited(self._settings()))
        if pin := _judge_pin(jobs):
            jobs = [self._job(number, job.setting.with_context(pin)) for number, job in enumerate(jobs)]
        jobs, config = self._with_baselines(jobs), jobs[0].session.config
        Against(config.against or "").check([job.description.record for job in jobs])
        ids = (game.id for job in jobs for game in job.session.games)
        check_examples(list(always_iterable(config.examples)), ids)
        return jobs

    def session(self, composed: DictConfig) -> Session:
        # The machine that submits jobs need not have their GPU.
        device = None if self.local else "cpu"
        return Session(Config.of(composed, self.grid.catalogue), self.memory, device)

    def _checked(self, settings: Sequence[Setting]) -> list[Job]:
        checked = progress("Checking cells", items=settings, leave=False)
        return [self._job(number, setting) for number, setting in enumerate(checked)]

    def _with_baselines(self, cells: Sequence[Job]) -> list[Job]:
        """Return the cells, and after them the baselines that the report would otherwise lack."""
        jobs = list(cells)
        by_context: dict[Overrides, list[Job]] = {}
        for job in cells:
            plain = (each for each in job.setting.context if key_of(each).partition(".")[0] not in OF_A_FILE)
            by_context.setdefault(tuple(plain), []).append(job)
        for context, members in by_context.items():
            present = [job.description.identity.decoder for job in members]
            for decoding in _baselines(members):
                place = f"hydra.sweep.subdir=baselines/{len(jobs) - len(cells)}"
                job = self._job(len(jobs), Setting(context, (*decoding, "baseline=true", place)))
                jobs += [job] * (job.description.identity.decoder not in present)
        if len({job.folder for job in jobs}) < len(jobs):
            raise UserError(
                "hydra.sweep.subdir gives several cells one folder. Leave it out, to number them."
            )
        announce_requests([job.session for job in jobs])
        return jobs

    def _settings(self) -> Iterator[Setting]:
        """Yield each decoding in each combination of the keys that are not the decoder's."""
        for context in crossed(self.grid.context):
            session = self.session(self.compose(list(context)))
            config = session.config
            if config.predictions and not self.grid.decoders:
                self.grid.refuse_unused([])
                decodings: list[Overrides] = [()]
                common: Axes = {}
            else:
                lines, common = self._lines(session)
                decodings = [each + self._guide_pin(session, each) for each in self.grid.decodings(lines)]
            if config.separate_splits:
                names = session.data.corpus.split_names(session.split)
                common |= {"split": [f"split={quoted(name)}" for name in names]}
            pinned = context + self._pins(session)
            partner = self._partner_pin(session, context, decodings)
            for extra in crossed(common):
                yield from (Setting(pinned, each).with_context(partner + extra) for each in decodings)

    def _lines(self, session: Session) -> tuple[list[str], Axes]:
        config = session.config
        if self.grid.decoders and not config.grid:
            return [], {}
        of_data = session.data.default_grid or session.data.corpus.task
        usual = "pretrained" if session.is_pretrained else SERVER if config.speaker == SERVER else of_data
        grid = self.grid.catalogue.option("grids", config.grid or usual)
        count, _ = resolve_context(session.data.corpus, session.split, None, config.distractor_source)
        fixed = config.given | ({"distractors"} if count == "all" else set())
        common = axes_of(shlex.split(grid.get("common", "")))
        described = any(item.references for item in session.data.corpus.items(session.split))
        lines = [line for line in grid["cells"] if described or line != "decoder=human"]
        if usual == SERVER and not config.grid and not _has_guide(session):
            lines = [line for line in lines if "decoder=rerank" not in line]
        return lines, {key: values for key, values in common.items() if key not in fixed}

    def _pins(self, session: Session) -> Overrides:
        """Name today's newest models, so that one that finishes training meanwhile does not take over."""
        config = session.config
        trained = [node for node in session.listener_nodes.values() if node.get("trained")]
        pins = {"listener_checkpoint": session.trained_listener(trained[0], "listener") if trained else None}
        pins["checkpoint"] = None if config.speaker else session.checkpoint
        named = [] if config.choices.get("dataset") else [f"dataset={session.dataset}"]
        # What follows from the predictions must hold for their baselines too.
        named += [f"split={session.split}"] if session.split != config.split else []
        named += [f"history={session.history}"] if session.history not in (config.history, "given") else []
        named += ["distractors=0"] if session.distractors != config.distractors else []
        if config.predictions or session.columns.get("dataset"):
            data = session.data_pins.items()
            named += [f"{key}={written(value)}" for key, value in data if key not in config.given]
        return *named, *(f"{k}={quoted(path)}" for k, path in pins.items() if path and not getattr(config, k))

    def _guide_pin(self, session: Session, decoding: Overrides) -> Overrides:
        values = {key_of(override): value_of(override) for override in decoding}
        if not self._is_guided(decoding) or "guide_checkpoint" in values:
            return ()
        config, preset = session.config, self.grid.catalogue.file("decoder", values["decoder"])
        node = config.option("listener", values.get("guide") or preset.get("guide") or config.guide)
        path = session.trained_listener(node, "guide")
        return (f"guide_checkpoint={quoted(path)}",) if path else ()

    def _partner_pin(self, session: Session, context: Overrides, decodings: Sequence[Overrides]) -> Overrides:
        """Give all decoders one partner in self-play. If some have a guide, the rest play with it too."""
        if session.history != "own" or not (session.config.speaker or session.checkpoint):
            return ()
        guided = [
            self.session(self.compose([*context, *each])) for each in filter(self._is_guided, decodings)
        ]
        (name, path), *others = dict.fromkeys(each.find_partner() for each in guided or [session])
        if others:
            raise UserError(
                "These decoders have different guides, so each would play with another partner. "
                f"Give them one, as with partner={name}."
            )
        return f"partner={quoted(name)}", *([f"partner_checkpoint={quoted(path)}"] if path else [])

    def _is_guided(self, decoding: Overrides) -> bool:
        names = (value_of(override) for override in decoding if key_of(override) == "decoder")
        return any("guide" in decoder_keys(self.grid.catalogue.option("decoder", name)) for name in names)

    def _job(self, number: int, setting: Setting) -> Job:
        composed = self.compose([*setting.context, *setting.decoding])
        with open_dict(composed):
            composed.hydra.job.num = composed.hydra.job.id = number
        session = self.session(composed)
        return Job(setting, str(composed.hydra.sweep.subdir), session, plan_cell(session))


def _has_guide(session: Session) -> bool:
    node = session.config.option("listener", session.config.guide)
    return not node.get("trained") or session.trained_listener(node, "guide") is not None


def _judge_pin(jobs: Sequence[Job]) -> Overrides:
    """If a listener takes part in writing some cells' texts, have all pass it over, to share one judge."""
    sessions = [job.session for job in jobs if job.session.listeners]
    passed_over = [s for s in sessions if next(iter(s.listeners)) != next(iter(s.listener_nodes))]
    writers = sorted({digest for session in passed_over for digest in session.writers})
    return (f"writers=[{','.join(map(quoted, writers))}]",) if writers else ()


def _baselines(jobs: Sequence[Job]) -> list[Overrides]:
    """Return the baselines' overrides: greedy and beam search for each length and width, and people."""
    session, widths = jobs[0].session, dict[Overrides, list[Overrides]]()
    can_search = (session.config.speaker or session.checkpoint) and session.speaker.scores_tokens
    for job in jobs if can_search or session.config.speaker == SERVER else ():
        search = {key: f"{key}={json.dumps(value)}" for key, value in job.description.identity.search.items()}
        width = search.pop("beam_width", None)
        search.pop("partner_sha256", None)  # the context names it
        if job.session.decodes or not any(other.session.decodes for other in jobs):
            alike = widths.setdefault(tuple(search.values()), [])
            alike += [(width,)] if width and job.description.record["decoder"] != "greedy" else []
    greedy = [("decoder=greedy", *shared) for shared in widths]
    outputs = session.config.outputs or 1
    usual = (f"beam_width={outputs}",) if outputs > session.config.beam_width else ()
    beams = [("decoder=beam", *shared, *width) for shared in widths for width in widths[shared] or [usual]]
    human = [("decoder=human",)] if all(game.references for game in session.games) else []
    return list(dict.fromkeys([*greedy, *beams * bool(can_search), *human]))
