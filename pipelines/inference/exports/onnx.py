"""Export to ONNX, through tf2onnx."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx
from onnx import TensorProto
from tf2onnx.handler import tf_op
from tf2onnx.onnx_opset import controlflow

from pipelines.inference.exports.signature import (
    build_framed_input_specs,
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
from pipelines.standalone.runtimes import load_onnx

MODEL_FILE = "model.onnx"
OPSET = 17


@tf_op("Erfc")
class Erfc:
    """Converts TensorFlow's Erfc op, which GELU uses. ONNX has only Erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        """Rewrite the node as 1 - erf(x). tf2onnx calls this for opset 9 and later."""
        constant_one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), np.float32))
        erf = graph.make_node("Erf", list(node.input))
        node.type = "Sub"
        graph.replace_inputs(node, [constant_one.output[0], erf.output[0]])


@tf_op(["Select", "SelectV2"])
class Select:
    """Converts `tf.where` so that a NaN that is not selected stays out of the result.

    tf2onnx would multiply both choices by 0 or 1, and a raster's missing values would spread.
    """

    @classmethod
    def version_9(cls, graph: Any, node: Any, **options: Any) -> None:
        """Make tf2onnx's own handler use ONNX's Where for floats."""
        if graph.get_dtype(node.output[0]) in (TensorProto.FLOAT, TensorProto.DOUBLE):
            node.set_attr("handles_nan", True)
        controlflow.Select.version_9(graph, node, **options)


def write(graph: TaskGraph, folder: Path) -> dict[str, Any]:
    """Write model.onnx, check that it matches `predict`, and return its entry for export.json."""
    input_specs = build_framed_input_specs(graph)
    # tf2onnx passes the inputs by position.
    serve = tf.function(
        lambda *inputs: graph.serve_framed(**dict(zip(input_specs, inputs, strict=True)))
    )
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with explain_conversion_errors("ONNX"):
        model, _ = tf2onnx.convert.from_function(serve, list(input_specs.values()), OPSET)
    path = folder / MODEL_FILE
    with storage.open_atomic_file(path) as file:
        file.write(model.SerializeToString())

    with explain_conversion_errors("ONNX"):
        network = load_onnx(path, gpu_providers=())
    check_matches_predict(network, graph, "ONNX")

    function = tf.function(graph.serve_framed).get_concrete_function(**input_specs)
    description = describe_signature(function) | {"latency": measure_latency(network, graph)}
    return description | {"file": MODEL_FILE, "steps": describe_preprocessing(graph)}
