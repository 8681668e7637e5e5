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
from pipelines.inference.exports.verifying import (
    check_matches_predict,
    explain_conversion_errors,
    measure_latency,
)
from pipelines.inference.graph import TaskGraph
from pipelines.io import storage
from pipelines.output_types.base import ServeFn
from pipelines.standalone.runtimes import Network, load_litert

MODEL_FILE = "model.tflite"
CALIBRATION_EXAMPLES = 256


def write(graph: TaskGraph, folder: Path) -> dict[str, Any]:
    """Write model.tflite, check that it matches `predict`, and return its entry for export.json."""
    function = _trace(graph)
    with explain_conversion_errors("LiteRT"):
        model = _build_converter(function).convert()
    network = _save_and_load(model, folder)
    check_matches_predict(network, graph, "LiteRT")

    description = describe_signature(function) | {"latency": measure_latency(network, graph)}
    return description | {"file": MODEL_FILE, "steps": describe_preprocessing(graph)}


def quantize(graph: TaskGraph, folder: Path) -> dict[str, Any]:
    """Replace model.tflite with an int8 model, and return what changes in its entry.

    The model is calibrated on train. The entry gets the objective on val before and after.
    """
    float_model = (folder / MODEL_FILE).read_bytes()
    run_float_model = _take_tensors(load_litert(folder / MODEL_FILE))
    converter = _build_converter(_trace(graph))
    calibration_batches: list[Batch] = []

    def record_and_run(**inputs: tf.Tensor) -> Batch:
        """Run the float model, and keep its inputs to calibrate the quantization."""
        calibration_batches.append({name: np.asarray(value) for name, value in inputs.items()})
        return run_float_model(**inputs)

    with open_evaluator(graph.models, "val", eager=True) as (evaluator, _):
        task = evaluator.task
        pipeline = evaluator.pipeline
        # A dense task is used on whole images, so its patches must not all come from the centre.
        batches = pipeline.batches("train", augment=task.is_dense)
        for batch in batches.take(math.ceil(CALIBRATION_EXAMPLES / pipeline.batch_size)):
            task.predict_with_export(record_and_run, batch)

        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(calibration_batches)
        float_nodes = _list_float_nodes(float_model, graph.task.network.name)
        with explain_conversion_errors("LiteRT"):
            options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=float_nodes)
            debugger = tf.lite.experimental.QuantizationDebugger(
                converter=converter,
                debug_dataset=lambda: iter(calibration_batches),
                debug_options=options,
            )
            int8_model = debugger.get_nondebug_quantized_model()

        int8_network = _save_and_load(int8_model, folder)
        run_int8_model = _take_tensors(int8_network)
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
    scores = {"metric": task.objective, "float32": float_score, "int8": int8_score}
    return {"int8": scores, "latency": measure_latency(int8_network, graph)}


def _trace(graph: TaskGraph) -> Any:
    """Return the concrete function that takes images already at the frame's size."""
    return tf.function(graph.serve_framed).get_concrete_function(**build_framed_input_specs(graph))


def _build_converter(function: Any) -> Any:
    """Return TensorFlow's converter from a concrete function to a LiteRT model."""
    weights = build_weights_module(function)
    return tf.lite.TFLiteConverter.from_concrete_functions([function], weights)


def _save_and_load(model: bytes, folder: Path) -> Network:
    """Write a serialized model to model.tflite, and return it as predict.py would load it."""
    with storage.open_atomic_file(folder / MODEL_FILE) as file:
        file.write(model)
    with explain_conversion_errors("LiteRT"):
        return load_litert(folder / MODEL_FILE)


def _take_tensors(network: Network) -> ServeFn:
    """Return a network as a function of tensors by keyword, which is how a task calls it."""
    return lambda **inputs: network({name: np.asarray(value) for name, value in inputs.items()})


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
