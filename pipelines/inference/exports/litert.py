"""Export to LiteRT, formerly TensorFlow Lite, in float32 or quantized to int8."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from pipelines.core import Batch, log
from pipelines.inference.evaluation import open_evaluator
from pipelines.inference.exports.signature import (
    build_framed_input_specs,
    build_weights_module,
    describe_preprocessing,
    describe_signature,
)
from pipelines.inference.exports.verifying import check_matches_predict, explain_conversion_errors
from pipelines.inference.serving import Server
from pipelines.io import storage
from pipelines.output_types.base import ServeFn

MODEL_FILE = "model.tflite"
CALIBRATION_EXAMPLES = 256


def write(server: Server, folder: Path, quantize: bool = False) -> dict[str, Any]:
    """Write model.tflite, once it matches `predict`, and return its entry for export.json."""
    input_specs = build_framed_input_specs(server)
    function = tf.function(server.serve_framed).get_concrete_function(**input_specs)
    description = describe_signature(function)
    description |= {"file": MODEL_FILE, "steps": describe_preprocessing(server)}

    weights = build_weights_module(function)
    make_converter = partial(tf.lite.TFLiteConverter.from_concrete_functions, [function], weights)
    with explain_conversion_errors("LiteRT"):
        model = make_converter().convert()
    check_matches_predict(_load_model(model), server, "LiteRT")
    if quantize:
        model, description["int8"] = _quantize(make_converter(), model, server)

    with storage.open_atomic_file(folder / MODEL_FILE) as file:
        file.write(model)
    return description


def _load_model(model: bytes) -> ServeFn:
    """Return a function that runs a serialized LiteRT model on a batch of named inputs."""
    with explain_conversion_errors("LiteRT"):
        runner = Interpreter(model_content=model).get_signature_runner()
    return lambda **inputs: runner(**{name: np.asarray(value) for name, value in inputs.items()})


def _quantize(converter: Any, float_model: bytes, server: Server) -> tuple[bytes, dict[str, Any]]:
    """Return an int8 model calibrated on train, and the objective on val before and after."""
    run_float_model = _load_model(float_model)
    calibration_batches: list[Batch] = []

    def record_and_run(**inputs: tf.Tensor) -> Batch:
        """Run the float model, and keep its inputs to calibrate the quantization."""
        calibration_batches.append({name: np.asarray(value) for name, value in inputs.items()})
        return run_float_model(**inputs)

    with open_evaluator(server.models, "val", eager=True) as (evaluator, _):
        task = evaluator.task
        pipeline = evaluator.pipeline
        # A dense task is used on whole images, so its patches must not all come from the centre.
        batches = pipeline.batches("train", augment=task.is_dense)
        for batch in batches.take(math.ceil(CALIBRATION_EXAMPLES / pipeline.batch_size)):
            task.predict_with_export(record_and_run, batch)

        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(calibration_batches)
        float_nodes = _list_float_nodes(float_model, server.task.network.name)
        with explain_conversion_errors("LiteRT"):
            options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=float_nodes)
            debugger = tf.lite.experimental.QuantizationDebugger(
                converter=converter,
                debug_dataset=lambda: iter(calibration_batches),
                debug_options=options,
            )
            int8_model = debugger.get_nondebug_quantized_model()

        run_int8_model = _load_model(int8_model)
        metric = task.objective.removeprefix("val/")
        float_metrics = evaluator.evaluate_with(partial(task.predict_with_export, run_float_model))
        float_score = float_metrics[metric]
        int8_metrics = evaluator.evaluate_with(partial(task.predict_with_export, run_int8_model))
        int8_score = int8_metrics[metric]

    log.info(
        "%s is %.4g in float32 and %.4g in int8: a change of %+.4g.",
        task.objective,
        float_score,
        int8_score,
        int8_score - float_score,
    )
    return int8_model, {"metric": task.objective, "float32": float_score, "int8": int8_score}


def _list_float_nodes(float_model: bytes, network_name: str) -> list[str]:
    """Return the names of the nodes that must not be quantized.

    Only the network is quantized: 8 bits are too few for a variance, or for a position in pixels.
    Its last op stays in float too, as the converter would give it the scale of a product after it.
    """
    network_scope = re.compile(rf"(^|;){re.escape(network_name)}(_\d+)?/")
    tensors = Interpreter(model_content=float_model).get_tensor_details()
    names = [tensor["name"] for tensor in tensors]
    network_names = [name for name in names if network_scope.search(name)]
    quantized_names = set(network_names[:-1])
    return [name for name in names if name not in quantized_names]
