"""A model, as a function from images to predictions in their original pixels."""

import io
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from pipelines.standalone.common import Arrays, UserError
from pipelines.standalone.preprocessing import Placement
from pipelines.standalone.thresholds import Threshold, list_thresholds


class Prepared(NamedTuple):
    """One image that is ready for the network."""

    inputs: Arrays  # with no batch axis
    placement: Placement
    threshold: Threshold | None


@dataclass(frozen=True, kw_only=True)
class Model:
    """A network with its preprocessing. A subclass adds the postprocessing for its outputs."""

    # The output to which `select` applies a threshold, or None if there is no threshold.
    scores_name: ClassVar[str | None] = None

    classes: Sequence[str]
    preprocess: Callable[[np.ndarray], tuple[Arrays, Placement]]
    run_network: Callable[[Arrays], Arrays]  # It takes and returns a batch.
    input_names: Collection[str]
    output_names: Collection[str]

    def predict(
        self, image: Any, threshold: Threshold | None = None, tile: int | None = None, **inputs: Any
    ) -> Arrays:
        """Return the prediction for decoded pixels of [height, width, channels].

        `inputs` are the network's other inputs, such as those from `choose_style`.
        """
        self.check_options(threshold, tile)
        prepared = self.prepare(image, threshold, **inputs)
        [outputs] = self.run_batch([prepared])
        return self.to_original(outputs, prepared.placement)

    def prepare(
        self, image: np.ndarray, threshold: Threshold | None = None, **inputs: Any
    ) -> Prepared:
        """Preprocess one image for `run_batch`."""
        image_inputs, placement = self.preprocess(image)
        return Prepared(image_inputs | inputs, placement, threshold)

    def run_batch(self, images: Sequence[Prepared]) -> list[Arrays]:
        """Run the network on images of one size, and return each one's selected outputs."""
        names = images[0].inputs
        batch = {name: np.stack([image.inputs[name] for image in images]) for name in names}
        outputs = self.run_network(batch)
        return [
            self.select({name: values[row] for name, values in outputs.items()}, image.threshold)
            for row, image in enumerate(images)
        ]

    def select(self, outputs: Arrays, threshold: Threshold | None) -> Arrays:
        """Return what to keep of one image's outputs. A threshold replaces the network's own."""
        return outputs

    def to_original(self, outputs: Arrays, placement: Placement) -> Arrays:
        """Map one image's outputs from the network's pixels to those of the original."""
        return outputs

    def name_outputs(self, outputs: Arrays) -> dict[str, Any]:
        """Return the names of what was predicted for one image, for its JSON."""
        return {}

    def to_json(
        self, outputs: Arrays, store_image: Callable[[str, np.ndarray], Any]
    ) -> dict[str, Any]:
        """Return one prediction as plain values. `store_image` gives the value for each image."""
        record = self.name_outputs(outputs)
        for name, value in outputs.items():
            if np.ndim(value) == 3:
                record[name] = store_image(name, value)
            elif value.dtype.kind == "f":
                # Going through text gives 0.1, and not 0.10000000149. JSON has no NaN.
                shortest = value.astype(str).astype(float)
                record[name] = np.where(np.isfinite(value), shortest, np.array(None)).tolist()
            else:
                record[name] = value.tolist()
        if self.classes:
            record["classes"] = list(self.classes)
        return record

    def encode_image(self, name: str, pixels: np.ndarray) -> tuple[bytes, str]:
        """Return the bytes and the suffix of a file for an output: .png if it fits, else .npy."""
        file = io.BytesIO()
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            np.save(file, pixels)
            return file.getvalue(), ".npy"
        self.to_picture(name, pixels).save(file, "PNG")
        return file.getvalue(), ".png"

    def to_picture(self, name: str, pixels: np.ndarray) -> Image.Image:
        """Return a uint8 output of [height, width, channels] as a Pillow image."""
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def choose_style(self, style: str | None) -> Arrays:
        """Return the input that selects a glyph model's style. Other models have no such input."""
        if "style" not in self.input_names:
            if style is not None:
                raise UserError("A style is only for models that draw glyphs.")
            return {}
        if style not in self.classes:
            raise UserError(f"Give style= one of: {', '.join(self.classes[:50])}.")
        return {"style": np.int32(self.classes.index(style))}

    @property
    def takes_any_size(self) -> bool:
        """Whether an image of any size can be predicted, one window at a time."""
        return False

    @property
    def takes_threshold(self) -> bool:
        """Whether a threshold can be chosen for each image."""
        return self.scores_name in self.output_names

    def check_options(self, threshold: Threshold | None, tile: int | None) -> None:
        """Raise UserError if this model cannot use the threshold or the tile size."""
        if tile is not None:
            raise UserError(
                "tile= is only for models that find objects. Models that predict masks or images "
                "split large inputs into tiles automatically."
            )
        if threshold is None:
            return
        if not self.scores_name:
            raise UserError("threshold= is only for models that predict tags, masks or boxes.")
        if not self.takes_threshold:
            raise UserError(
                "This export cannot change its threshold. Export the run again, with format=onnx "
                "or format=litert."
            )
        list_thresholds(threshold, self.classes)
        for value in threshold.values() if isinstance(threshold, Mapping) else [threshold]:
            if not 0 <= value <= 1:
                raise UserError(f"threshold={value} is not between 0 and 1.")
