"""What a release must keep, read through its public surface alone.

With a release on PYTHONPATH, `python tests/released/pins.py FOLDER` writes its pins there.
"""

import hashlib
import importlib
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import yaml

import pipelines

PACKAGES = ["", ".datasets", ".transforms", ".models", ".tasks", ".training", ".tracking"]
PRESETS = ["none", "flip", "light", "standard", "strong", "randaugment", "mix", "color_distort"]
SIZES = {
    "cifar": [],
    "image_list": ["dataset.load_size=20", "dataset.crop_size=16"],
    "image_folder": ["dataset.size=16"],
    "landmarks": ["dataset.size=24"],
    "anime_faces": ["dataset.size=16"],
    "anime_tags": ["dataset.size=16"],
    "fonts": ["dataset.scale_size=18", "dataset.crop_size=16"],
    "edof_pairs": ["dataset.size=24"],
}


def processor():
    """The last bits of a float follow the vector instructions that made it."""
    features = np._core._multiarray_umath.__cpu_features__
    return " ".join(name for name in ("AVX2", "FMA3", "AVX512F", "ASIMD") if features.get(name))


def batch_pins(dataset, preset, *overrides):
    """A hash of a batch, and a projection of each float field for other processors."""
    chosen = (f"dataset={dataset}", f"aug={'none' if preset == 'val' else preset}")
    pipe = pipelines.load(*chosen, "batch_size=32", *SIZES[dataset], *overrides)
    batches = pipe.batches("val") if preset == "val" else pipe.batches("train", start_step=5)
    total, projections = hashlib.sha256(), {}
    for name, values in sorted(next(batches.as_numpy_iterator()).items()):
        content = b"\0".join(values) if values.dtype == object else values.tobytes()
        total.update(f"{name} {values.dtype} {values.shape}".encode() + content)
        if values.dtype != object:
            weights = np.random.RandomState(0).randn(values.size)
            projection = values.ravel() @ weights / np.linalg.norm(values.ravel().astype(float))
            projections[name] = round(float(projection), 4)
    return {"sha256": total.hexdigest()[:32], "projections": projections}


def public_names():
    """Each name in an `__all__`, with its arguments."""
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(f"pipelines{package}")
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = arguments(getattr(module, name))
    return found


def arguments(public):
    if hasattr(public, "__members__"):
        return " ".join(public.__members__)
    try:
        return " ".join(inspect.signature(public).parameters)
    except ValueError:  # an exception with no arguments of its own
        return ""


def config_keys():
    """The settings that each choice of each group has."""
    conf = Path(pipelines.__file__).parents[1] / "conf"
    composing = importlib.import_module("pipelines.config.composing")
    found = {}
    for path in sorted(conf.glob("*/[!_]*.yaml")):
        choice = f"{path.parent.name}={path.stem}"
        found[choice] = set(composing.flattened(composing.compose([choice])))
    shared = set.intersection(*found.values())
    own = {choice: " ".join(sorted(keys - shared)) for choice, keys in found.items()}
    return {"every choice": " ".join(sorted(shared)), **own}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    batches = {f"{d} {p}": batch_pins(d, p) for d in SIZES for p in [*PRESETS, "val"]}
    lines = [f"{json.dumps(key)}: {json.dumps(pins)}" for key, pins in batches.items()]
    lines.insert(0, f'"processor": "{processor()}"')
    (folder / "batches.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "names.yaml").write_text(yaml.safe_dump(public_names(), width=100))
    (folder / "keys.yaml").write_text(yaml.safe_dump(config_keys(), width=100))
