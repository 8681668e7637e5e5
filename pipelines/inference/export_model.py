"""An export, loaded in its own runtime to predict with. Only a SavedModel needs TensorFlow."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt, TypeAdapter

from pipelines.config import grammar
from pipelines.config.instantiate import validate_value
from pipelines.core import Batch, FieldSpec, Kind, Probability, Schema, UserError, runtime
from pipelines.core.raster import Raster
from pipelines.core.settings import LoaderSettings
from pipelines.inference import inputs
from pipelines.inference.exports.record import MARKER_FILE, read_export_record
from pipelines.inference.loaded import LoadedModel
from pipelines.inference.predicting import Predicting
from pipelines.io import outputs, storage
from pipelines.io.decoding import Decoder
from pipelines.output_types import OUTPUT_TYPES
from pipelines.output_types.base import NamedInputs
from pipelines.standalone.dense import DenseModel
from pipelines.standalone.export import build_model
from pipelines.standalone.model import Model
from pipelines.standalone.rasters import RasterReader
from pipelines.standalone.reading import ImageReader
from pipelines.standalone.runtimes import GPU_PROVIDERS, LOADERS, Network, choose_runtime, load_onnx

RuntimeName = Literal["onnx", "litert", "savedmodel"]
# The settings that an override may change, with the type of each. The rest is fixed in the model.
OVERRIDABLE_SETTINGS: dict[str, Any] = {
    "loader.on_bad_file": Literal["error", "skip"],
    "loader.max_bad_share": Probability,
    "dataset.exif": bool,
    "dataset.white_level": PositiveInt,
    "dataset.nodata": float | Literal["none"],
    "dataset.max_pixels": PositiveInt,
}


class Export(Predicting):
    """An export's folder, as `open_export` returns it. It predicts as the run did."""

    def __init__(
        self, folder: str | Path, overrides: Sequence[str] = (), runtime: RuntimeName | None = None
    ) -> None:
        """Read export.json, and store the overrides and the choice of runtime."""
        self.path = Path(folder).expanduser().absolute()
        self._record = read_export_record(self.path)
        self._overrides = list(overrides)
        self._requested_runtime = runtime
        self._loaded: ExportModel | None = None

    def __repr__(self) -> str:
        """Show the export's folder and its formats."""
        return f"<Export {self.path}: {', '.join(self._record['formats'])}>"

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a prediction's probabilities or values, in their order."""
        return tuple(self._record["classes"])

    @property
    def runtime(self) -> str:
        """The format that is run: the one asked for, or else ONNX, LiteRT or the SavedModel."""
        record, requested = self._record, self._requested_runtime
        formats = record["formats"]
        if "images" not in record["inputs"]:
            raise UserError(f"{self.path} takes no image. Name the run that it was exported from.")

        needs_tensorflow = record["no_script"] or list(formats) == ["savedmodel"]
        prefers_savedmodel = requested == "savedmodel" or (needs_tensorflow and not requested)
        if prefers_savedmodel and "savedmodel" in formats:
            return "savedmodel"
        if record["no_script"]:
            raise UserError(
                f"{self.path} cannot run by itself, because {record['no_script']}. Name its run, "
                "or export that with format=savedmodel."
            )
        return choose_runtime(formats, requested)

    def load(self) -> "ExportModel":
        """Return the loaded model, which is kept for later calls."""
        if self._loaded is None:
            self._loaded = ExportModel(self.path, self._record, self.runtime, self._overrides)
        return self._loaded


