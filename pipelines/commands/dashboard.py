"""The `pipelines dashboard` command."""

from pathlib import Path

from pipelines.config import saved
from pipelines.core.errors import UserError, describe_missing_extra
from pipelines.tracking import Wandb
from pipelines.tracking.summaries import summarize_runs
from pipelines.tracking.wandb_logger import is_logged_in


def dashboard(*, run: Path, entity: str | None = None, project: str | None = None) -> None:
    """Usage: pipelines dashboard run=FOLDER [OPTIONS]

    Saves a Weights & Biases (W&B) workspace for a set of runs, and prints its URL. The workspace
    has the training curves, the pictures, the time spent waiting for data, and a parallel
    coordinates plot of the swept settings. Needs the `dashboard` extra and `wandb login`.

      run=FOLDER     a run's folder, or a folder of runs such as a sweep's; required
      entity=NAME    the W&B user or team; default: the runs' own, or else your default one
      project=NAME   the W&B project; default: the runs' own
    """
    runs = summarize_runs(run)
    first_run = runs[0].folder
    logger_config = saved.read_config(first_run)["logger"] or {}
    logger = Wandb(
        project=logger_config.get("project"),
        entity=logger_config.get("entity"),
        group=logger_config.get("group"),
    )
    try:
        from pipelines.tracking.workspace import build_workspace, describe_sections, save_workspace
    except ImportError as error:
        raise UserError(describe_missing_extra("A workspace", "dashboard")) from error

    group = logger.group or first_run.read_record()["origin"]["sweep"]
    workspace = build_workspace(runs, run.absolute().name, project or logger.project_name, group)
    print(*describe_sections(workspace), sep="\n")
    if not is_logged_in():
        raise UserError(
            "Saving this workspace needs W&B online: run `wandb login`, unset WANDB_MODE, and "
            "upload offline runs with `wandb sync`. `pipelines report` needs none of that."
        )
    print(save_workspace(workspace, entity or logger.entity))
