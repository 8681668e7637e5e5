"""Lists the machine's NVIDIA GPUs through nvidia-smi, without TensorFlow."""

import os
import subprocess

from pipelines.core.errors import describe_missing_extra

QUERY = ("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")


def list_nvidia_gpus() -> list[str]:
    """Return a line with each GPU's name, memory and driver, or no lines if nvidia-smi fails."""
    try:
        result = subprocess.run(QUERY, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return result.stdout.strip().splitlines()


def describe_unused_gpu() -> str | None:
    """Return a warning that TensorFlow cannot use the GPU. Call it when TensorFlow has found none.

    Return None if the machine has no NVIDIA GPU, or if the user has hidden it on purpose.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    gpus = list_nvidia_gpus()
    if not gpus:
        return None
    return (
        f"This machine has a GPU ({gpus[0]}) that TensorFlow cannot use, so this runs on the CPU. "
        f"{describe_missing_extra('CUDA', 'gpu')}. If that is installed already, set "
        "TF_CPP_MIN_LOG_LEVEL=0 to see what TensorFlow is missing. To use the CPU on purpose, set "
        "CUDA_VISIBLE_DEVICES=-1."
    )
