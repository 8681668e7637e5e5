"""Starting TensorFlow: quietly, and with the settings that decide a run's bits."""

import ctypes
import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from pipelines.core.parallel import cores


@dataclass(frozen=True)
class Numerics:
    """Sums run in another order when either changes, so a resumed run restores both."""

    threads: int
    onednn: bool

    @classmethod
    def choose(cls, threads: int | None = None) -> "Numerics":
        by_default = "1" if platform.machine() == "x86_64" else "0"
        onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS", by_default) not in ("0", "false")
        return cls(threads or int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or cores(), onednn)


def import_tensorflow(numerics: Numerics | None = None) -> None:
    """For use inside someone else's program: it leaves threads and devices alone."""
    keep_freed_memory()
    # Or the first op takes all of a GPU's memory. TensorFlow reads this when that op runs.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" in sys.modules:
        return
    if numerics:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(numerics.onednn))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with held_stderr():
        import tensorflow as tf

        tf.config.list_physical_devices()


def start(numerics: Numerics | None = None, cpu_devices: int = 1) -> Numerics:
    """Returns what is in force, which differs where TensorFlow was running already."""
    numerics = numerics or Numerics.choose()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with nullcontext() if "tensorflow" in sys.modules else _out_of_collections():
        import_tensorflow(numerics)
    import tensorflow as tf

    # Its warnings are about retracing and strategies' internals.
    tf.get_logger().setLevel(logging.ERROR)
    # Devices and threads are fixed once TensorFlow has run anything.
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(numerics.threads)
        if cpu_devices > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * cpu_devices
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, parts)
    return Numerics.choose(tf.config.threading.get_intra_op_parallelism_threads())


@contextmanager
def _out_of_collections() -> Iterator[None]:
    """The import leaves 600,000 lasting objects, which every collection would walk again."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """Only for a while: a tf.data iterator that is made in it would load one batch at a time."""
    from tensorflow.python.framework import config

    is_new = wanted and not config.is_op_determinism_enabled()
    if is_new:
        config.enable_op_determinism()
    try:
        yield
    finally:
        if is_new:
            config.disable_op_determinism()


def on_host() -> AbstractContextManager[None]:
    """TensorFlow would send each small op's input to a GPU, and its result back."""
    import tensorflow as tf

    return tf.device("/device:CPU:0")


def return_freed_memory() -> None:
    """After a peak that will not come again, such as that of reading a long table."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faults it in again next step.

    That can cost more than computing a batch. Setting MALLOC_TRIM_THRESHOLD_ turns this off.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(top_pad, 256 << 20)
        mallopt(mmap_threshold, 32 << 20)


@contextmanager
def held_stderr() -> Iterator[None]:
    """Banners and converters ignore TensorFlow's log level. Its errors are passed on."""
    replay = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            replay = True
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            os.write(2, b"".join(line for line in held if replay or _is_error(line)))


def _is_error(line: bytes) -> bool:
    no_gpu_here = b"cuInit" in line and not os.path.exists("/dev/nvidiactl")
    return line.startswith((b"E0", b"F0")) and not no_gpu_here
