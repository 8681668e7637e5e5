"""The W&B workspace that `pipelines dashboard` builds for a set of runs."""

import re

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from pipelines.core import UserError
from pipelines.tracking.summaries import RunSummary


def build_workspace(
    runs: list[RunSummary], name: str, project: str, group: str | None
) -> workspaces.Workspace:
    """Return an unsaved workspace with a panel for each metric and picture that the runs logged.

    With a `group`, the workspace shows only the runs of that W&B group.
    """
    logged_metrics = dict.fromkeys(
        metric for run in runs for line in run.folder.read_history() for metric in line
    )
    picture_names = dict.fromkeys(
        picture_name for run in runs for picture_name in run.folder.find_latest_pictures()
    )

    def build_line_plots(prefix: str) -> list[panels.LinePlot]:
        """Return a plot of each metric with the prefix, together with its baseline if any."""
        plots = []
        for metric in logged_metrics:
            if metric.startswith(prefix):
                curves = [metric]
                baseline = metric.replace("val/", "baseline/")
                if baseline != metric and baseline in logged_metrics:
                    curves.append(baseline)
                plots.append(panels.LinePlot(title=metric, x="step", y=curves))
        return plots

    panels_by_section = {
        "Sweep": _build_parallel_coordinates(runs),
        "Validation": build_line_plots("val/"),
        "Pictures": [panels.MediaBrowser(media_keys=[f"pictures/{key}"]) for key in picture_names],
        "Training": build_line_plots("train/"),
        "Speed": build_line_plots("speed/"),
    }
    sections = [
        workspaces.Section(name=title, panels=section_panels, is_open=True)
        for title, section_panels in panels_by_section.items()
        if section_panels
    ]
    filters = [workspaces.Metric("Group") == group] if group else []
    return workspaces.Workspace(
        entity="",
        project=project,
        name=re.sub(r"[^\w .,-]", " ", name),  # W&B treats any symbol as an emoji, and rejects it.
        sections=sections,
        settings=workspaces.WorkspaceSettings(x_axis="step"),
        runset_settings=workspaces.RunsetSettings(filters=filters),
    )


def describe_sections(workspace: workspaces.Workspace) -> list[str]:
    """Return a line for each section of the workspace, with its number of panels."""
    return [f"{section.name}: {len(section.panels)} panel(s)" for section in workspace.sections]


def save_workspace(workspace: workspaces.Workspace, entity: str | None) -> str:
    """Save the workspace to W&B, under the entity or the user's default one. Return its URL."""
    try:
        workspace.entity = entity or wandb.Api().default_entity
        return str(workspace.save().url)
    except Exception as error:  # The client's errors have no common type.
        raise UserError(f"W&B did not save the workspace: {error}") from error


def _build_parallel_coordinates(runs: list[RunSummary]) -> list[panels.ParallelCoordinatesPlot]:
    """Return a plot of the swept settings against each objective, or none if nothing was swept."""
    config_groups = runs[0].folder.read_record()["origin"]["choices"]
    swept_keys = dict.fromkeys(key for run in runs for key in run.varied)
    if not swept_keys:
        return []

    # A config group is logged as its contents. Its name is under `choices`.
    setting_axes = [
        panels.Config(f"choices.{key}" if key in config_groups else key) for key in swept_keys
    ]
    plots = []
    for objective in dict.fromkeys(run.leaderboard.objective for run in runs):
        axes = [*setting_axes, panels.SummaryMetric(f"best/{objective}")]
        columns = [panels.ParallelCoordinatesPlotColumn(metric=axis) for axis in axes]
        plots.append(panels.ParallelCoordinatesPlot(title=objective, columns=columns))
    return plots
