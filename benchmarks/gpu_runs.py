"""One of our training runs for gpu.py. The last line of output is the result, as JSON.

    python benchmarks/gpu_runs.py task FOLDER TASK
    python benchmarks/gpu_runs.py timed FOLDER WARMUP_STEPS [OVERRIDES]

The variable NEEDS_GPU must be set. Unless it is empty, the run fails if there is no GPU.
"""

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

NO_LOGGER_OR_PICTURES = ("logger=none", "trainer.pictures=0")
SHORT_RUN = ("batch_size=8", "trainer.max_steps=8", "trainer.evaluate_every=4", "schedule=constant")
TASKS = {
    "classify": "dataset=cifar aug=strong",
    "multilabel": "dataset=image_table task=multilabel",
    "regress": "dataset=image_table task=regress",
    "segment": "dataset=image_masks",
    "bands": "dataset=satellite aug=strong",
    "detect": "dataset=image_boxes aug=mosaic",
    "instances": "dataset=image_instances",
    "restore": "dataset=degraded",
    "landmarks": "dataset=landmarks",
    "glyph": "dataset=fonts",
    "gan": "dataset=anime_tags",
}


def check_exact_resume(folder: Path, overrides: tuple[str, ...]) -> None:
    """Train deterministically, resume from the middle, and exit unless both runs end the same."""
    run = pipelines.train(*overrides, "trainer.deterministic=true", folder=folder)
    last_checkpoint = run.path / "checkpoints/last.npz"
    expected_arrays = dict(np.load(last_checkpoint))

    # Without these two checkpoints, the run resumes from the one before the last.
    last_checkpoint.unlink(missing_ok=True)
    (run.path / "checkpoints/best.npz").unlink(missing_ok=True)
    run.folder.update_results(status="interrupted")
    pipelines.train(f"resume={run.path}")

    resumed_arrays = np.load(last_checkpoint)
    for key, expected in expected_arrays.items():
        if not np.array_equal(expected, resumed_arrays[key]):
            raise SystemExit("The resumed run's checkpoint differs from the uninterrupted run's.")


def check_task(folder: Path, name: str) -> str:
    """Train and export a task with its defaults, check that it resumes, and return a summary."""
    overrides = (*TASKS[name].split(), *SHORT_RUN, *NO_LOGGER_OR_PICTURES)
    run = pipelines.train(*overrides, folder=folder / "default")

    export_formats = ["savedmodel"]
    if importlib.util.find_spec("tf2onnx"):
        export_formats.append("onnx")
    for export_format in export_formats:
        run.export(format=export_format)

    check_exact_resume(folder / "deterministic", overrides)

    precision = run.folder.read_record()["precision"]
    summary = f"trains in {precision}, resumes bit for bit, exports {' and '.join(export_formats)}"
    # The log has this word only if XLA could not compile the training step or the evaluation.
    if "compiled" in run.folder.log_path.read_text():
        summary += ", but not all of it compiles"
    return summary


def time_training(folder: Path, warmup_steps: int, *overrides: str) -> dict[str, object]:
    """Train, and return the seconds per step, the fraction spent waiting for input, and more.

    The time runs from the end of the warm-up to the end of the last step, and includes logging and
    saving. This patches `TrainStep.run` for the rest of the process.
    """
    from pipelines.training.train_step import StepResults, TrainStep

    original_run = TrainStep.run
    end_times = []
    end_steps = []
    idle_seconds = []

    def run_and_record(
        train_step: TrainStep, first_step: int, step_count: int, wants_to_stop: bool
    ) -> StepResults:
        results = original_run(train_step, first_step, step_count, wants_to_stop)
        if first_step + step_count >= warmup_steps:
            end_times.append(time.perf_counter())
            end_steps.append(first_step + step_count)
            idle_seconds.append(results.idle_seconds)
        return results

    TrainStep.run = run_and_record
    run = pipelines.train(*overrides, *NO_LOGGER_OR_PICTURES, folder=folder)

    seconds = np.ptp(end_times)
    return {
        "step_seconds": seconds / np.ptp(end_steps),
        # The first recorded call is the end of the warm-up, so its wait is left out.
        "input_wait": sum(idle_seconds[1:]) / seconds,
        "steps": end_steps[-1],
        "precision": run.folder.read_record()["precision"],
        "accuracy": run.results["metrics"].get("val/accuracy"),
    }


def main(command: str, folder: str, *arguments: str) -> None:
    """Run the `task` or `timed` command, and print its result as JSON."""
    runtime.start()
    import tensorflow as tf

    if os.environ["NEEDS_GPU"] and not tf.config.get_visible_devices("GPU"):
        raise SystemExit(describe_unused_gpu())

    if command == "task":
        print(json.dumps(check_task(Path(folder), *arguments)))
    elif command == "timed":
        warmup_steps, *overrides = arguments
        print(json.dumps(time_training(Path(folder), int(warmup_steps), *overrides)))
    else:
        raise SystemExit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
