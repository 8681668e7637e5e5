"""Our side of gpu.py: one run, whose outcome is the last line that it prints."""

import importlib.util
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import pipelines
from pipelines.core import runtime
from pipelines.core.gpus import describe_unused_gpu

QUIET = ("logger=none", "trainer.pictures=0")
TASKS = {
    "classify": "dataset=cifar aug=strong",
    "multilabel": "dataset=image_table task=multilabel",
    "regress": "dataset=image_table task=regress",
    "segment": "dataset=image_masks",
    "bands": "dataset=satellite aug=strong",
    "detect": "dataset=image_boxes aug=mosaic",
    "restore": "dataset=degraded",
    "landmarks": "dataset=landmarks",
    "glyph": "dataset=fonts",
    "gan": "dataset=anime_tags",
}


def task(folder: Path, name: str) -> str:
    """Trains and exports by default, and then resumes a deterministic run from its middle."""
    briefly = (
        "batch_size=8",
        "trainer.max_steps=8",
        "trainer.evaluate_every=4",
        "schedule=constant",
    )
    settings = (*TASKS[name].split(), *briefly, *QUIET)
    usual = pipelines.train(*settings, folder=folder / "usual")
    formats = ["savedmodel", *["onnx"] * bool(importlib.util.find_spec("tf2onnx"))]
    for each in formats:
        usual.export(format=each)
    run = pipelines.train(*settings, "trainer.deterministic=true", folder=folder / "exact")
    folder = run.path
    whole = dict(np.load(folder / "checkpoints/last.npz"))
    for kept in ("last", "best"):
        (folder / f"checkpoints/{kept}.npz").unlink(missing_ok=True)
    run.folder.update_results(status="interrupted")
    pipelines.train(f"resume={folder}")
    again = np.load(folder / "checkpoints/last.npz")
    if not all(np.array_equal(whole[key], again[key]) for key in whole):
        raise SystemExit("The resumed run has other bits.")
    compiled = ", but not all of it compiles" * ("compiled" in usual.folder.log_path.read_text())
    precision = usual.folder.read_record()["precision"]
    return f"trains in {precision}, resumes bit for bit, exports {' and '.join(formats)}{compiled}"


def timed(folder: Path, warm_up: str, *overrides: str) -> dict[str, object]:
    """From the end of the warm-up's steps to that of the last, with logging and saving."""
    from pipelines.training.train_step import TrainStep

    marks, usual = [], TrainStep.run

    def marked(step: TrainStep, first: int, count: int, stops: bool) -> object:
        steps = usual(step, first, count, stops)
        if first + count >= int(warm_up):
            marks.append((time.perf_counter(), first + count, steps.idle_seconds))
        return steps

    TrainStep.run = marked
    run = pipelines.train(*overrides, *QUIET, folder=folder)
    seconds, steps, waits = np.array(marks).T
    return {
        "step_seconds": np.ptp(seconds) / np.ptp(steps),
        "input_wait": waits[1:].sum() / np.ptp(seconds),
        "steps": steps[-1],
        "precision": run.folder.read_record()["precision"],
        "accuracy": run.results["metrics"].get("val/accuracy"),
    }


if __name__ == "__main__":
    runtime.start()
    if os.environ["NEEDS_GPU"] and not sys.modules["tensorflow"].config.get_visible_devices("GPU"):
        raise SystemExit(describe_unused_gpu())
    print(json.dumps({"task": task, "timed": timed}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])))
