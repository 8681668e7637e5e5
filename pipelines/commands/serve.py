"""The `pipelines serve` command."""

import importlib.util
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from pipelines.commands.opening import open_model
from pipelines.core.errors import UserError, describe_missing_extra
from pipelines.inference.export_model import RuntimeName
from pipelines.server.limits import Limits

REQUIRED_MODULES = ("fastapi", "uvicorn", "python_multipart")


def serve(
    *,
    overrides: list[str],
    run: list[Path],
    port: Annotated[int, Field(ge=0, le=65535)] = 8000,
    host: str = "127.0.0.1",
    checkpoint: Literal["best", "last"] | None = None,
    runtime: RuntimeName | None = None,
    max_bytes: PositiveInt = Limits.max_bytes,
    max_pixels: PositiveInt = Limits.max_pixels,
    max_queue: PositiveInt = Limits.max_queue,
) -> None:
    """Usage: pipelines serve run=FOLDER [OPTIONS] [OVERRIDES]

    Serves a trained model over HTTP, until Ctrl-C or SIGTERM. POST /predict takes an image and
    returns JSON. / is a page to try the model, and /docs describes the API. Needs the `serve`
    extra.

      run=FOLDER             a run's folder or an export's; required. A sweep's folder, or
                             [FOLDER1,FOLDER2], averages the predictions of several runs.
      port=NUMBER            the port, or 0 for any free one; default: 8000
      host=ADDRESS           the address to listen on. 0.0.0.0 lets other machines connect, with
                             no password; default: 127.0.0.1, which is this machine only
      checkpoint=best|last   which of a run's checkpoints; default: best, if it has one
      runtime=NAME           which of an export's formats: onnx, litert or savedmodel; default: the
                             first of those that it has
      max_bytes=NUMBER       the largest request; default: 20000000
      max_pixels=NUMBER      the largest image; default: 64000000
      max_queue=NUMBER       how many requests may be open at once. More get status 503;
                             default: 64

    OVERRIDES change the run's settings for this command. For example:

      task.tta=true          test-time augmentation, for a run; default: the run's own setting
    """
    if not all(map(importlib.util.find_spec, REQUIRED_MODULES)):
        raise UserError(describe_missing_extra("pipelines serve", "serve"))
    from pipelines.server import listening

    model, _ = open_model(run, overrides, checkpoint, runtime)
    # The port is taken first, so that a busy one is reported before the slow loading.
    with listening.bind(host, port) as server_socket:
        listening.serve(model.load(), server_socket, Limits(max_bytes, max_pixels, max_queue))
