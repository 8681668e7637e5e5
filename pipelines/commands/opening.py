"""Opening what run= names: a run, several runs or an export."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.core import UserError
from pipelines.inference.export_model import Export, RuntimeName, is_export
from pipelines.inference.predicting import Predicting


def open_model(
    folders: Sequence[Path],
    overrides: Sequence[str],
    checkpoint: str | None,
    runtime: RuntimeName | None,
) -> tuple[Predicting, str]:
    """Return the model in the folders, and the name of its checkpoint or runtime for messages."""
    if not any(map(is_export, folders)):
        if runtime:
            raise UserError("runtime= chooses among an export's formats, and run= is no export.")
        # An export starts sooner without this import.
        from pipelines.api import open_run

        run = open_run(folders, *overrides, checkpoint=checkpoint)
        return run, f"{run.checkpoint}.npz"

    if len(folders) > 1:
        raise UserError("Exports cannot be averaged. Export their runs together, as one model.")
    if checkpoint:
        raise UserError("An export holds one checkpoint. Leave checkpoint= out.")
    export = Export(folders[0], overrides, runtime)
    return export, f"the {export.runtime} model"
