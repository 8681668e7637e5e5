from pathlib import Path
from typing import Literal

from pipelines.outputs import output_folder
from pipelines.runs.trained import Trained


def export(
    *,
    overrides: list[str],
    run: Path,
    checkpoint: Literal["best", "last"] | None = None,
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines export run=RUN_FOLDER [OPTIONS]

    Writes a SavedModel that takes uint8 images of any size, with the validation preprocessing
    inside. Beside it are model.keras, classes.txt and export.json.

      checkpoint=best|last   default: best
      output=FOLDER          default: export/ in the run folder
      overwrite=true         replace an earlier export
    """
    trained = Trained(run, checkpoint, overrides)
    from pipelines.runs.serving import EXPORT_MARKER, Server

    place = output or trained.run.path / "export"
    with output_folder(place, EXPORT_MARKER, overwrite) as folder:
        Server(trained).export(folder)
    print(f"The {trained.checkpoint.path.stem} checkpoint is exported to {place}")
