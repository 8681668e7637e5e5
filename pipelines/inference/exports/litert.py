"""LiteRT, once called TensorFlow Lite: in float32, or quantized to int8."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from pipelines.core import Batch, log
from pipelines.inference.evaluation import evaluating
from pipelines.inference.exports.signature import (
    described,
    framed_inputs,
    steps_left_out,
    with_weights,
)
from pipelines.inference.exports.verifying import converting, require_agreement
from pipelines.inference.serving import Server
from pipelines.io import storage
from pipelines.output_types.base import Serve

FILE = "model.tflite"
CALIBRATION_EXAMPLES = 256


def write(server: Server, folder: Path, quantize: bool = False) -> dict[str, Any]:
    function = tf.function(server.serve_framed).get_concrete_function(**framed_inputs(server))
    about = described(function) | {"file": FILE, "steps": steps_left_out(server)}
    weights = with_weights(function)
    new_converter = partial(tf.lite.TFLiteConverter.from_concrete_functions, [function], weights)
    with converting("LiteRT"):
        model = new_converter().convert()
    require_agreement(_loaded(model), server, "LiteRT")
    if quantize:
        model, about["int8"] = _quantized(new_converter(), model, server)
    with storage.atomic_file(folder / FILE) as file:
        file.write(model)
    return about


def _loaded(model: bytes) -> Serve:
    with converting("LiteRT"):
        runner = Interpreter(model_content=model).get_signature_runner()
    return lambda **inputs: runner(**{name: np.asarray(each) for name, each in inputs.items()})


def _quantized(converter: Any, exact: bytes, server: Server) -> tuple[bytes, dict[str, Any]]:
    """Returns the objective before and after, too."""
    scope = re.compile(rf"(^|;){re.escape(server.task.network.name)}(_\d+)?/")
    in_float = _loaded(exact)
    examples: list[Batch] = []

    def recorded(**inputs: tf.Tensor) -> Batch:
        examples.append({name: np.asarray(each) for name, each in inputs.items()})
        return in_float(**inputs)

    with evaluating(server.models, "val", eager=True) as (evaluator, _):
        task, pipeline = evaluator.task, evaluator.pipeline
        # A dense task sees whole images, so patches from all over them, and not only centres.
        batches = pipeline.batches("train", augment=task.is_dense)
        for batch in batches.take(math.ceil(CALIBRATION_EXAMPLES / pipeline.batch_size)):
            task.predict_through(recorded, batch)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(examples)
        # Only the network: 8 bits are too few for a variance, or for a position in pixels.
        names = [each["name"] for each in Interpreter(model_content=exact).get_tensor_details()]
        # Nor its last op, to which the converter would give the scale of a product after it.
        quantized = set(list(filter(scope.search, names))[:-1])
        outside = [name for name in names if name not in quantized]
        with converting("LiteRT"):
            options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=outside)
            model = tf.lite.experimental.QuantizationDebugger(
                converter=converter, debug_dataset=lambda: iter(examples), debug_options=options
            ).get_nondebug_quantized_model()
        name = task.objective.removeprefix("val/")
        before, after = (
            evaluator.metrics_of(partial(task.predict_through, serve))[name]
            for serve in (in_float, _loaded(model))
        )
    told = "%s is %.4g in float32 and %.4g in int8: a change of %+.4g."
    log.info(told, task.objective, before, after, after - before)
    return model, {"metric": task.objective, "float32": before, "int8": after}
