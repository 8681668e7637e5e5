"""A W&B workspace for a set of runs."""

import re
from collections.abc import Iterator

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from pipelines.core import UserError
from pipelines.tracking.ranking import Summary


def build(runs: list[Summary], name: str, project: str, group: str | None) -> workspaces.Workspace:
    logged = dict.fromkeys(key for run in runs for line in run.run.history() for key in line)
    pictures = dict.fromkeys(picture for run in runs for picture in run.run.latest_pictures())

    def curves(section: str) -> list[panels.LinePlot]:
        metrics = [key for key in logged if key.startswith(f"{section}/")]
        return [panels.LinePlot(title=key, x="step", y=[key, *baseline(key)]) for key in metrics]

    def baseline(metric: str) -> list[str]:
        twin = metric.replace("val/", "baseline/")
        return [twin] if twin != metric and twin in logged else []

    sections = {
        "Sweep": _parallel_coordinates(runs),
        "Validation": curves("val"),
        "Pictures": [panels.MediaBrowser(media_keys=[f"pictures/{key}"]) for key in pictures],
        "Training": curves("train"),
        "Speed": curves("speed"),
    }
    shown = [workspaces.Section(name=k, panels=v, is_open=True) for k, v in sections.items() if v]
    filters = [workspaces.Metric("Group") == group] if group else []
    return workspaces.Workspace(
        entity="",
        project=project,
        name=re.sub(r"[^\w .,-]", " ", name),  # W&B takes any symbol for an emoji, and refuses it
        sections=shown,
        settings=workspaces.WorkspaceSettings(x_axis="step"),
        runset_settings=workspaces.RunsetSettings(filters=filters),
    )


def outline(view: workspaces.Workspace) -> Iterator[str]:
    return (f"{section.name}: {len(section.panels)} panel(s)" for section in view.sections)


def save(view: workspaces.Workspace, entity: str | None) -> str:
    """Returns its address."""
    try:
        view.entity = entity or wandb.Api().default_entity
        return str(view.save().url)
    except Exception as error:  # the client has no one type for these
        raise UserError(f"W&B did not save the workspace: {error}") from error


def _parallel_coordinates(runs: list[Summary]) -> list[panels.ParallelCoordinatesPlot]:
    groups = runs[0].run.record()["origin"]["choices"]
    swept = dict.fromkeys(key for run in runs for key in run.varied)
    # A config group is logged as its contents; its name is under `choices`.
    settings = [panels.Config(f"choices.{key}" if key in groups else key) for key in swept]
    plots = []
    for objective in dict.fromkeys(run.leaderboard.objective for run in runs if swept):
        axes = [*settings, panels.SummaryMetric(f"best/{objective}")]
        columns = [panels.ParallelCoordinatesPlotColumn(metric=axis) for axis in axes]
        plots.append(panels.ParallelCoordinatesPlot(title=objective, columns=columns))
    return plots
