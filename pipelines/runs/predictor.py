"""`predict`: from files to answers, and from those to rows and pictures."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.instantiate import call
from pipelines.core import Batch, UserError, parallel
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.io.images import to_pillow
from pipelines.pictures import overlays
from pipelines.pictures.heat import with_heat
from pipelines.runs.heatmaps import Heat, heat_functions
from pipelines.runs.inputs import Inputs, Named, named_inputs
from pipelines.runs.serving import Server
from pipelines.runs.submission import Submission
from pipelines.tasks.predictions import DRAWN, Predictions, slot_of, write_predictions


class Predictor:
    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        self.server, self.task, self.first = server, server.task, server.models[0]
        self.options: PredictOptions = call(PredictOptions, options, assets=self.first.run.assets)
        if self.options.overlay and not overlays.DRAWN & server.of_one.structured_outputs.keys():
            raise UserError("overlay=true draws masks and points, and this run predicts neither.")
        self.heats: list[Heat] = []
        if self.options.heatmap:
            self.heats = heat_functions(server.tasks, server.is_on_cpu)

    def predictions(self, inputs: Any) -> Predictions:
        server, has_input = self.server, inputs is not None
        if made := self.task.predict_without_input(server, self.options, has_input):
            return made
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")
        return self._of(named_inputs(inputs, server.dataset, self.first.overrides))

    def write(self, folder: Path, inputs: Any, sample: Path | None) -> int:
        if sample is None:
            return write_predictions(self._rows(self.predictions(inputs)), folder)
        submission = Submission(sample, self.task, self.first, self.options)
        found = submission.writing(self._of(submission.images(inputs)), folder)
        return write_predictions(self._rows(found), folder)

    def _of(self, named: Named) -> Predictions:
        server, conditions = self.server, self.task.predict_conditions(self.options)
        inputs = Inputs(named, server.dataset, self.first.experiment.loader)

        def predict(pair: tuple[str, Any]) -> tuple[str, Batch]:
            if (pixels := inputs.pixels(*pair)) is None:
                return pair[0], {}
            found = server(images=pixels, **conditions)
            if self.options.overlay or self.heats:
                colour = inputs.pixels(*pair, replace(server.dataset.first_image, channels=3))
                assert colour is not None
                found |= self._drawn(pixels, colour, found)
            return pair[0], found

        if self.task.is_dense or self.heats:  # one at a time, as each may be vast
            return tracked(map(predict, named), "Predicting", len(named))
        return parallel.each(predict, named, "Predicting")

    def _drawn(self, pixels: np.ndarray, colour: np.ndarray, found: Batch) -> Batch:
        if not self.heats:
            return {"overlay": overlays.on_original(colour, found)}
        label, names = self.options.label, self.task.schema.output_names
        slot = slot_of("label", label, names) if label else np.argmax(found.get("probabilities", 0))
        views = self.server.framed(pixels)
        seen = zip(self.heats, map(views.__getitem__, self.server.fields), strict=True)
        maps = [(heat(framed, int(slot)), np.asarray(back)) for heat, (framed, back) in seen]
        return {"heatmap": with_heat(colour, maps)}

    def _rows(self, predictions: Predictions) -> Iterator[tuple[str, Batch]]:
        asked = [key for key in DRAWN if getattr(self.options, key)]
        for name, found in predictions:
            if found:
                drawn = {key: to_pillow(found.pop(key)) for key in asked}
                yield name, self.task.prediction_cells(found, self.options) | drawn
