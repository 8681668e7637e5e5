"""A detector's results on COCO data, in that data's own ids, as pycocotools' `loadRes` takes."""

import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Size
from pipelines.data.data import Data
from pipelines.data.formats.coco_ids import CocoIds, read_coco_ids
from pipelines.data.formats.files import AnnotationSettings
from pipelines.io import storage
from pipelines.loading.preprocessing import preprocess_image
from pipelines.metrics.base import Scores
from pipelines.standalone.boxes import COORDINATES, LABEL, SCORE


def write_coco_results(folder: Path, data: Data, split: str, scores: Scores) -> None:
    """Write results.coco.json with all of a split's detections, if its annotations are COCO's.

    Ids belong to one annotation file. So a split that has several gets results-1.coco.json and so
    on, in the order of those files' paths.
    """
    has_boxes = "detections" in scores and not data.schema.instances_field
    if not has_boxes or not isinstance(data.dataset, AnnotationSettings):
        return
    ids_by_location: dict[str, CocoIds] = {}
    for root in data.table.roots or [data.root]:
        ids_by_location |= read_coco_ids(root, data.dataset, data.schema.output_names)
    if not ids_by_location:
        return
    decoder = data.images.get_decoder()

    @functools.cache
    def compute_scale_and_shift(size: Size) -> np.ndarray:
        """Return the map from the frame to an image of this size, in normalized x y."""
        spec = data.images.input_spec
        blank: np.ndarray = np.zeros((*size, spec.channels or 1), spec.pixel_type)
        _, to_source = preprocess_image(blank, data.images, data.frame)
        return (np.asarray(to_source) / size)[:, ::-1]

    results_by_file: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for index, detections in zip(scores["index"], scores["detections"], strict=True):
        row = data.splits[split][index]
        ids = ids_by_location.get(data.table.get_location(row))
        if ids is None:  # dataset.unannotated=empty added this image, and no file lists it.
            continue

        size = decoder.read_size(decoder.open(data.table.get_input_file(row)))
        scale, shift = compute_scale_and_shift(size)
        is_scaled = data.dataset.stated_size == "scale" and all(ids.stated_size)
        width_and_height = ids.stated_size if is_scaled else size[::-1]
        corners = detections[:, COORDINATES].reshape(-1, 2, 2) * scale + shift
        results = results_by_file[ids.file]
        for (start, end), detection in zip(corners * width_and_height, detections, strict=True):
            # Padding has no category, and nor has a class that this file lacks.
            category_id = ids.category_ids.get(int(detection[LABEL]))
            if category_id is not None:
                box = np.round([*start, *(end - start)], 3).tolist()
                entry = {"image_id": ids.image_id, "category_id": category_id, "bbox": box}
                results.append(entry | {"score": float(detection[SCORE])})

    for number, file in enumerate(sorted(results_by_file), 1):
        stem = "results" if len(results_by_file) == 1 else f"results-{number}"
        storage.write_text(folder / f"{stem}.coco.json", json.dumps(results_by_file[file]))
