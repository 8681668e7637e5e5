"""What a trained run adds to picking: which images it has seen, and which it is unsure of."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.config import saved
from pipelines.core import DataError, UserError, log, parallel
from pipelines.data.check.near_duplicates import THUMBNAIL_SIZE
from pipelines.data.manifest import IMAGE, hash_file
from pipelines.datasets import Dataset
from pipelines.inference.embedding import make_grey_thumbnail
from pipelines.inference.graph import TaskGraph
from pipelines.inference.labelled_images import list_dataset
from pipelines.inference.run_model import RunModel
from pipelines.output_types.base import NamedInputs
from pipelines.runs.examples_file import RunExamples, read_parents
from pipelines.runs.experiment import Experiment
from pipelines.standalone.dense import Segmenter


class TrainedRun:
    """A run that judges a pool of unlabelled images."""

    def __init__(self, graph: TaskGraph) -> None:
        """Take the graph of a single run."""
        [trained] = graph.models
        self.run = trained.run
        self.dataset: Dataset = trained.dataset
        self.graph = graph
        self.model = RunModel(self.graph).model
        if isinstance(self.model, Segmenter):
            self.model = replace(self.model, probabilities=True)

    def measure_uncertainty(self, pixels: np.ndarray) -> float | None:
        """Return how unsure the run is of a decoded image, or None if its outputs cannot say."""
        output_type = self.graph.output_type
        [outputs] = self.model.run_batch([self.model.prepare(pixels, output_type.lowest_threshold)])
        return output_type.measure_uncertainty(outputs, self.graph.task.thresholds)

    def mark_seen_files(self, inputs: NamedInputs) -> np.ndarray:
        """Return whether the run, or one that it started from, had each input's very bytes."""
        record = self.run.read_record()
        lineage = [RunExamples.read(self.run)] if "data" in record else []
        if "parents" in record:
            lineage += read_parents(self.run)

        hashes_by_limit: dict[int, set[int]] = {}
        for examples in lineage:
            _, max_read_bytes = examples.manifest.sampling
            hashes = examples.manifest.hashes[examples.is_used, IMAGE].tolist()
            hashes_by_limit.setdefault(max_read_bytes, set()).update(hashes)

        def is_seen(named_input: tuple[str, object]) -> bool:
            """Return whether an input is a file whose hash any of the runs saved."""
            _, source = named_input
            file = source() if callable(source) else source
            return isinstance(file, str | Path) and any(
                hash_file(str(file), limit, self.dataset.max_record_bytes) in hashes
                for limit, hashes in hashes_by_limit.items()
            )

        return np.fromiter(parallel.map_with_progress(is_seen, inputs, "Hashing"), bool)

    def read_seen_thumbnails(self) -> np.ndarray:
        """Return a grey thumbnail of each image in all splits of the run's data, if it is there."""
        try:
            inputs = list_dataset(Experiment(saved.read_config(self.run))).inputs
        except UserError as error:
            log.warning("Only exact copies of the run's images can be left out. %s", error)
            inputs = []
        decoder = self.graph.image_loader.get_decoder()

        def read_thumbnail(named_input: tuple[str, object]) -> np.ndarray:
            """Return an image's thumbnail. A bad file gets a blank one, which matches nothing."""
            _, source = named_input
            assert callable(source)
            with suppress(DataError):
                return make_grey_thumbnail(decoder.decode(source()), self.dataset)
            return np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)

        thumbnails = parallel.map_with_progress(read_thumbnail, inputs, "Reading the run's images")
        return np.fromiter(thumbnails, (np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))
