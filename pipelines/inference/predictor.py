"""`predict`: from files to answers, which the task's output type then draws and writes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.instantiate import call
from pipelines.core import Batch, UserError, parallel
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.inference.inputs import Inputs, Named, named_inputs
from pipelines.inference.sample_images import images_for
from pipelines.inference.serving import Server
from pipelines.output_types.base import Prediction, class_index
from pipelines.output_types.submission import SubmissionRequest
from pipelines.pictures.heat import with_heat


class Predictor:
    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        self.server, self.task, self.first = server, server.task, server.models[0]
        self.output_type = server.output_type
        self.options: PredictOptions = call(PredictOptions, options, assets=self.first.run.assets)
        if self.options.overlay and not self.output_type.can_draw:
            raise UserError(
                "overlay=true draws masks, points and boxes, and this run predicts none."
            )
        if self.options.tile and not self.output_type.takes_tile_size:
            raise UserError(
                "tile= is for boxes. Masks and images go through in tiles by themselves."
            )
        self.heatmaps = []
        if self.options.heatmap:
            self.heatmaps = [task.heatmap_function(server.is_on_cpu) for task in server.tasks]

    def arrays(self, inputs: Any) -> Iterator[Batch]:
        """Yield each input's outputs, with any scene read whole."""
        for prediction in self._predict(inputs):
            outputs = prediction.outputs.items()
            yield {name: np.asarray(v) if isinstance(v, Scene) else v for name, v in outputs}

    def write(self, folder: Path, inputs: Any, sample: Path | None) -> int:
        """Write the output type's files, and a submission for a sample. Return their count."""
        predictions = self._submit(folder, inputs, sample) if sample else self._predict(inputs)
        answered = (prediction for prediction in predictions if prediction.outputs)
        return self.output_type.write(answered, folder, self.options)

    def _submit(self, folder: Path, inputs: Any, sample: Path) -> Iterator[Prediction]:
        wording = self.first.run.record().get("wording", {})
        by_rows = self.first.experiment.config["dataset"].get("run_order") == "rows"
        request = SubmissionRequest(sample, self.options, wording, by_rows)
        submission = self.output_type.submission(request)
        named = images_for(submission.sample, submission.id_columns, inputs, self.first)
        return submission.writing(self._predict_named(submission.inputs_to_predict(named)), folder)

    def _predict(self, inputs: Any) -> Iterator[Prediction]:
        if made := self.task.predict_without_input(self.server, self.options, inputs is not None):
            return (Prediction(name, outputs) for name, outputs in made)
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")
        return self._predict_named(named_inputs(inputs, self.server.dataset, self.first.overrides))

    def _predict_named(self, named: Named) -> Iterator[Prediction]:
        conditions = self.task.predict_conditions(self.options)
        inputs = Inputs(named, self.server.dataset, self.first.experiment.loader)
        by_window = self.server.takes_scenes or bool(self.options.tile)

        def predict(named_input: tuple[str, Any]) -> Prediction:
            name, file = named_input
            if (decoded := inputs.read(name, file, by_window)) is None:
                return Prediction(name, {})
            pixels, image = decoded
            outputs = self._answer(pixels, conditions)
            if self.heatmaps:
                outputs["heatmap"] = self._heatmap(pixels, inputs.in_colour(file, pixels), outputs)
            elif self.options.overlay:
                outputs["overlay"] = self.output_type.draw(inputs.in_colour(file, pixels), outputs)
            return Prediction(name, outputs, image)

        if self.task.is_dense or self.heatmaps or by_window:  # Each may be vast, so one at a time.
            return tracked(map(predict, named), "Predicting", len(named))
        return parallel.each(predict, named, "Predicting")

    def _answer(self, pixels: Pixels, conditions: Batch) -> Batch:
        def serve(image: Pixels) -> Batch:
            return self.server(images=image, **conditions)

        tile = self.options.tile
        if tile and max(pixels.shape[:2]) > tile:
            margin = tile // 4  # An object is then whole in some tile if it is at most half of one.
            return self.output_type.merge_tiles(serve, pixels, tile - 2 * margin, margin)
        return self.output_type.without_padding(serve(np.asarray(pixels) if tile else pixels))

    def _heatmap(self, pixels: np.ndarray, colour: Pixels, outputs: Batch) -> np.ndarray:
        index = self.output_type.likeliest_class(outputs)
        if label := self.options.label:
            index = class_index("label", label, self.task.schema.output_names)
        views, maps = self.server.framed(pixels), []
        for heatmap, field in zip(self.heatmaps, self.server.fields, strict=True):
            framed, to_source = views[field]
            maps.append((heatmap(framed, index), np.asarray(to_source)))
        return with_heat(np.asarray(colour), maps)
