"""An export's inputs and outputs, and the preprocessing that it leaves to its caller."""

from typing import Any

import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.inference.ensemble import get_framing_key
from pipelines.inference.graph import TaskGraph


def build_weights_module(function: Any) -> tf.Module:
    """Return a module that tracks a concrete function's variables, so that they are saved."""
    module = tf.Module()
    module.weights = list(function.variables)
    return module


def build_framed_input_specs(graph: TaskGraph) -> dict[str, tf.TensorSpec]:
    """Return the input specs of an export that takes images already at the frame's size.

    This is for formats that have no antialiased resize. Raise UserError for an ensemble whose
    members have different frames.
    """
    if len({get_framing_key(view) for view in graph.views.values()}) > 1:
        raise UserError(
            "These runs resize or crop their images differently. Use format=savedmodel."
        )

    shapes = {name: spec.shape for name, spec in graph.exported_input_specs.items()}
    if "images" in shapes and graph.frame:
        height, width = graph.task.schema.image_shape[:2]
        shapes["images"] = [None, height, width, shapes["images"][-1]]
    return {
        name: tf.TensorSpec(shape, graph.input_specs[name].dtype, name)
        for name, shape in shapes.items()
    }


def describe_signature(function: Any) -> dict[str, Any]:
    """Return the shape and dtype of each input and output of a concrete function."""

    def describe_specs(specs: Batch) -> dict[str, Any]:
        """Return each tensor's shape and dtype by name, for export.json."""
        return {
            name: {"shape": spec.shape.as_list(), "dtype": spec.dtype.name}
            for name, spec in specs.items()
        }

    _, keyword_inputs = function.structured_input_signature
    return {
        "inputs": describe_specs(keyword_inputs),
        "outputs": describe_specs(function.structured_outputs),
    }


def describe_preprocessing(graph: TaskGraph) -> list[dict[str, Any]]:
    """Return the steps that a caller must apply to a decoded image, as settings and as text."""
    if "images" not in graph.input_specs:
        return []

    geometry = graph.image_loader.geometry
    steps = [_describe_load_step(step) for step in geometry.steps]
    if geometry.custom_fit:
        steps = [{"step": "fit", "text": f"what {type(graph.dataset).__name__}.fit does"}]

    frame = graph.frame
    if not frame:
        return steps
    if frame.anchor != "whole":
        height, width = frame.window_size
        padding = "NaN" if graph.dataset.raster else "black"
        text = f"cut {height}x{width} at the {frame.anchor}, padding with {padding}"
        steps.append(
            {"step": "Crop", "text": text, "size": frame.window_size, "anchor": frame.anchor}
        )
    if frame.anchor == "whole" or frame.window_size != frame.size:
        height, width = frame.size
        text = f"{frame.method} resize to {height}x{width}"
        if not steps or steps[-1]["text"] != text:
            steps.append(
                {"step": "Resize", "text": text, "size": frame.size, "method": frame.method}
            )
    return steps


def _describe_load_step(step: Any) -> dict[str, Any]:
    """Return a load step's name and text. A built-in step also gives its settings."""
    settings = {name: value for name, value in vars(step).items() if name != "max_pixels"}
    description = {"step": type(step).__name__, "text": str(step)}
    if type(step).__module__.startswith("pipelines."):
        return description | settings
    return description
