"""`pipelines predict`: from input images to predictions, which the output type draws and writes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.instantiate import validate_and_call
from pipelines.core import Batch, UserError, parallel
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import track_progress
from pipelines.inference.inputs import InputReader, list_inputs
from pipelines.inference.sample_images import find_submission_images
from pipelines.inference.serving import Server
from pipelines.output_types.base import Prediction, find_class_index
from pipelines.output_types.submission import NamedInputs, SubmissionRequest
from pipelines.pictures.heat import draw_heatmap


class Predictor:
    """Runs a loaded model on a user's inputs, with the options of `pipelines predict`."""

    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        """Validate the options of `predict` against the task, and prepare what they need."""
        self.server = server
        self.task = server.task
        self.first_model = server.models[0]
        self.output_type = server.output_type
        self.options: PredictOptions = validate_and_call(
            PredictOptions, options, assets=self.first_model.run.assets_dir
        )
        if self.options.overlay and not self.output_type.can_draw:
            raise UserError(
                "overlay=true draws masks, points and boxes, and this run predicts none of them."
            )
        if self.options.tile and not self.output_type.takes_tile_size:
            raise UserError(
                "tile= is only for runs that predict boxes. Runs that predict masks or images "
                "split large inputs into tiles automatically."
            )

        self.heatmap_functions = []
        if self.options.heatmap:
            self.heatmap_functions = [
                task.build_heatmap_function(server.is_on_cpu) for task in server.tasks
            ]

    def predict_arrays(self, inputs: Any) -> Iterator[Batch]:
        """Yield each input's outputs as arrays. An output that is a scene is read whole."""
        for prediction in self._predict(inputs):
            yield {
                name: np.asarray(output) if isinstance(output, Scene) else output
                for name, output in prediction.outputs.items()
            }

    def write(self, folder: Path, inputs: Any, sample_submission: Path | None) -> int:
        """Write the predictions' files in the folder, and return the number of predictions.

        With a sample submission, predict on the images that it names and write submission.csv too.
        """
        if sample_submission:
            predictions = self._predict_submission(folder, inputs, sample_submission)
        else:
            predictions = self._predict(inputs)
        not_skipped = (prediction for prediction in predictions if prediction.outputs)
        return self.output_type.write(not_skipped, folder, self.options)

    def _predict_submission(
        self, folder: Path, inputs: Any, sample_path: Path
    ) -> Iterator[Prediction]:
        """Return the predictions for a sample submission. Consuming them writes submission.csv."""
        model = self.first_model
        wording = model.run.read_record().get("wording", {})
        is_row_major = model.experiment.config["dataset"].get("run_order") == "rows"
        request = SubmissionRequest(sample_path, self.options, wording, is_row_major)
        submission = self.output_type.build_submission(request)

        images = find_submission_images(submission.sample, submission.id_columns, inputs, model)
        predictions = self._predict_images(submission.select_inputs(images))
        return submission.write_and_yield(predictions, folder)

    def _predict(self, inputs: Any) -> Iterator[Prediction]:
        """Return the predictions for the inputs, or what a generator makes from the options."""
        generated = self.task.predict_without_input(self.server, self.options, inputs is not None)
        if generated:
            return (Prediction(name, outputs) for name, outputs in generated)
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")
        images = list_inputs(inputs, self.server.dataset, self.first_model.overrides)
        return self._predict_images(images)

    def _predict_images(self, images: NamedInputs) -> Iterator[Prediction]:
        """Return a prediction for each image, in order. A skipped image's has no outputs."""
        conditions = self.task.build_condition_inputs(self.options)
        reader = InputReader(images, self.server.dataset, self.first_model.experiment.loader)
        by_window = self.server.accepts_scenes or bool(self.options.tile)

        def predict_image(named_input: tuple[str, Any]) -> Prediction:
            """Read one input image, and return its prediction. A skipped image has no outputs."""
            name, source = named_input
            decoded = reader.read(name, source, by_window)
            if decoded is None:
                return Prediction(name, {})

            pixels, input_image = decoded
            outputs = self._run_model(pixels, conditions)
            if self.heatmap_functions:
                rgb_pixels = reader.read_for_display(source, pixels)
                outputs["heatmap"] = self._draw_heatmap(pixels, rgb_pixels, outputs)
            elif self.options.overlay:
                rgb_pixels = reader.read_for_display(source, pixels)
                outputs["overlay"] = self.output_type.draw(rgb_pixels, outputs)
            return Prediction(name, outputs, input_image)

        if self.task.is_dense or self.heatmap_functions or by_window:
            # Each result may be very large, so the images are processed one at a time.
            return track_progress(map(predict_image, images), "Predicting", len(images))
        return parallel.map_with_progress(predict_image, images, "Predicting")

    def _run_model(self, pixels: Pixels, conditions: Batch) -> Batch:
        """Return the outputs for one image, which is split into tiles if it exceeds `tile`."""

        def serve(image: Pixels) -> Batch:
            """Return the model's outputs for one image or tile."""
            return self.server(images=image, **conditions)

        tile_size = self.options.tile
        if tile_size and max(pixels.shape[:2]) > tile_size:
            # With this overlap, any object up to half of a tile's size is whole in some tile.
            margin = tile_size // 4
            return self.output_type.merge_tiles(serve, pixels, tile_size - 2 * margin, margin)

        if tile_size:
            pixels = np.asarray(pixels)  # It was opened by window, so it may be a scene.
        return self.output_type.remove_padding(serve(pixels))

    def _draw_heatmap(self, pixels: np.ndarray, rgb_pixels: Pixels, outputs: Batch) -> np.ndarray:
        """Return the image with a heatmap for the class `label`, or else for the likeliest one."""
        target_index = self.output_type.find_top_class(outputs)
        if self.options.label:
            target_index = find_class_index(
                "label", self.options.label, self.task.schema.output_names
            )

        views = self.server.preprocess(pixels)
        heatmaps = []
        for compute_heatmap, field in zip(self.heatmap_functions, self.server.fields, strict=True):
            framed_pixels, to_source = views[field]
            heatmaps.append((compute_heatmap(framed_pixels, target_index), np.asarray(to_source)))
        return draw_heatmap(np.asarray(rgb_pixels), heatmaps)
