"""What an export takes and gives."""

from typing import Any

import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.inference.ensemble import framing
from pipelines.inference.serving import Server


def with_weights(function: Any) -> tf.Module:
    module = tf.Module()
    module.weights = list(function.variables)
    return module


def framed_inputs(server: Server) -> dict[str, tf.TensorSpec]:
    """For a format that has no antialiased resize: the images come at the frame's size."""
    if len(set(map(framing, server.views.values()))) > 1:
        raise UserError("These runs frame their images differently. Use format=savedmodel.")
    shapes = {name: spec.shape for name, spec in server.exported_inputs.items()}
    if "images" in shapes and server.frame:
        shapes["images"] = [None, *server.task.schema.image_shape[:2], shapes["images"][-1]]
    return {k: tf.TensorSpec(shape, server.inputs[k].dtype, k) for k, shape in shapes.items()}


def described(function: Any) -> dict[str, Any]:
    def listed(specs: Batch) -> dict[str, Any]:
        return {k: {"shape": v.shape.as_list(), "dtype": v.dtype.name} for k, v in specs.items()}

    return {
        "inputs": listed(function.structured_input_signature[1]),
        "outputs": listed(function.structured_outputs),
    }


def steps_left_out(server: Server) -> list[dict[str, Any]]:
    """What the caller must do to a decoded image, in numbers and in words."""
    if "images" not in server.inputs:
        return []
    dataset, frame = server.dataset, server.frame
    steps = list(map(_described_step, server.loader.geometry.steps))
    if server.loader.geometry.custom_fit:
        steps = [{"step": "fit", "text": f"what {type(dataset).__name__}.fit does"}]
    if frame and frame.anchor != "whole":
        text = "cut {}x{} at the {}, padding with ".format(*frame.extent, frame.anchor)
        text += "NaN" if dataset.raster else "black"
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
