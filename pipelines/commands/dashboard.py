from pathlib import Path

from pipelines.config import saved
from pipelines.core.errors import UserError, missing_extra
from pipelines.tracking import Wandb
from pipelines.tracking.ranking import summaries
from pipelines.tracking.wandb_logger import is_logged_in


def dashboard(*, run: Path, entity: str | None = None, project: str | None = None) -> None:
    """Usage: pipelines dashboard run=RUN_OR_SWEEP_FOLDER [entity=NAME] [project=NAME]

    Saves a W&B workspace for these runs: curves, pictures, input wait, and parallel coordinates
    over what was swept. Needs the `dashboard` extra and `wandb login`. The entity and project
    default to the runs' own.
    """
    runs = summaries(run)
    node = saved.read_config(runs[0].run)["logger"] or {}
    logger = Wandb(project=node.get("project"), entity=node.get("entity"), group=node.get("group"))
    try:
        from pipelines.tracking import workspace
    except ImportError as error:
        raise UserError(missing_extra("A workspace", "dashboard")) from error
    group = logger.group or runs[0].run.record()["origin"]["sweep"]
    view = workspace.build(runs, run.absolute().name, project or logger.project_name, group)
    print(*workspace.outline(view), sep="\n")
    if not is_logged_in():
        raise UserError(
            "Saving this workspace needs W&B online: run `wandb login`, unset WANDB_MODE, and "
            "upload offline runs with `wandb sync`. `pipelines report` needs none of that."
        )
    print(workspace.save(view, entity or logger.entity))
