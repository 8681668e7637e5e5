"""A run or an ensemble, loaded in TensorFlow to predict with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Batch
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.inference.dataset_inputs import list_dataset_images
from pipelines.inference.graph import TaskGraph
from pipelines.inference.loaded import DrawHeatmap, LoadedModel
from pipelines.inference.sample_images import find_submission_images
from pipelines.inference.trained import build_output_metadata
from pipelines.output_types.base import NamedInputs, find_class_index
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.pictures.heat import draw_heatmap


class RunModel(LoadedModel):
    """A run's networks, behind the same preprocessing as in its validation."""

    batch_size = 1  # A prediction then never depends on the other images, even in its last bit.

    def __init__(self, graph: TaskGraph) -> None:
        """Take the model and the settings of its inputs from a run's graph."""
        self.graph = graph
        self.first_run = graph.models[0]
        run_count = len(graph.models)
        self.name = self.first_run.run.path.name if run_count == 1 else f"{run_count} runs"
        self.output_type = graph.output_type
        self.model = graph.output_type.model_class(
            classes=graph.task.schema.output_names,
            preprocess=graph.prepare,
            run_network=graph.run,
            input_names=list(graph.input_specs),
            output_names=graph.output_names,
            **graph.describe_postprocessing(),
        )
        self.decoder = graph.image_loader.get_decoder()
        self.loader = self.first_run.experiment.loader
        self.assets_dir = self.first_run.run.assets_dir
        self.default_threshold = graph.task.get_threshold()

        changes_pixels = graph.image_loader.geometry.changes_pixels
        self.accepts_scenes = self.model.takes_any_size and not changes_pixels

    def list_images(self, path: Path) -> NamedInputs:
        """Return the images at a path. A table or a list is read as the run's dataset would."""
        return list_dataset_images(self.graph.dataset, self.first_run.overrides, path)

    def describe_source(self) -> dict[str, Any]:
        """Return the runs, their checkpoints, the overrides and the tuned thresholds."""
        return build_output_metadata(self.graph.models) | self.graph.task.tuned

    def generate(
        self, options: PredictOptions, has_input: bool
    ) -> Iterator[tuple[str, Batch]] | None:
        """Return a generator's samples or a text's glyphs, or None if images are needed."""
        return self.graph.task.predict_without_input(self.predict_example, options, has_input)

    def predict_example(self, **inputs: Any) -> Batch:
        """Return the outputs for one example's inputs, which need not include an image."""
        if "images" in inputs:
            return self.model.predict(inputs.pop("images"), **inputs)
        outputs = self.graph.run({name: np.asarray(value)[None] for name, value in inputs.items()})
        return {name: values[0] for name, values in outputs.items()}

    def build_heatmap_drawer(self, label: str | None) -> DrawHeatmap:
        """Return a function that draws the heatmap of a class, or else of the likeliest one."""
        graph = self.graph
        functions = [task.build_heatmap_function(graph.is_on_cpu) for task in graph.tasks]
        label_index = find_class_index("label", label, self.model.classes) if label else None

        def draw(pixels: np.ndarray, rgb_pixels: Pixels, outputs: Batch) -> np.ndarray:
            """Return the RGB image with the mean of the runs' heatmaps on it."""
            top_index = self.output_type.find_top_class(outputs)
            target = top_index if label_index is None else label_index
            views = graph.preprocess(pixels)
            heatmaps = []
            for compute_heatmap, field in zip(functions, graph.fields, strict=True):
                framed_pixels, to_source = views[field]
                heatmaps.append((compute_heatmap(framed_pixels, target), np.asarray(to_source)))
            return draw_heatmap(np.asarray(rgb_pixels), heatmaps)

        return draw

    def plan_submission(
        self, sample_path: Path, inputs: Any, options: PredictOptions
    ) -> tuple[Submission, NamedInputs]:
        """Return the writer of a competition's submission, and the images that it needs."""
        run = self.first_run
        wording = run.run.read_record().get("wording", {})
        is_row_major = run.experiment.config["dataset"].get("run_order") == "rows"
        request = SubmissionRequest(sample_path, options, wording, is_row_major)
        submission = self.output_type.build_submission(request)

        images = find_submission_images(submission.sample, submission.id_columns, inputs, run)
        return submission, submission.select_inputs(images)
