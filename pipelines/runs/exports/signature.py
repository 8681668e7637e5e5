"""What an export takes and gives."""

from typing import Any

import tensorflow as tf

from pipelines.core import Batch
from pipelines.runs.predictor import Predictor


def with_weights(predictor: Predictor) -> tf.Module:
    module = tf.Module()
    module.weights = [variable.value for variable in predictor.task.network.variables]
    return module


def framed_inputs(predictor: Predictor) -> dict[str, tf.TensorSpec]:
    """For a format that has no antialiased resize: the images come at the frame's size."""
    shapes = {name: spec.shape for name, spec in predictor.inputs.items()}
    if "images" in shapes and predictor.frame:
        shapes["images"] = [None, *predictor.task.schema.image_shape]
    return {k: tf.TensorSpec(shape, predictor.inputs[k].dtype, k) for k, shape in shapes.items()}


def described(function: Any) -> dict[str, Any]:
    def listed(specs: Batch) -> dict[str, Any]:
        return {k: {"shape": v.shape.as_list(), "dtype": v.dtype.name} for k, v in specs.items()}

    return {
        "inputs": listed(function.structured_input_signature[1]),
        "outputs": listed(function.structured_outputs),
    }


def steps_left_out(predictor: Predictor) -> list[dict[str, Any]]:
    """What the caller must do to a decoded image, in numbers and in words."""
    if "images" not in predictor.inputs:
        return []
    dataset, frame = predictor.dataset, predictor.frame
    steps = list(map(_described_step, dataset.preprocessing()))
    if dataset.has_own_fit:
        steps = [{"step": "fit", "text": f"what {type(dataset).__name__}.fit does"}]
    if frame and frame.anchor != "whole":
        text = "cut {}x{} at the {}, padding with black".format(*frame.extent, frame.anchor)
        steps.append({"step": "Crop", "text": text, "size": frame.extent, "anchor": frame.anchor})
    if frame and (frame.anchor == "whole" or frame.extent != frame.size):
        text = "{} resize to {}x{}".format(frame.method, *frame.size)
        if text not in (step["text"] for step in steps[-1:]):
            steps += [{"step": "Resize", "text": text, "size": frame.size, "method": frame.method}]
    return steps


def _described_step(step: Any) -> dict[str, Any]:
    settings = {k: v for k, v in vars(step).items() if k != "max_pixels"}
    is_ours = type(step).__module__.startswith("pipelines.")
    return {"step": type(step).__name__, "text": str(step)} | (settings if is_ours else {})
