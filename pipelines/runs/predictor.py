"""`predict`: from files to answers, and from those to rows and pictures."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.instantiate import call
from pipelines.core import Batch, UserError, parallel
from pipelines.core.fields.mask import PALETTE
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.io.images import to_pillow
from pipelines.io.stored import Place
from pipelines.io.tiff import Tiff
from pipelines.pictures import overlays
from pipelines.pictures.heat import with_heat
from pipelines.runs import detections
from pipelines.runs.heatmaps import Heat, heat_functions
from pipelines.runs.inputs import SOURCE, Inputs, Named, Source, named_inputs
from pipelines.runs.mask_submission import MaskSubmission
from pipelines.runs.serving import Server
from pipelines.runs.submission import Submission
from pipelines.tasks import Detect, Segment
from pipelines.tasks.predictions import DRAWN, Predictions, slot_of, write_predictions


class Predictor:
    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        self.server, self.task, self.first = server, server.task, server.models[0]
        self.options: PredictOptions = call(PredictOptions, options, assets=self.first.run.assets)
        if self.options.overlay and not overlays.DRAWN & server.of_one.structured_outputs.keys():
            raise UserError(
                "overlay=true draws masks, points and boxes, and this run predicts none."
            )
        self.detects = isinstance(self.task, Detect)
        if self.options.tile and not self.detects:
            raise UserError(
                "tile= is for boxes. Masks and images go through in tiles by themselves."
            )
        self.heats: list[Heat] = []
        if self.options.heatmap:
            self.heats = heat_functions(server.tasks, server.is_on_cpu)

    def predictions(self, inputs: Any) -> Predictions:
        """As arrays."""
        for name, found in self._predictions(inputs):
            yield (
                name,
                {
                    k: np.asarray(v) if isinstance(v, Scene) else v
                    for k, v in found.items()
                    if k != SOURCE
                },
            )

    def write(self, folder: Path, inputs: Any, sample: Path | None) -> int:
        if self.detects:
            if sample:
                raise UserError(
                    "submission= writes no boxes. They are in predictions.csv without it."
                )
            names = self.task.schema.output_names
            return detections.write_detections(self._predictions(inputs), folder, names)
        if sample is None:
            return write_predictions(self._rows(self._predictions(inputs)), folder)
        submission: Submission | MaskSubmission
        if isinstance(self.task, Segment):
            submission = MaskSubmission(sample, self.task.schema, self.first, self.options)
        else:
            submission = Submission(sample, self.task, self.first, self.options)
        found = submission.writing(self._of(submission.images(inputs)), folder)
        return write_predictions(self._rows(found), folder)

    def _predictions(self, inputs: Any) -> Predictions:
        server, has_input = self.server, inputs is not None
        if made := self.task.predict_without_input(server, self.options, has_input):
            return made
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")
        return self._of(named_inputs(inputs, server.dataset, self.first.overrides))

    def _of(self, named: Named) -> Predictions:
        server, conditions = self.server, self.task.predict_conditions(self.options)
        inputs = Inputs(named, server.dataset, self.first.experiment.loader)
        by_window = server.takes_scenes or bool(self.options.tile)

        def predict(pair: tuple[str, Any]) -> tuple[str, Batch]:
            if (given := inputs.read(*pair, by_window=by_window)) is None:
                return pair[0], {}
            pixels, source = given
            if self.detects:
                found = detections.detected(server, pixels, self.options.tile)
            else:
                found = server(images=pixels, **conditions)
            if self.options.overlay or self.heats:
                found |= self._drawn(pixels, inputs.in_colour(pair[1], pixels), found)
            return pair[0], found | {SOURCE: source}

        if self.task.is_dense or self.heats or by_window:  # one at a time, as each may be vast
            return tracked(map(predict, named), "Predicting", len(named))
        return parallel.each(predict, named, "Predicting")

    def _drawn(self, pixels: np.ndarray, colour: Pixels, found: Batch) -> Batch:
        if self.detects:
            return {"overlay": detections.overlay(colour, found, self.task.schema.output_names)}
        draw = partial(overlays.on_original, schema=self.task.schema)
        if isinstance(colour, Scene):
            mask = found["mask"]
            return {"overlay": Scene(colour.shape, lambda at: draw(colour[at], {"mask": mask[at]}))}
        if not self.heats:
            return {"overlay": draw(colour, found)}
        label, names = self.options.label, self.task.schema.output_names
        slot = slot_of("label", label, names) if label else np.argmax(found.get("probabilities", 0))
        views = self.server.framed(pixels)
        seen = zip(self.heats, map(views.__getitem__, self.server.fields), strict=True)
        maps = [(heat(framed, int(slot)), np.asarray(back)) for heat, (framed, back) in seen]
        return {"heatmap": with_heat(colour, maps)}

    def _rows(self, predictions: Predictions) -> Iterator[tuple[str, Batch]]:
        asked = [key for key in DRAWN if getattr(self.options, key)]
        for name, found in (each for each in predictions if each[1]):
            source = found.pop(SOURCE, Source(()))
            tiffs = {k: own for k, v in found.items() if (own := self._tiff(k, v, *source[:2]))}
            drawn = {key: to_pillow(found[key]) for key in asked if key not in tiffs}
            rest = {key: value for key, value in found.items() if key not in tiffs | drawn}
            yield name, self.task.prediction_cells(rest, self.options) | tiffs | drawn

    def _tiff(self, key: str, value: Any, sides: object, place: Place | None) -> Tiff | None:
        """For a TIFF's mask, and for what a PNG cannot hold."""
        if not self.task.is_dense or len(value.shape) != 3:
            return None
        own = (place or ()) * (value.shape[:2] == sides)
        if key == "mask" and (place is not None or isinstance(value, Scene)):
            schema = self.task.schema
            nodata = (
                schema.fields["mask"].fill if schema.raster and "mask" in schema.fields else None
            )
            return Tiff(value, own, nodata, PALETTE)
        is_due = isinstance(value, Scene) or (
            value.dtype.kind == "f" and key in ("image", "probabilities")
        )
        return Tiff(value, own) if is_due else None
