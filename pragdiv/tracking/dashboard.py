"""A saved W&B workspace for the runs that the tracker logs."""

from typing import Any

import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.tracking.wandb_run import wandb_logged_in

TRADE_OFFS = (("cider", "accuracy"), ("ttr1", "accuracy"), ("ttr2", "accuracy"), ("ttr2", "cider"))
BARS = ("accuracy", "cider", "ttr1", "ttr2", "types", "novel")
# The scatter plots and bar charts of the runs that have further scores. Their sections start closed.
FURTHER = {
    "Truth": (
        (("cider", "true_accuracy"), ("chair_s", "accuracy")),
        ("chair_s", "contradicted", "surprisal"),
    ),
    "Texts as referents": (
        (("sacrebleu", "slot_error"), ("sacrebleu", "accuracy")),
        ("sacrebleu", "slot_error"),
    ),
    "Dialogues": (
        (("length", "accuracy"), ("length", "accuracy_without_memory")),
        ("length", "accuracy_without_memory", "reused", "divergence", "shortening_after_hit"),
    ),
    "Several texts for an item": (
        (("self_bleu", "mean_cider"), ("div2", "accuracy")),
        ("self_bleu", "div1", "div2", "distinct_texts", "best_cider"),
    ),
    "Servers and chat listeners": ((), ("refused", "position_bias", "nonsense")),
}
TUNING = ("reward", "val_reward")
TRAINING = ("loss", "val_cider", "val_accuracy", "lr")


def build_dashboard(entity: str, project: str, name: str = "pragdiv") -> Any:
    """Return the workspace. Building it needs no network."""

    def coordinates(title: str, *settings: str) -> Any:
        scores = map(wr.SummaryMetric, ("cider", "ttr2", "accuracy"))
        columns = [wr.ParallelCoordinatesPlotColumn(metric=m) for m in (*map(wr.Config, settings), *scores)]
        return wr.ParallelCoordinatesPlot(title=title, columns=columns)

    panels: dict[str, list[Any]] = {
        "Trade-offs": [_scatter(*pair) for pair in TRADE_OFFS],
        "Scores by decoder": list(map(_bars, BARS)),
        "Settings": [
            coordinates("All decoders", "decoder", "distractors"),
            coordinates("ES", "lambda", "distractors"),
            coordinates("RSA", "alpha", "distractors"),
        ],
        "Tables and figures": [
            wr.WeavePanelSummaryTable(table_name="results"),
            wr.WeavePanelSummaryTable(table_name="samples"),
            wr.MediaBrowser(title="Figures", media_keys=["figures"]),
        ],
        "Training": list(map(_curve, TRAINING)),
    }
    closed = {
        heading: [*(_scatter(*pair) for pair in pairs), *map(_bars, scores)]
        for heading, (pairs, scores) in FURTHER.items()
    }
    closed["Dialogues"].append(_bars("accuracy", by="history"))
    closed["Tuning on rewards"] = [
        *map(_curve, TUNING),
        *(_bars(s, by="tuned_on") for s in ("accuracy", "cider")),
    ]
    return ws.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[
            ws.Section(name=heading, panels=shown, is_open=heading in panels)
            for heading, shown in (panels | closed).items()
        ],
        settings=ws.WorkspaceSettings(max_runs=100),
        runset_settings=ws.RunsetSettings(groupby=[ws.Config("decoder")]),
    )


def save_dashboard(entity: str, project: str) -> str:
    """Save the workspace to W&B and return its address."""
    if not wandb_logged_in():
        raise UserError("Saving a dashboard needs a W&B login. Run `wandb login` first.")
    workspace = build_dashboard(entity, project)
    try:
        return workspace.save().url
    except Exception as error:  # the client has no common base for the service's and the network's errors
        raise UserError(
            f"W&B did not save the dashboard to {entity}/{project} ({error}). "
            "Check the network and both names. The project exists once a run has been synced to it."
        ) from error


def _scatter(x: str, y: str) -> Any:
    title = f"{names.score_title(y)} against {names.score_title(x)}"
    return wr.ScatterPlot(title=title, x=wr.SummaryMetric(x), y=wr.SummaryMetric(y))


def _bars(score: str, by: str = "decoder") -> Any:
    return wr.BarPlot(title=f"{names.score_title(score)} by {by}", metrics=[score], groupby=wr.Config(by))


def _curve(key: str) -> Any:
    return wr.LinePlot(title=key, x="step", y=[key])
