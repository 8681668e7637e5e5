"""NVIDIA GPUs, as their driver sees them."""

import os
import subprocess

from pipelines.core.errors import missing_extra

QUERY = ("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")


def nvidia_gpus() -> list[str]:
    """Each one's name, memory and driver."""
    try:
        listed = subprocess.run(QUERY, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listed.stdout.strip().splitlines()


def unused_gpu_warning() -> str | None:
    """For when TensorFlow has found none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not (gpus := nvidia_gpus()):
        return None
    return (
        f"This machine has a GPU ({gpus[0]}) that TensorFlow cannot use, so this runs on the CPU. "
        f"{missing_extra('CUDA', 'gpu')}. If that is done, TF_CPP_MIN_LOG_LEVEL=0 shows what "
        "TensorFlow lacks. CUDA_VISIBLE_DEVICES=-1 chooses the CPU."
    )