class ExportModel(LoadedModel):
    """The model of predict.py, behind the project's own readers and writers of files."""

    def __init__(
        self, folder: Path, record: dict[str, Any], runtime: str, overrides: Sequence[str]
    ) -> None:
        """Load one format of an export, as its export.json describes it."""
        self.folder = self.assets_dir = folder
        self.name = folder.parent.name if folder.name == "export" else folder.name
        self.record = record
        self.runtime = runtime
        self.overrides = list(overrides)
        self.default_threshold = record["default_threshold"]

        settings = _parse_overrides(overrides)
        raster = (
            TypeAdapter(Raster).validate_python(record["raster"]) if "raster" in record else None
        )
        reading = record["reading"] | settings["dataset"] | {"raster": raster}
        self.decoder = Decoder(**reading | {"background": tuple(reading["background"])})
        self.loader = LoaderSettings(**settings["loader"])
        self.output_type = OUTPUT_TYPES[record["output_type"]](_build_schema(record, raster))

        description = record["formats"][runtime]
        self.model = self._build_model(load_network(folder, record, runtime))

        # A SavedModel gets whole originals, and resizes them itself.
        takes_originals = description["inputs"]["images"]["shape"][1] is None
        self.batch_size = 1 if takes_originals else 16
        self.accepts_scenes = self.model.takes_any_size and not record["has_steps"]
        if isinstance(self.model, DenseModel) and runtime == "savedmodel" and record["has_steps"]:
            self.model = replace(self.model, tile_margin=0)

    @cached_property
    def single_core_model(self) -> Model | None:
        """An ONNX model that runs on the CPU, loaded again with one thread. Otherwise None."""
        if self.runtime != "onnx":
            return None
        import onnxruntime

        if set(GPU_PROVIDERS) & set(onnxruntime.get_available_providers()):
            return None
        load = partial(load_onnx, threads=1)
        return self._build_model(load_network(self.folder, self.record, "onnx", load))

    def list_images(self, path: Path) -> NamedInputs:
        """Return the images in a folder, those that a list names, or a single image file."""
        return inputs.list_images(path, [Path(name) for name in self.record["band_folders"]])

    def describe_source(self) -> dict[str, Any]:
        """Return the export's folder, its runtime, the overrides and the tuned thresholds."""
        tuned = {key: value for key, value in self.record.items() if key.startswith("threshold")}
        source = {"export": str(self.folder), "runtime": self.runtime, "overrides": self.overrides}
        return {"format": outputs.FORMAT, **source, **tuned}

    def _build_model(self, network: Network) -> Model:
        """Return the output type's model around one of the export's networks."""
        record = self.record
        reader = RasterReader(raster=record["raster"]) if "raster" in record else ImageReader()
        return build_model(record, self.runtime, network, self.output_type.model_class, reader)


def is_export(folder: Path) -> bool:
    """Return whether a folder was written by `pipelines export`."""
    return (folder / MARKER_FILE).is_file()


def load_network(
    folder: Path,
    record: dict[str, Any],
    runtime: str,
    load: Callable[[Path], Network] | None = None,
) -> Network:
    """Load one format of an export, by default as predict.py does. Raise UserError if damaged."""
    description = record["formats"][runtime]
    path = folder / description.get("file", "saved_model.pb")
    try:
        if runtime == "savedmodel":
            network = load_savedmodel(folder)
        else:
            network = (load or LOADERS[runtime])(path)
    except OSError:
        raise
    except Exception as error:  # The runtimes' errors have no common type.
        raise storage.DamagedFileError(path, str(error).strip().partition("\n")[0]) from error

    is_from_earlier_release = "latency" not in description
    if is_from_earlier_release and runtime == "onnx" and "raster" in record:
        return partial(_run_without_missing_values, network, folder)
    return network


def load_savedmodel(folder: Path) -> Network:
    """Load a SavedModel in TensorFlow."""
    runtime.import_tensorflow()
    import tensorflow as tf

    saved_model = tf.saved_model.load(str(folder))

    def run_network(batch: Batch) -> Batch:
        """Run the model on a batch, and return its outputs as arrays."""
        tensors = {name: tf.constant(values) for name, values in batch.items()}
        results = saved_model.signatures["serving_default"](**tensors)
        return {name: result.numpy() for name, result in results.items()}

    return run_network


def _run_without_missing_values(network: Network, folder: Path, batch: Batch) -> Batch:
    """Run an ONNX model that would spread NaN. Raise UserError if the batch has any."""
    if np.isnan(batch["images"]).any():
        raise UserError(
            f"An image has missing pixels, and the ONNX model in {folder} is from a release that "
            "got the pixels around those wrong. Export its run again, with overwrite=true."
        )
    return network(batch)


def _parse_overrides(overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the values of an export's overrides, under "dataset" and "loader"."""
    settings: dict[str, dict[str, Any]] = {"dataset": {}, "loader": {}}
    for override in overrides:
        key = grammar.get_override_key(override)
        if key not in OVERRIDABLE_SETTINGS:
            raise UserError(
                f"An export has no setting {key}. It takes {', '.join(OVERRIDABLE_SETTINGS)}. To "
                "change any other, give it to `pipelines export`."
            )
        group, name = key.split(".")
        text = override.partition("=")[2]
        settings[group][name] = validate_value(text, OVERRIDABLE_SETTINGS[key], key)
    return settings


def _build_schema(record: dict[str, Any], raster: Raster | None) -> Schema:
    """Return as much of the run's schema as an output type needs: its names and its raster."""
    names = tuple(record["classes"])
    fields = {"image": FieldSpec(Kind.INPUT, channels=record["reading"]["channels"], raster=raster)}
    shapes = {}
    for name in record["outputs"].keys() & {"tags", "value"}:
        fields[name] = FieldSpec(Kind.VALUE, classes=names)
        shapes[name] = tuple(record["outputs"][name]["shape"][1:])
    if "mask" in record["outputs"]:
        ignored = record["postprocessing"].get("ignored", 255)
        fields["mask"] = FieldSpec(Kind.MASK, dtype="int32", fill=ignored, classes=names)
    return Schema(fields=fields, size=None, shapes=shapes, classes=names)
