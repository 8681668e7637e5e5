"""The `pipelines doctor` command."""

import shlex
from pathlib import Path

from pydantic import PositiveFloat

from pipelines.config.composing import compose
from pipelines.core import gpus, runtime
from pipelines.core.parallel import count_cores
from pipelines.io import cache_folder
from pipelines.runs.experiment import Experiment
from pipelines.tracking.provenance import collect_provenance
from pipelines.tracking.wandb_logger import describe_login_state

SHOWN_PACKAGES = ("image-pipelines", "tensorflow", "keras", "numpy", "hydra-core", "wandb")


def doctor(
    *, overrides: list[str], seconds: PositiveFloat = 5, config_dir: Path | None = None
) -> None:
    """Usage: pipelines doctor [OPTIONS] [OVERRIDES]

    Prints the package versions, the devices, the cache's folder and whether W&B is logged in. Then
    measures the images per second of data loading alone, of the training step alone, and of both,
    and says which is the bottleneck. Paste all of it into a bug report; it holds no API keys.

      seconds=NUMBER        how long each of the three measurements takes; default: 5
      --config-dir FOLDER   a folder of your own config files; default: none
      OVERRIDES             the data and model to measure, as for `pipelines train`; for example,
                            dataset=image_folder batch_size=128
    """
    _print_environment()

    experiment = Experiment(compose(overrides, config_dir))
    _print_line("overrides", shlex.join(overrides) or "none")
    experiment.check_root()
    numerics = runtime.start(experiment.choose_numerics(), experiment.trainer.cpu_devices)
    import tensorflow as tf

    from pipelines.runs.previews import measure_throughput

    devices = ", ".join(device.name.partition(":")[2] for device in tf.config.get_visible_devices())
    _print_line("devices", f"{devices}; {numerics.threads} thread(s), oneDNN {numerics.onednn}")

    rates = {}
    for name, rate in measure_throughput(experiment, seconds):
        rates[name] = rate
        _print_line(name, f"{rate:,.0f} images/s")
    is_loader_slower = rates["loader alone"] < rates["step alone"]
    _print_line("bottleneck", "the loader" if is_loader_slower else "the step")


def _print_environment() -> None:
    """Print the facts that do not need TensorFlow: the system, versions, GPUs, cache and W&B."""
    provenance = collect_provenance()
    system = f"Python {provenance['python']} on {provenance['platform']}, {count_cores()} cores"
    versions = [f"{name} {provenance['packages'].get(name, 'missing')}" for name in SHOWN_PACKAGES]
    _print_line("system", system)
    _print_line("versions", ", ".join(versions))
    _print_line("NVIDIA GPUs", "; ".join(gpus.list_nvidia_gpus()) or "none")

    free_bytes = cache_folder.get_free_bytes()
    disk_space = f"{free_bytes / 1e9:.1f} GB free" if free_bytes else "cannot be written"
    _print_line("cache", f"{cache_folder.get_cache_dir()}, {disk_space}")
    _print_line("W&B", describe_login_state())


def _print_line(label: str, text: str) -> None:
    """Print a label and its text in two columns, at once, since the next line may take a while."""
    print(f"{label:<14}{text}", flush=True)
