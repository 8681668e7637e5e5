import shlex
from pathlib import Path

from pydantic import PositiveFloat

from pipelines.config.composing import compose
from pipelines.core import gpus, runtime
from pipelines.core.parallel import cores
from pipelines.io import cache_folder
from pipelines.runs.experiment import Experiment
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
    free = cache_folder.free_bytes()
    room = f"{free / 1e9:.1f} GB free" if free else "cannot be written"
    _show("cache", f"{cache_folder.cache_dir()}, {room}")
    _show("W&B", login_state())
    experiment = Experiment(compose(overrides, config_dir))
    _show("overrides", shlex.join(overrides) or "none")
    experiment.check_root()
    numerics = runtime.start(experiment.numerics(), experiment.trainer.cpu_devices)
    import tensorflow as tf

    from pipelines.runs.previews import images_per_second

    found = ", ".join(each.name.partition(":")[2] for each in tf.config.get_visible_devices())
    _show("devices", f"{found}; {numerics.threads} thread(s), oneDNN {numerics.onednn}")
    rates = {}
    for name, rate in images_per_second(experiment, seconds):
        rates[name] = rate
        _show(name, f"{rate:,.0f} images/s")
    is_waiting = rates["loader alone"] < rates["step alone"]
    _show("the limit is", "the loader" if is_waiting else "the step")


def _show(name: str, text: str) -> None:
    print(f"{name:<14}{text}", flush=True)
