"""Building a model from the files of an export."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.standalone.common import Arrays
from pipelines.standalone.model import Model
from pipelines.standalone.preprocessing import Placement, Step, apply_steps
from pipelines.standalone.reading import ImageReader
from pipelines.standalone.runtimes import LOADERS, Network, choose_runtime


def load_export(
    folder: Path, runtime: str | None, model_class: type[Model], reader_class: type[ImageReader]
) -> tuple[Model, ImageReader]:
    """Return the model in an export's folder, and the reader of its images.

    `runtime` is "onnx" or "litert". By default it is the first one that is installed.
    """
    record = json.loads((folder / "export.json").read_bytes())
    formats = record["formats"]
    runtime = choose_runtime(formats, runtime)
    network = LOADERS[runtime](folder / formats[runtime]["file"])
    reader = reader_class(**record["reading"])
    return build_model(record, runtime, network, model_class, reader), reader


def build_model(
    record: dict[str, Any],
    runtime: str,
    network: Network,
    model_class: type[Model],
    reader: ImageReader,
) -> Model:
    """Return the model that export.json describes, around one format's loaded network."""
    description = record["formats"][runtime]
    steps: Sequence[Step] = description["steps"]

    def preprocess(image: np.ndarray) -> tuple[Arrays, Placement]:
        """Return the network's input for one decoded image, and its placement."""
        pixels, placement = apply_steps(image, steps)
        return {"images": reader.to_network_input(pixels)}, placement

    return model_class(
        classes=record["classes"],
        preprocess=preprocess,
        run_network=network,
        input_names=description["inputs"],
        output_names=description["outputs"],
        **record["postprocessing"],
    )
