"""Pre-labels for CVAT: its XML for images, version 1.1, and the labels for a task's raw editor."""

import json
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pipelines.data.formats.cvat import PRELABELS_FILE
from pipelines.inference.prelabels.writer import PreLabelWriter, to_xml_text
from pipelines.io import brushes
from pipelines.output_types.base import Prediction, PreLabel

# A class of masks may be corrected with polygons too.
LABEL_TYPES = {"class": "tag", "tag": "tag", "box": "rectangle", "mask": "any"}


class CvatWriter(PreLabelWriter):
    """Writes an <image> for each image, with a <tag>, <box> or <mask> for each label."""

    file = PRELABELS_FILE
    config_file = "cvat_labels.json"
    closing = "</annotations>\n"

    def build_config(self) -> str:
        """Return the JSON list of the task's labels."""
        labels: list[object] = [{**label, "attributes": []} for label in self._describe_labels()]
        return json.dumps(labels, indent=2) + "\n"

    def build_opening(self) -> str:
        """Return the XML's declaration, its version and its labels."""
        meta = Element("meta")
        task = SubElement(meta, "task")
        SubElement(task, "name").text = to_xml_text(self.model_name)
        SubElement(task, "mode").text = "annotation"
        labels = SubElement(task, "labels")
        for description in self._describe_labels():
            label = SubElement(labels, "label")
            for key, value in description.items():
                SubElement(label, key).text = value
            SubElement(label, "attributes")
        declaration = '<?xml version="1.0" encoding="utf-8"?>\n'
        return f"{declaration}<annotations>\n  <version>1.1</version>\n{_to_text(meta)}"

    def build_entry(self, index: int, prediction: Prediction, labels: Sequence[PreLabel]) -> str:
        """Return an image's element. CVAT matches it to a task's image by its name."""
        height, width = map(str, prediction.image.size)
        name = to_xml_text(self.add_prefix(prediction.name))
        image = Element("image", id=str(index), name=name, width=width, height=height)
        image.extend(map(_build_label_element, labels))
        return _to_text(image)

    def _describe_labels(self) -> list[dict[str, str]]:
        """Return the name, the colour and the type of each label."""
        label_type = LABEL_TYPES[str(self.output_type.prelabel_kind)]
        classes = self.list_classes().items()
        return [{"name": name, "color": colour, "type": label_type} for name, colour in classes]


def _build_label_element(label: PreLabel) -> Element:
    """Return the <tag>, <box> or <mask> for one label, marked as the work of a model."""
    attributes = {"label": to_xml_text(label.name), "source": "auto"}
    if label.box is None:
        return Element("tag", attributes)

    attributes |= {"occluded": "0", "z_order": "0"}
    if label.mask is None:
        corners = zip(("xtl", "ytl", "xbr", "ybr"), label.box, strict=True)
        return Element("box", attributes | {key: f"{value:.2f}" for key, value in corners})

    numbers = [*label.box[:2], *label.mask.shape[::-1]]
    place = zip(("left", "top", "width", "height"), numbers, strict=True)
    attributes["rle"] = ", ".join(map(str, brushes.count_runs(label.mask)))
    return Element("mask", attributes | {key: str(int(value)) for key, value in place})


def _to_text(element: Element) -> str:
    """Return a child of <annotations> as indented lines."""
    ElementTree.indent(element, level=1)
    return f"  {ElementTree.tostring(element, 'unicode')}\n"
