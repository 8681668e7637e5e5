"""`pipelines predict`: from input images to predictions, which the output type draws and writes."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.config.instantiate import validate_and_call
from pipelines.core import Batch, DataError, UserError, parallel
from pipelines.core.names import to_printable
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import track_progress
from pipelines.inference.batching import predict_batch
from pipelines.inference.inputs import InputReader, list_inputs
from pipelines.inference.loaded import LoadedModel
from pipelines.inference.prelabels import write_prelabels_and_yield
from pipelines.inference.scenes import predict_scene
from pipelines.io import video
from pipelines.io.stored import StoredImage
from pipelines.output_types.base import InputImage, NamedInputs, Prediction
from pipelines.standalone.dense import DenseModel, Segmenter
from pipelines.standalone.model import Model, Prepared

MIN_IMAGES_PER_CORE = 32  # With fewer, loading a single-core model takes longer than it saves.


class Predictor:
    """Runs a loaded model on a user's inputs, with the options of `pipelines predict`."""

    def __init__(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        """Validate the options of `predict` against the model, and prepare what they need."""
        self.loaded = loaded
        self.output_type = loaded.output_type
        self.options: PredictOptions = validate_and_call(
            PredictOptions, options, assets=loaded.assets_dir
        )
        self.model = _choose_probabilities(loaded.model, self.options.probabilities)
        self.model.check_options(self.options.threshold, self.options.tile)
        if self.options.overlay and not self.output_type.can_draw:
            raise UserError("overlay=true cannot draw this task's outputs.")

        if self.options.format and not self.output_type.prelabel_kind:
            raise UserError(f"format={self.options.format} is for classes, tags, boxes and masks.")
        if self.options.url_prefix and not self.options.format:
            raise UserError("url_prefix= needs format=label_studio or format=cvat.")

        self.draw_heatmap = None
        if self.options.heatmap:
            self.draw_heatmap = loaded.build_heatmap_drawer(self.options.label)
        self.cut_short: video.CutShortError | None = None  # `write` sets it, and does not raise.

    def predict_arrays(self, inputs: Any) -> Iterator[Batch]:
        """Yield each input's outputs as arrays. An output that is a scene is read whole."""
        for prediction in self._predict(inputs):
            moment = prediction.moment._asdict() if prediction.moment else {}
            yield moment | {
                name: np.asarray(output) if isinstance(output, Scene) else output
                for name, output in prediction.outputs.items()
            }

    def predict_json(self, inputs: Any) -> Iterator[dict[str, Any]]:
        """Yield each prediction as the values that an export's predict.py would print."""
        if self.options.overlay or self.options.heatmap or self.options.probabilities:
            raise UserError("These options write pictures. Give output=FOLDER.")
        if self.options.format:
            raise UserError("format= writes files. Give output=FOLDER.")
        for prediction in self._predict(inputs):
            if prediction.outputs:
                outputs = self.output_type.summarize(prediction.outputs)
                origin = prediction.origin | {"path": to_printable(prediction.name)}
                yield origin | self.model.to_json(outputs, store_image=lambda *_: None)

    def write(self, folder: Path, inputs: Any, sample_submission: Path | None) -> int:
        """Write the predictions' files in the folder, and return the number of predictions.

        With a sample submission, predict on the images that it names and write submission.csv too.
        """
        if sample_submission:
            submission, images = self.loaded.plan_submission(
                sample_submission, inputs, self.options
            )
            predictions = submission.write_and_yield(self._predict_images(images), folder)
        else:
            predictions = self._write_overlay_video(self._predict(inputs), folder)
        predictions = (prediction for prediction in predictions if prediction.outputs)
        if self.options.format:
            predictions = write_prelabels_and_yield(
                predictions, folder, self.output_type, self.options, self.loaded.name
            )
        return self.output_type.write(predictions, folder, self.options)

    def describe(self) -> dict[str, Any]:
        """Return what prediction.json records: the model, the threshold, and a video's damage."""
        record = self.loaded.describe_source()
        if self.options.threshold is not None:
            record["threshold"] = self.options.threshold
        if self.cut_short:
            record["error"] = str(self.cut_short)
        return record

    def _predict(self, inputs: Any) -> Iterator[Prediction]:
        """Return the predictions for the inputs, or what a generator makes from the options."""
        generated = self.loaded.generate(self.options, inputs is not None)
        if generated:
            if self.options.overlay:
                raise UserError("overlay=true draws on input images, and there are none.")
            return (Prediction(name, outputs) for name, outputs in generated)
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")

        named_inputs = list_inputs(inputs, self.loaded.decoder, self._list_path)
        videos = [source for _, source in named_inputs if isinstance(source, video.Video)]
        if videos and len(named_inputs) == 1:
            return self._predict_video(videos[0])
        if videos:
            raise UserError(f"{videos[0].path} is a video, so it must be the only input.")
        if self.options.every != 1:
            raise UserError("every= chooses the frames of a video, and the input is not one.")
        return self._predict_images(named_inputs)

    def _list_path(self, path: Path) -> NamedInputs:
        """Return the video that a path names, or else the images at that path."""
        if path.is_file() and video.is_video(path):
            return [(path.name, video.Video(path))]
        return self.loaded.list_images(path)

    def _predict_images(self, images: NamedInputs) -> Iterator[Prediction]:
        """Return a prediction for each image, in order. A skipped image's has no outputs."""
        reader = InputReader(len(images), self.loaded.decoder, self.loaded.loader)
        conditions = self.model.choose_style(self.options.style)
        by_window = self.loaded.accepts_scenes or bool(self.options.tile)

        def predict_image(named_input: tuple[str, Any]) -> Prediction:
            """Read one input image, and return its prediction. A skipped image has no outputs."""
            name, source = named_input
            decoded = reader.read(name, source, by_window)
            if decoded is None:
                return Prediction(name, {})
            pixels, input_image = decoded
            read_rgb = partial(reader.read_for_display, source, pixels)
            return Prediction(name, self._predict_pixels(pixels, read_rgb, conditions), input_image)

        if isinstance(self.model, DenseModel) or self.draw_heatmap or by_window:
            # Each result may be very large, so the images are processed one at a time.
            return track_progress(map(predict_image, images), "Predicting", len(images))
        is_many = len(images) >= MIN_IMAGES_PER_CORE * parallel.count_cores()
        if is_many and self.loaded.single_core_model:
            # Cores that each have their own image never wait for one another.
            self.model = self.loaded.single_core_model
            return parallel.map_with_progress(predict_image, images, "Predicting")
        if self.loaded.batch_size == 1 or self.options.overlay:
            return parallel.map_with_progress(predict_image, images, "Predicting")
        return self._predict_in_batches(images, reader, conditions)

    def _predict_in_batches(
        self, images: NamedInputs, reader: InputReader, conditions: Batch
    ) -> Iterator[Prediction]:
        """Yield a prediction for each image. Threads prepare the next batches while one runs."""

        def prepare(named_input: tuple[str, Any]) -> tuple[Prediction, Prepared | None]:
            """Return a prediction with no outputs yet, and its image unless that is skipped."""
            name, source = named_input
            decoded = reader.read(name, source)
            if decoded is None:
                return Prediction(name, {}), None
            pixels, input_image = decoded
            prepared = self.model.prepare(pixels, self.options.threshold, **conditions)
            return Prediction(name, {}, input_image), prepared

        results = parallel.map_with_progress(prepare, images, "Predicting")
        while batch := list(itertools.islice(results, self.loaded.batch_size)):
            outputs = iter(predict_batch(self.model, [image for _, image in batch if image]))
            for prediction, image in batch:
                yield prediction._replace(outputs=next(outputs)) if image else prediction

    def _predict_video(self, clip: video.Video) -> Iterator[Prediction]:
        """Yield a prediction for each chosen frame, holding only one in memory at a time."""
        decoder = self.loaded.decoder
        conditions = self.model.choose_style(self.options.style)
        every = self.options.every
        with clip.open() as (frames, count):
            chosen_frames = itertools.islice(frames, 0, None, every)
            total = math.ceil(count / every)
            for moment, read_pixels in track_progress(chosen_frames, "Predicting", total):
                rgb_pixels = replace(decoder, channels=3).convert_pixels(read_pixels())
                try:
                    pixels = decoder.decode(StoredImage.from_array(rgb_pixels))
                except DataError as error:
                    raise error.with_location(clip.path) from None
                outputs = self._predict_pixels(pixels, rgb_pixels.view, conditions)
                yield Prediction(clip.path.name, outputs, InputImage(pixels.shape[:2]), moment)

    def _predict_pixels(
        self, pixels: Pixels, read_rgb: Callable[[], Pixels], conditions: Batch
    ) -> Batch:
        """Return the outputs for one decoded image, with any heatmap or overlay."""
        threshold = self.options.threshold
        if isinstance(pixels, Scene) and isinstance(self.model, DenseModel):
            outputs = predict_scene(self.model, pixels, threshold)
        else:
            outputs = self.model.predict(pixels, threshold, self.options.tile, **conditions)

        pictures: Batch = {}
        if self.draw_heatmap:
            pictures["heatmap"] = self.draw_heatmap(np.asarray(pixels), read_rgb(), outputs)
        if self.options.overlay:
            pictures["overlay"] = self.output_type.draw(read_rgb(), outputs)
        return outputs | pictures

    def _write_overlay_video(
        self, predictions: Iterator[Prediction], folder: Path
    ) -> Iterator[Prediction]:
        """Yield the predictions, and move the overlays of a video's frames into one video.

        A video that is cut short ends the predictions without an error, so that they are kept.
        """
        write_frame = None
        with ExitStack() as stack:
            try:
                for prediction in predictions:
                    if prediction.moment and "overlay" in prediction.outputs:
                        if write_frame is None:
                            path = (folder / "overlays" / prediction.name).with_suffix(".mp4")
                            write_frame = stack.enter_context(video.open_video_writer(path))
                        write_frame(prediction.outputs.pop("overlay"), prediction.moment.seconds)
                    yield prediction
            except video.CutShortError as error:
                self.cut_short = error


def _choose_probabilities(model: Model, keeps_probabilities: bool | None) -> Model:
    """Return a segmenter that keeps or drops its probabilities. None leaves any model as it is."""
    if keeps_probabilities is None:
        return model
    if not isinstance(model, Segmenter):
        raise UserError("probabilities= is only for models that predict masks.")
    if keeps_probabilities and "probabilities" not in model.output_names:
        raise UserError(
            "This model gives no probabilities. Export its run with task.probabilities=true."
        )
    return replace(model, probabilities=keeps_probabilities)
