"""ONNX, by way of tf2onnx."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx
from tf2onnx.handler import tf_op

from pipelines.core import Batch
from pipelines.inference.exports.signature import described, framed_inputs, steps_left_out
from pipelines.inference.exports.verifying import converting, require_agreement
from pipelines.inference.serving import Server
from pipelines.io import storage

FILE = "model.onnx"
OPSET = 17


@tf_op("Erfc")
class Erfc:
    """GELU is made of it, and ONNX has only Erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), np.float32))
        erf = graph.make_node("Erf", list(node.input))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def write(server: Server, folder: Path) -> dict[str, Any]:
    specs = framed_inputs(server)
    serve = tf.function(lambda *own: server.serve_framed(**dict(zip(specs, own, strict=True))))
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with converting("ONNX"):
        model, _ = tf2onnx.convert.from_function(serve, list(specs.values()), OPSET)
    with storage.atomic_file(folder / FILE) as file:
        file.write(model.SerializeToString())
    with converting("ONNX"):
        session = onnxruntime.InferenceSession(folder / FILE, providers=["CPUExecutionProvider"])

    def run(**inputs: np.ndarray) -> Batch:
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))

    require_agreement(run, server, "ONNX")
    function = tf.function(server.serve_framed).get_concrete_function(**specs)
    return described(function) | {"file": FILE, "steps": steps_left_out(server)}
