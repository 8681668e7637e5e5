"""Starts TensorFlow quietly, with the settings that make a run reproducible bit for bit."""

import ctypes
import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from pipelines.core.parallel import count_cores

# The parameters of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3

STDERR_FD = 2


@dataclass(frozen=True)
class Numerics:
    """TensorFlow's thread count, and whether it uses oneDNN.

    A change to either one changes the order of sums, so a resumed run restores both.
    """

    threads: int
    onednn: bool

    @classmethod
    def choose(cls, threads: int | None = None) -> "Numerics":
        """Return the thread count and oneDNN setting to run TensorFlow with.

        The count is `threads` if given. Otherwise both come from the environment or the machine.
        """
        onednn_default = "1" if platform.machine() == "x86_64" else "0"
        onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS", onednn_default) not in ("0", "false")

        if not threads:
            threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0))
        if not threads:
            threads = count_cores()
        return cls(threads, onednn)


def import_tensorflow(numerics: Numerics | None = None) -> None:
    """Import TensorFlow quietly, and set how host and GPU memory are allocated.

    Threads and devices are left alone, so this is safe to call inside someone else's program.
    """
    keep_freed_memory()
    # Without this, the first op takes all of a GPU's memory. TensorFlow reads it when that op runs.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" in sys.modules:
        return

    if numerics:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(numerics.onednn))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with silence_stderr():
        import tensorflow as tf

        tf.config.list_physical_devices()


def start(numerics: Numerics | None = None, cpu_devices: int = 1) -> Numerics:
    """Import TensorFlow, set its threads and CPU devices, and return the settings in effect.

    These may differ from `numerics` if TensorFlow was already running.
    """
    numerics = numerics or Numerics.choose()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" in sys.modules:
        import_tensorflow(numerics)
    else:
        with _exclude_from_garbage_collection():
            import_tensorflow(numerics)
    import tensorflow as tf

    # TensorFlow's warnings are only about retracing and the internals of strategies.
    tf.get_logger().setLevel(logging.ERROR)

    # Devices and threads cannot be changed once TensorFlow has run anything.
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(numerics.threads)
        if cpu_devices > 1:
            logical_devices = [tf.config.LogicalDeviceConfiguration()] * cpu_devices
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, logical_devices)
    return Numerics.choose(tf.config.threading.get_intra_op_parallelism_threads())


@contextmanager
def _exclude_from_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, and make it ignore every object that exists after the block.

    Importing TensorFlow leaves 600,000 lasting objects, which every collection would walk again.
    """
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def use_deterministic_ops(enabled: bool) -> Iterator[None]:
    """Make TensorFlow's ops deterministic during the block, if `enabled` is true.

    Keep the block short: a tf.data iterator that is created in it loads only one batch at a time.
    """
    from tensorflow.python.framework import config

    must_switch = enabled and not config.is_op_determinism_enabled()
    if must_switch:
        config.enable_op_determinism()
    try:
        yield
    finally:
        if must_switch:
            config.disable_op_determinism()


def place_on_host() -> AbstractContextManager[None]:
    """Return a context in which ops run on the CPU.

    Without it, TensorFlow would copy each small op's input to a GPU, and its result back.
    """
    import tensorflow as tf

    return tf.device("/device:CPU:0")


def return_freed_memory() -> None:
    """Make glibc return its freed memory to the operating system.

    Call this after a peak that will not come again, such as that of reading a long table.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse, unless MALLOC_TRIM_THRESHOLD_ is set.

    By default, glibc returns each large tensor's memory to the kernel, and page-faults it in again
    in the next step. That can cost more than computing a batch.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_TOP_PAD, 256 << 20)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)


@contextmanager
def silence_stderr() -> Iterator[None]:
    """Capture the process's stderr during the block, and then print only TensorFlow's errors.

    Start-up banners and model converters ignore TensorFlow's log level. Everything is printed if
    the block raises, or if TF_CPP_MIN_LOG_LEVEL is 0.
    """
    print_all = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
    sys.stderr.flush()
    original_fd = os.dup(STDERR_FD)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), STDERR_FD)
        try:
            yield
        except Exception:
            print_all = True
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original_fd, STDERR_FD)
            os.close(original_fd)

            captured.seek(0)
            lines = [line for line in captured if print_all or _is_error(line)]
            os.write(STDERR_FD, b"".join(lines))


def _is_error(line: bytes) -> bool:
    """Return whether a line of TensorFlow's log is an error, other than that there is no GPU."""
    is_about_absent_gpu = b"cuInit" in line and not os.path.exists("/dev/nvidiactl")
    return line.startswith((b"E0", b"F0")) and not is_about_absent_gpu
