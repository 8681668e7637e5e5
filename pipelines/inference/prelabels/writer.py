"""The base class of the writers of pre-labels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pipelines.core.names import to_printable
from pipelines.output_types.base import OutputType, Prediction, PreLabel
from pipelines.pictures.boxes import get_class_colour

NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class PreLabelWriter(ABC):
    """Builds the text of one tool's two files: the pre-labels, and the config that they need."""

    file: ClassVar[str]
    config_file: ClassVar[str]
    closing: ClassVar[str]  # the text after the last image's entry

    output_type: OutputType
    url_prefix: str | None
    model_name: str

    @abstractmethod
    def build_config(self) -> str:
        """Return the file that sets up the tool with the model's classes."""

    @abstractmethod
    def build_opening(self) -> str:
        """Return the text before the first image's entry."""

    @abstractmethod
    def build_entry(self, index: int, prediction: Prediction, labels: Sequence[PreLabel]) -> str:
        """Return the text for one image, which is counted from 0."""

    def list_classes(self) -> dict[str, str]:
        """Return the colour of each class that can be labelled, as #rrggbb, by its name."""
        return {
            to_xml_text(name): "#{:02x}{:02x}{:02x}".format(*get_class_colour(index))
            for index, name in self.output_type.list_prelabel_classes().items()
        }

    def add_prefix(self, path: str) -> str:
        """Return an image's path after `url_prefix`, with a slash between them if it needs one."""
        prefix = self.url_prefix or ""
        return prefix + path if prefix.endswith(("/", "=")) or not prefix else f"{prefix}/{path}"


def to_xml_text(text: str) -> str:
    """Return a name with an escape, such as \\x01, for each character that XML cannot hold."""
    return NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], to_printable(text))
