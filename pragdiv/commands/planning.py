"""A sweep's jobs, all checked before the first one starts."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from omegaconf import DictConfig, open_dict

from pragdiv.commands.evaluate import checked_evaluation
from pragdiv.commands.grid import BASELINES, Axes, Grid, Overrides, crossed, limited, parse_axes
from pragdiv.commands.launch import quoted
from pragdiv.commands.request import Request, key_of, own_keys, written_option
from pragdiv.commands.setup import Setup
from pragdiv.data.distractors import resolve_context
from pragdiv.errors import UserError
from pragdiv.progress import progress
from pragdiv.storage.results import PlannedCell

PAPER_GRIDS = {"captioning": "captioning", "reg": "reg"}


@dataclass
class Job:
    overrides: Overrides
    plan: PlannedCell


class Planner:
    def __init__(
        self, compose: Callable[[list[str]], DictConfig], arguments: Sequence[str], local: bool
    ) -> None:
        self.compose, self.grid, self.local = compose, Grid.of(arguments), local

    def jobs(self) -> list[Job]:
        """The cells, and after them the baselines that the report would otherwise lack."""
        cells: list[Overrides] = []
        baselines: list[Overrides] = []
        for context, decodings, can_decode in self._contexts():
            cells = limited([*cells, *(context + decoding for decoding in decodings)])
            plain = tuple(override for override in context if key_of(override) != "predictions")
            for name in BASELINES if can_decode else ("human",):
                if not any(f"decoder={name}" in decoding for decoding in decodings):
                    baselines += [plain + decoding for decoding in self.grid.baselines(name)]
        extra = [
            (*overrides, "baseline=true", f"hydra.sweep.subdir=baselines/{number}")
            for number, overrides in enumerate(dict.fromkeys(baselines))
        ]
        planned = progress("Checking cells", items=cells + extra, leave=False)
        jobs = [job for number, overrides in enumerate(planned) if (job := self._job(number, overrides))]
        if len({job.plan["folder"] for job in jobs}) < len(jobs):
            raise UserError(
                "hydra.sweep.subdir gives several cells one folder. Leave it out, to number them."
            )
        return jobs

    def _contexts(self) -> Iterator[tuple[Overrides, list[Overrides], bool]]:
        """Everything but the decoder, pinned to today's newest models, and what to decode there."""
        for context in crossed(self.grid.context):
            setup = self._setup(self.compose(list(context)))
            request = setup.request
            if request["predictions"] and not self.grid.decoders:
                self.grid.refuse_unused([])
                decodings: list[Overrides] = [()]
                common: Axes = {}
            else:
                lines, common = self._lines(setup)
                decodings = self.grid.decodings(lines)
            pinned = context + self._pins(setup)
            decodings = [decoding + self._guide_pin(setup, decoding) for decoding in decodings]
            for own in crossed(common | self._splits(setup)):
                kept = tuple(override for override in pinned if key_of(override) not in map(key_of, own))
                yield kept + own, decodings, bool(request["speaker"] or setup.checkpoint)

    def _lines(self, setup: Setup) -> tuple[list[str], Axes]:
        request = setup.request
        if self.grid.decoders and not request["grid"]:
            return [], {}
        grid = written_option("grids", request["grid"] or PAPER_GRIDS[setup.data.corpus.task])
        common = parse_axes(shlex.split(grid.get("common", "")))
        count, _ = resolve_context(setup.data.corpus, request["split"], None, request["distractor_source"])
        fixed = request.given | ({"distractors"} if count == "all" else set())
        return grid["cells"], {key: values for key, values in common.items() if key not in fixed}

    def _splits(self, setup: Setup) -> Axes:
        if not setup.request["separate_splits"]:
            return {}
        return {
            "split": [
                f"split={quoted(name)}" for name in setup.data.corpus.split_names(setup.request["split"])
            ]
        }

    def _pins(self, setup: Setup) -> Overrides:
        """A model that finishes training halfway through must not take over."""
        pins = {"listener_checkpoint": setup.trained_listener(setup.listener_node, "listener")}
        if not setup.request["speaker"]:
            pins["checkpoint"] = setup.checkpoint
        named = () if setup.request.choices.get("dataset") else (f"dataset={setup.dataset}",)
        return (
            *named,
            *(f"{key}={quoted(path)}" for key, path in pins.items() if path and not setup.request[key]),
        )

    def _guide_pin(self, setup: Setup, decoding: Overrides) -> Overrides:
        values = {key_of(override): override.partition("=")[2] for override in decoding}
        if "decoder" not in values or "guide_checkpoint" in values:
            return ()
        if "guide" not in own_keys(written_option("decoder", values["decoder"])):
            return ()
        node = setup.request.option("listener", values.get("guide", setup.request["guide"]))
        path = setup.trained_listener(node, "guide")
        return (f"guide_checkpoint={quoted(path)}",) if path else ()

    def _job(self, number: int, overrides: Overrides) -> Job | None:
        config = self.compose(list(overrides))
        with open_dict(config):
            config.hydra.job.num = config.hydra.job.id = number
        setup = self._setup(config)
        if (
            config.baseline
            and setup.request.choices["decoder"] == "human"
            and not all(g.references for g in setup.games)
        ):
            return None
        evaluation = checked_evaluation(setup)
        if not self.local:  # a cluster's nodes may have no network
            evaluation.fetch_images()
        settings = {
            key: evaluation.settings[key] for key in ("dataset", "split", "decoder", "distractors", "seed")
        }
        plan = PlannedCell(
            folder=str(config.hydra.sweep.subdir),
            settings=settings | evaluation.parameters,
            baseline=config.baseline,
        )
        return Job(overrides, plan)

    def _setup(self, config: DictConfig) -> Setup:
        # The machine that submits jobs need not have their GPU.
        return Setup(Request.of(config), device=None if self.local else "cpu")
