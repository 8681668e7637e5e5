"""Running an exported network with onnxruntime or LiteRT."""

import importlib.util
import os
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from pipelines.standalone.common import Arrays, UserError

Network = Callable[[Arrays], Arrays]  # It takes and returns a batch.
RUNTIME_MODULES = {"onnx": "onnxruntime", "litert": "ai_edge_litert"}
# onnxruntime uses the first of these that it has, and the CPU for what that one cannot do.
GPU_PROVIDERS = ("CUDAExecutionProvider", "ROCMExecutionProvider", "DmlExecutionProvider")


def choose_runtime(formats: Collection[str], requested: str | None) -> str:
    """Return the requested runtime, or else the first one that an export has and is installed."""
    if requested and requested not in formats:
        raise UserError(f"This export has no {requested} model, only {', '.join(formats)}.")
    names = [name for name in RUNTIME_MODULES if name in formats and requested in (None, name)]
    for name in names:
        if importlib.util.find_spec(RUNTIME_MODULES[name]):
            return name
    packages = " or ".join(RUNTIME_MODULES[name].replace("_", "-") for name in names)
    raise UserError(f"This model needs {packages}. Install it with pip.")


def load_onnx(
    path: Path, gpu_providers: Collection[str] = GPU_PROVIDERS, threads: int = 0
) -> Network:
    """Load an ONNX model, on a GPU if onnxruntime has one. With 0 threads, a call has all cores."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # Threads that spin while they wait would take the cores from decoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    gpus = [name for name in gpu_providers if name in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(path, options, [*gpus, "CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(names, batch), strict=True))


def load_litert(path: Path) -> Network:
    """Load a LiteRT model, on all of the CPU's cores."""
    from ai_edge_litert.interpreter import Interpreter

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    runner = Interpreter(model_content=path.read_bytes(), num_threads=cores).get_signature_runner()
    lock = threading.Lock()

    def run_network(batch: Arrays) -> Arrays:
        """Run the model on a batch. The interpreter holds its tensors, so threads take turns."""
        with lock:
            return runner(**batch)

    return run_network


LOADERS: dict[str, Callable[[Path], Network]] = {"onnx": load_onnx, "litert": load_litert}
