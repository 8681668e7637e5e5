"""Measure what a training step costs the host, with augmentation on the host or on the device.

python benchmarks/device.py [OVERRIDES]

Each line shows the bytes sent to the device, the host time, its ratio to the `host` line, and the
number of ops in the step's graph. Host time is the process's CPU time while the loader runs alone,
as the median of five alternating rounds. A function that XLA compiles counts as one op.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.composing import compose
from pipelines.core import runtime
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

ROUNDS = 5
BATCHES_PER_ROUND = 400
ON_DEVICE = ("loader.augment_on=device", "trainer.xla=true")
OVERRIDES_BY_VARIANT = {
    "host, without XLA": ("loader.augment_on=host", "trainer.xla=false"),
    "host": ("loader.augment_on=host", "trainer.xla=true"),
    "device": (*ON_DEVICE, "loader.keep_on_device=false"),
    "device, holding the set": ON_DEVICE,
}
ZERO_COST_OPS = {"Const", "Identity", "NoOp", "Placeholder"}


def count_graph_ops(graph: Any) -> int:
    """Return the number of ops that do work in a graph, including its functions and loop bodies."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    functions = {
        function.signature.name: function for function in graph.as_graph_def().library.function
    }

    def count_ops(op: Any) -> int:
        """Return the number of ops that one op stands for."""
        attributes = op.node_def.attr
        if "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b:
            return 1

        inner_count = 0
        for key in ("f", "body"):  # These name a called function and a loop's body.
            if key in attributes:
                inner_graph = function_def_to_graph(functions[attributes[key].func.name])
                inner_count += sum(count_ops(inner_op) for inner_op in inner_graph.get_operations())
        if inner_count:
            return inner_count
        return 0 if op.type in ZERO_COST_OPS else 1

    return sum(count_ops(op) for op in graph.get_operations())


def measure_host_seconds(loaders: dict[str, Any]) -> dict[str, float]:
    """Return the median CPU seconds per batch of each tf.data.Dataset in `loaders`."""
    import tensorflow as tf

    @tf.function
    def consume_batches(batches: Any) -> None:
        for _ in tf.range(BATCHES_PER_ROUND):
            next(batches)

    iterators = {variant: iter(loader) for variant, loader in loaders.items()}
    seconds: dict[str, list[float]] = {variant: [] for variant in loaders}
    for _ in range(ROUNDS + 1):
        for variant, batches in iterators.items():
            start_time = time.process_time()
            consume_batches(batches)
            seconds[variant].append((time.process_time() - start_time) / BATCHES_PER_ROUND)

    # The first round is left out, because it includes compiling.
    return {variant: np.median(rounds[1:]) for variant, rounds in seconds.items()}


def main(run: RunFolder) -> None:
    """Build a training step for each variant, and print one line of measurements for each."""
    runtime.start()
    import tensorflow as tf

    from pipelines.runs.setup import prepare_trainer

    loaders = {}
    op_counts = {}
    bytes_sent = {}
    for variant, overrides in OVERRIDES_BY_VARIANT.items():
        experiment = Experiment(compose([*sys.argv[1:], *overrides]))
        step = prepare_trainer(experiment, run, resuming=False).trainer.train_step

        # These stand for the call's first_step, step_count and wants_to_stop.
        scalar_specs = [tf.TensorSpec([], dtype) for dtype in (tf.int64, tf.int32, tf.float32)]
        traced_step = step.call.get_concrete_function(step.iterate_batches(0), *scalar_specs)
        op_counts[variant] = count_graph_ops(traced_step.graph)

        loaders[variant] = step.pipeline.batches("train", stage=step.stage)
        batch = step.pipeline.schema.drop_text_fields(next(iter(loaders[variant])))
        bytes_sent[variant] = sum(tensor.numpy().nbytes for tensor in tf.nest.flatten(batch))

    host_seconds = measure_host_seconds(loaders)
    for variant, seconds in host_seconds.items():
        ratio = seconds / host_seconds["host"]
        print(
            f"{variant:<26}{bytes_sent[variant]:>11,} bytes {1000 * seconds:7.3f} ms "
            f"{ratio:5.2f} {op_counts[variant]:6,} ops"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
