"""A saved W&B workspace for the runs that the tracker logs."""

from typing import Any

import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.tracking.wandb_run import wandb_logged_in

TRADE_OFFS = (("cider", "accuracy"), ("ttr1", "accuracy"), ("ttr2", "accuracy"), ("ttr2", "cider"))
BARS = ("accuracy", "cider", "ttr1", "ttr2", "types", "novel")
TRAINING = ("loss", "val_cider", "val_accuracy", "lr")


def build_dashboard(entity: str, project: str, name: str = "pragdiv") -> Any:
    """Return the workspace. Building it needs no network."""

    def coordinates(title: str, *settings: str) -> Any:
        scores = map(wr.SummaryMetric, ("cider", "ttr2", "accuracy"))
        columns = [wr.ParallelCoordinatesPlotColumn(metric=m) for m in (*map(wr.Config, settings), *scores)]
        return wr.ParallelCoordinatesPlot(title=title, columns=columns)

    title, summary = names.score_title, wr.SummaryMetric
    panels: dict[str, list[Any]] = {
        "Trade-offs": [
            wr.ScatterPlot(title=f"{title(y)} against {title(x)}", x=summary(x), y=summary(y))
            for x, y in TRADE_OFFS
        ],
        "Scores by decoder": [
            wr.BarPlot(title=title(score), metrics=[score], groupby=wr.Config("decoder")) for score in BARS
        ],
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
        "Training": [wr.LinePlot(title=key, x="step", y=[key]) for key in TRAINING],
    }
    return ws.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[ws.Section(name=heading, panels=panels[heading], is_open=True) for heading in panels],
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
