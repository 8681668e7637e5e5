"""Pre-labels for Label Studio: a JSON list of tasks with `predictions`, and a labelling config."""

import json
import os
import statistics
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from pipelines.inference.prelabels.writer import PreLabelWriter, to_xml_text
from pipelines.io import brushes
from pipelines.output_types.base import Prediction, PreLabel

# Label Studio serves a local file at this address, followed by its path under the document root.
LOCAL_FILES = "/data/local-files/?d="
CONTROLS = {"class": "Choices", "tag": "Choices", "box": "RectangleLabels", "mask": "BrushLabels"}
LINK = {"from_name": "label", "to_name": "image"}  # the names of the config's control and image


class LabelStudioWriter(PreLabelWriter):
    """Writes a task for each image, whose one prediction has a result for each region."""

    file = "predictions.label_studio.json"
    config_file = "label_studio_config.xml"
    closing = "\n]\n"

    def build_config(self) -> str:
        """Return the XML for a project's labelling interface."""
        kind = self.output_type.prelabel_kind
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true")
        control = SubElement(view, CONTROLS[str(kind)], name="label", toName="image")
        if kind in ("class", "tag"):
            control.set("choice", "single" if kind == "class" else "multiple")

        for name, colour in self.list_classes().items():
            if kind in ("class", "tag"):
                label = SubElement(control, "Choice", value=name)
            else:
                label = SubElement(control, "Label", value=name, background=colour)
            # In a value, $ starts a variable. An alias is plain text, and is what results hold.
            if "$" in name:
                label.attrib |= {
                    "value": name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"),
                    "alias": name,
                }
        ElementTree.indent(view)
        return ElementTree.tostring(view, "unicode") + "\n"

    def build_opening(self) -> str:
        """Return the start of the JSON list."""
        return "["

    def build_entry(self, index: int, prediction: Prediction, labels: Sequence[PreLabel]) -> str:
        """Return an image's task, on a line of its own."""
        height, width = prediction.image.size
        if self.output_type.prelabel_kind in ("class", "tag"):
            choices = [to_xml_text(label.name) for label in labels]
            results = [{"type": "choices", "value": {"choices": choices}}] if choices else []
        else:
            results = [_describe_region(label, height, width) for label in labels]

        entry: dict[str, Any] = {
            "model_version": self.model_name,
            "result": [
                {"id": f"{index}-{position}", **LINK, **result}
                for position, result in enumerate(results)
            ],
        }
        if scores := [label.score for label in labels if label.score is not None]:
            entry["score"] = round(statistics.fmean(scores), 5)
        task = {"data": {"image": self._build_address(prediction)}, "predictions": [entry]}
        return ("," if index else "") + "\n" + json.dumps(task)

    def _build_address(self, prediction: Prediction) -> str:
        """Return where the server finds an image. By default, that is among its local files."""
        if self.url_prefix is None:
            path = prediction.image.file or prediction.name
            return LOCAL_FILES + quote(os.fsencode(path).lstrip(b"/"))
        # An object store's address, such as s3://bucket/key, holds the key as it is.
        is_store = "://" in self.url_prefix and not self.url_prefix.startswith("http")
        return self.add_prefix(prediction.name if is_store else quote(os.fsencode(prediction.name)))


def _describe_region(label: PreLabel, height: int, width: int) -> dict[str, Any]:
    """Return the result for a box or a mask. A box is in percentages of the image's size."""
    assert label.box is not None
    x0, y0, x1, y1 = label.box
    value: dict[str, Any]
    if label.mask is None:
        result_type = "rectanglelabels"
        percentages = np.array([x0, y0, x1 - x0, y1 - y0], float) * 100 / ([width, height] * 2)
        value = dict(zip(("x", "y", "width", "height"), percentages.tolist(), strict=True))
        value["rotation"] = 0
    else:
        result_type = "brushlabels"
        is_inside = np.pad(label.mask, [(int(y0), height - int(y1)), (int(x0), width - int(x1))])
        value = {"format": "rle", "rle": brushes.encode_brush(is_inside)}

    result = {"type": result_type, "original_width": width, "original_height": height}
    result |= {"image_rotation": 0, "value": value | {result_type: [to_xml_text(label.name)]}}
    return result if label.score is None else result | {"score": round(label.score, 5)}
