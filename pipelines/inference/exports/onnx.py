"""Export to ONNX, through tf2onnx."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx
from tf2onnx.handler import tf_op

from pipelines.core import Batch
from pipelines.inference.exports.signature import (
    build_framed_input_specs,
    describe_preprocessing,
    describe_signature,
)
from pipelines.inference.exports.verifying import check_matches_predict, explain_conversion_errors
from pipelines.inference.serving import Server
from pipelines.io import storage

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


def write(server: Server, folder: Path) -> dict[str, Any]:
    """Write model.onnx, check that it matches `predict`, and return its entry for export.json."""
    input_specs = build_framed_input_specs(server)
    # tf2onnx passes the inputs by position.
    serve = tf.function(
        lambda *inputs: server.serve_framed(**dict(zip(input_specs, inputs, strict=True)))
    )
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with explain_conversion_errors("ONNX"):
        model, _ = tf2onnx.convert.from_function(serve, list(input_specs.values()), OPSET)
    path = folder / MODEL_FILE
    with storage.open_atomic_file(path) as file:
        file.write(model.SerializeToString())

    with explain_conversion_errors("ONNX"):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run_export(**inputs: np.ndarray) -> Batch:
        """Run the ONNX model, and return its outputs by name."""
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))

    check_matches_predict(run_export, server, "ONNX")

    function = tf.function(server.serve_framed).get_concrete_function(**input_specs)
    description = describe_signature(function)
    return description | {"file": MODEL_FILE, "steps": describe_preprocessing(server)}
