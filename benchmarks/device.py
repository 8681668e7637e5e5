"""What a step costs the host, when the host augments and when the device does.

python benchmarks/device.py [OVERRIDES]

Host time is the process's CPU time while the loader runs alone: the median of five alternating
turns. Ops are those in the step's graph, with a compiled function counted as one.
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

TURNS, BATCHES = 5, 400
ON_DEVICE = ("loader.augment_on=device", "trainer.xla=true")
WAYS = {
    "host, without XLA": ("loader.augment_on=host", "trainer.xla=false"),
    "host": ("loader.augment_on=host", "trainer.xla=true"),
    "device": (*ON_DEVICE, "loader.keep_on_device=false"),
    "device, holding the set": ON_DEVICE,
}
FREE = {"Const", "Identity", "NoOp", "Placeholder"}


def ops_in(graph: Any) -> int:
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    def count(op: Any) -> int:
        attributes = op.node_def.attr
        if "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b:
            return 1
        called = [attributes[key].func.name for key in ("f", "body") if key in attributes]
        inner = (function_def_to_graph(library[name]) for name in called)
        return sum(map(count, (op for each in inner for op in each.get_operations()))) or int(
            op.type not in FREE
        )

    library = {each.signature.name: each for each in graph.as_graph_def().library.function}
    return sum(map(count, graph.get_operations()))


def main(run: RunFolder) -> None:
    runtime.start()
    import tensorflow as tf

    from pipelines.runs.setup import prepare_trainer

    loaders, facts = {}, {}
    for name, way in WAYS.items():
        step = prepare_trainer(
            Experiment(compose([*sys.argv[1:], *way])), run, False
        ).trainer.train_step
        numbers = [tf.TensorSpec([], kind) for kind in (tf.int64, tf.int32, tf.float32)]
        ops = ops_in(step.call.get_concrete_function(step.iterate_batches(0), *numbers).graph)
        loaders[name] = step.pipeline.batches("train", stage=step.stage)
        sent = tf.nest.flatten(step.pipeline.schema.drop_text_fields(next(iter(loaders[name]))))
        facts[name] = sum(each.numpy().nbytes for each in sent), ops

    @tf.function
    def drain(batches: Any) -> None:
        for _ in tf.range(BATCHES):
            next(batches)

    iterators = {name: iter(loader) for name, loader in loaders.items()}
    seconds: dict[str, list[float]] = {name: [] for name in WAYS}
    for _ in range(TURNS + 1):  # the first compiles
        for name, batches in iterators.items():
            started = time.process_time()
            drain(batches)
            seconds[name].append((time.process_time() - started) / BATCHES)
    on_host = np.median(seconds["host"][1:])
    for name, (size, ops) in facts.items():
        own = np.median(seconds[name][1:])
        print(f"{name:<26}{size:>11,} bytes {1000 * own:7.3f} ms {own / on_host:5.2f} {ops:6,} ops")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
