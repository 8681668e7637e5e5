from pathlib import Path
from typing import Literal

from pipelines.api import open_run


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
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    place = opened.export(output, overwrite=overwrite)
    print(f"The {opened.checkpoint} checkpoint is exported to {place}")
