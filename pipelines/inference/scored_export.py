"""An export as a model to score: a task of its kind, whose predictions come from the export."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from pipelines.config import composing, grammar, saved
from pipelines.core import Batch, Schema, UserError, log, runtime
from pipelines.inference.export_model import load_network
from pipelines.inference.exports.record import read_export_record
from pipelines.inference.trained import ScorableModel, TrainedModel
from pipelines.standalone.runtimes import choose_runtime
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    from pipelines.tasks import Task

SAVED_GROUPS = ("dataset", "task", "model")
TUNED_KEYS = ("threshold", "thresholds", "at_least_one")


def describe_scoring(models: Sequence[TrainedModel]) -> dict[str, Any]:
    """Return what export.json stores so that the export can be scored without its run."""
    first = models[0]
    config = {group: first.experiment.config[group] for group in SAVED_GROUPS}
    config["dataset"] = config["dataset"] | {"root": None}
    record = first.run.read_record()
    return {
        "config": config,
        "schema": asdict(first.schema),
        "dataset": record["origin"]["choices"].get("dataset"),
        "run_ids": [model.run.read_record().get("id") for model in models],
    }


class ScoredExport(ScorableModel):
    """An export's network in its own runtime, behind the run's task and validation pipeline."""

    needs_eager = True

    def __init__(
        self,
        folder: Path,
        overrides: Sequence[str],
        runtime_name: str | None,
        config_dir: Path | None,
    ) -> None:
        """Open an export, and find its run if that still exists, to know what it trained on."""
        self.path = folder.expanduser().absolute()
        self.record = read_export_record(self.path)
        self.runtime = self._choose_runtime(runtime_name)
        self.source_runs = self._find_source_runs()
        self.run = self.source_runs[0] if self.source_runs else None
        for key in map(grammar.get_override_key, overrides):
            if key.split(".")[0] not in ("dataset", "loader"):
                raise UserError(f"{key} cannot be changed in an export. Leave it out.")

        config, schema, origin = self._read_scoring()
        if config["model"]["_target_"].endswith(".Pretrained"):
            # The task's own network is never run, so any small one that needs no files will do.
            config["model"] = composing.compose(["model=small_resnet"])["model"]
        config = composing.compose(["aug=none", "loader.normalization=raw"]) | config

        # The export normalizes by itself, and raw values lead back to exactly the same pixels.
        fields = {
            name: replace(spec, normalization="raw") if spec.normalization else spec
            for name, spec in schema.fields.items()
        }
        super().__init__(config, replace(schema, fields=fields), origin, overrides, config_dir)
        runtime.start()

    def load_weights(self, task: "Task") -> None:
        """Make a task take its predictions from the export, with the export's thresholds."""
        if self.runtime == "savedmodel":
            self._require_frames_pass_unchanged(task)
        network = load_network(self.path, self.record, self.runtime)

        def run_network(**inputs: Any) -> Batch:
            """Run the export on a batch of tensors."""
            return network({name: np.asarray(values) for name, values in inputs.items()})

        vars(task)["predict"] = partial(task.predict_with_export, run_network)
        task.tuned = {key: self.record[key] for key in TUNED_KEYS if key in self.record}

    def _choose_runtime(self, requested: str | None) -> str:
        """Return the requested format, or else the first of ONNX, LiteRT and the SavedModel."""
        formats = self.record["formats"]
        if "savedmodel" in formats and (requested == "savedmodel" or len(formats) == 1):
            return "savedmodel"
        return choose_runtime(formats, requested)

    def _find_source_runs(self) -> list[RunFolder]:
        """Return the runs that the export was made from, or none if any is no longer there."""
        paths = [Path(source["run"]) for source in self.record.get("runs", [self.record])]
        run_ids = self.record.get("scoring", {}).get("run_ids")
        # An export that is inside its run's folder may have moved together with it.
        for candidates in ([self.path.parent], paths):
            with suppress(UserError):
                runs = [RunFolder.from_existing(path) for path in candidates]
                ids = [run.read_record().get("id") for run in runs]
                if len(runs) == len(paths) and run_ids in (None, ids):
                    return runs

        log.warning(
            "The run of %s is no longer there, so examples that it trained on cannot be left out.",
            self.path,
        )
        return []

    def _read_scoring(self) -> tuple[dict[str, Any], Schema, dict[str, Any]]:
        """Return the config's dataset, task and model, the schema, and the origin."""
        if self.run:
            origin = self.run.read_record()["origin"]
            config = saved.read_config(self.run, self.record["overrides"], origin["choices"])
            return {group: config[group] for group in SAVED_GROUPS}, self.run.read_schema(), origin

        if "scoring" not in self.record:
            raise UserError(
                f"{self.path} is from an earlier release, and can be scored only while its run "
                "exists. Put it in that run's folder."
            )
        scoring = self.record["scoring"]
        origin = {"import_path": [], "choices": {"dataset": scoring["dataset"]}}
        return scoring["config"], TypeAdapter(Schema).validate_python(scoring["schema"]), origin

    def _require_frames_pass_unchanged(self, task: "Task") -> None:
        """Raise UserError if a SavedModel would resize the images that are already framed."""
        from pipelines.loading.preprocessing import preprocess_image

        dataset = self.dataset
        loader = dataset.loading_parts.images
        frame = None if task.is_dense else dataset.frame(lambda: self.schema.fixed_size)
        shape = 67, 93, loader.input_spec.channels or 1
        noise: np.ndarray = np.random.default_rng(0).integers(0, 256, shape)
        noise = noise.astype(loader.input_spec.pixel_type)
        framed, _ = preprocess_image(noise, loader, frame)
        if not np.array_equal(preprocess_image(framed, loader, frame)[0], framed, equal_nan=True):
            raise UserError(
                f"The SavedModel in {self.path} cannot take validation's images, as it would "
                "resize them again. It holds its run's network unchanged, so name that run."
            )
