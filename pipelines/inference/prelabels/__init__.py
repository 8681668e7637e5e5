"""Pre-labels: predictions in the import formats of annotation tools, for people to correct."""

from collections.abc import Iterator
from pathlib import Path

from pipelines.core import UserError
from pipelines.core.settings import PredictOptions
from pipelines.inference.prelabels.cvat import CvatWriter
from pipelines.inference.prelabels.label_studio import LabelStudioWriter
from pipelines.inference.prelabels.writer import PreLabelWriter
from pipelines.io import storage
from pipelines.output_types.base import OutputType, Prediction

WRITERS: dict[str, type[PreLabelWriter]] = {"label_studio": LabelStudioWriter, "cvat": CvatWriter}


def write_prelabels_and_yield(
    predictions: Iterator[Prediction],
    folder: Path,
    output_type: OutputType,
    options: PredictOptions,
    model_name: str,
) -> Iterator[Prediction]:
    """Yield the predictions, and write each in the format of `options` as it passes."""
    assert options.format is not None
    writer = WRITERS[options.format](output_type, options.url_prefix, model_name)
    storage.write_text(folder / writer.config_file, writer.build_config())
    with storage.open_atomic_file(folder / writer.file) as file:
        file.write(writer.build_opening().encode())
        for index, prediction in enumerate(predictions):
            if prediction.moment:
                raise UserError(f"format={options.format} is for images. Save the frames as files.")
            labels = output_type.list_prelabels(prediction.outputs)
            file.write(writer.build_entry(index, prediction, labels).encode())
            yield prediction
        file.write(writer.closing.encode())
