import shlex
import shutil
from pathlib import Path

from pydantic import PositiveFloat

from pipelines.config.composing import compose
from pipelines.runs.experiment import Experiment
from pipelines.system import cache_folder, gpus, runtime
from pipelines.system.parallel import cores
from pipelines.tracking.provenance import provenance
from pipelines.tracking.wandb_logger import login_state

PACKAGES = ("image-pipelines", "tensorflow", "keras", "numpy", "hydra-core", "wandb")


def doctor(
    *, overrides: list[str], seconds: PositiveFloat = 5, config_dir: Path | None = None
) -> None:
    """Usage: pipelines doctor [seconds=5] [OVERRIDES]

    Prints the versions, the devices, the cache and the W&B login. It then times the loader alone,
    the step alone and both, for so many seconds each. Takes the overrides of `pipelines train`.
    Paste all of it into a bug report; it holds no keys.
    """
    made_with = provenance()
    versions = (f"{name} {made_with['packages'].get(name, 'missing')}" for name in PACKAGES)
    _show("system", f"Python {made_with['python']} on {made_with['platform']}, {cores()} cores")
    _show("versions", ", ".join(versions))
    _show("NVIDIA GPUs", "; ".join(gpus.nvidia_gpus()) or "none")
    cache, room = cache_folder.cache_dir(), "cannot be written"
    if cache_folder.is_writable():
        room = f"{shutil.disk_usage(cache).free / 1e9:.1f} GB free"
    _show("cache", f"{cache}, {room}")
    _show("W&B", login_state())
    experiment = Experiment(compose(overrides, config_dir))
    _show("overrides", shlex.join(overrides) or "none")
    experiment.check_root()
    numerics = runtime.start(experiment.numerics(), experiment.trainer.cpu_devices)
    import tensorflow as tf

    from pipelines.runs.timing import images_per_second

    found = ", ".join(
        each.name.rpartition("device:")[2] for each in tf.config.get_visible_devices()
    )
    _show("devices", f"{found}; {numerics.threads} thread(s), oneDNN {numerics.onednn}")
    rates = {}
    for name, rate in images_per_second(experiment, seconds):
        rates[name] = rate
        _show(name, f"{rate:,.0f} images/s")
    _show(
        "the limit is", "the loader" if rates["loader alone"] < rates["step alone"] else "the step"
    )


def _show(name: str, text: str) -> None:
    print(f"{name:<14}{text}", flush=True)
