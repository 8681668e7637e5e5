"""Reading the classes or tags of whole images from an annotation tool's export."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import format_list
from pipelines.data.examples import Examples, build_examples_from_files, to_object_array
from pipelines.data.formats.base import AnnotatedImage, make_annotation_error
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings, ToolSettings
from pipelines.data.formats.parsing import FORMATS
from pipelines.data.formats.reading import drop_repeated_images
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import merge_similar_classes, sort_class_names
from pipelines.data.splits.predefined import Listing, Splitter

MAX_SEARCHED_FILES = 1000  # More JSON or XML files than this are each about one image.


@dataclass(frozen=True)
class ExportedLabels:
    """The images of a tool's export, each with the labels that were given to all of it."""

    index: FileIndex
    title: str
    file: str  # the first of the export's files
    images: list[AnnotatedImage]

    @property
    def class_names(self) -> set[str]:
        """The labels that any image has."""
        return {name for image in self.images for name in _list_labels(image)}

    def list_examples(self, splitter: Splitter, field: str, settings: ToolSettings) -> Examples:
        """Return the examples with their splits, and with `label` or `tags` as `field` says."""
        self._require_one_control()
        images = sorted(self.images, key=lambda image: image.path)
        if field == "label":
            images = self._keep_images_with_one_class(images)
        other_paths = sorted(set(self.index.images) - {image.path for image in images})
        reason = f"because {self.title} has no label for them"
        self.index.leftovers.count_left_out(
            "image(s)", reason, format_list(other_paths[:3]), len(other_paths)
        )

        examples, rows = splitter.split(self._to_listing(images))
        kept = drop_repeated_images(examples, np.arange(len(examples)))
        examples = examples.take(kept)
        labels = [_list_labels(images[row]) for row in rows[kept]]
        if field == "label":
            return examples.with_columns(label=to_object_array([names[0] for names in labels]))

        tags = tuple(sort_class_names(self.class_names, None))
        column = np.array([[tag in names for tag in tags] for names in labels], np.float32)
        examples = replace(examples.with_columns(tags=column), classes={"tags": tags})
        return merge_similar_classes(examples, "tags", settings.similar_classes)

    def _require_one_control(self) -> None:
        """Raise UserError if the annotators answered several questions about each image."""
        controls = sorted({control for image in self.images for control in image.labels})
        if len(controls) > 1:
            raise UserError(
                f"{self.index.root / self.file} has choices for {format_list(controls, 10)}. Leave "
                f"out all but one, as in 'dataset.leave_out=[{','.join(controls[1:])}]'."
            )

    def _keep_images_with_one_class(self, images: list[AnnotatedImage]) -> list[AnnotatedImage]:
        """Return the images that have a label, with an error for any that has several."""
        for image in images:
            labels = _list_labels(image)
            if len(labels) > 1:
                cause = (
                    f"it has the classes {format_list(labels)}. Keep one, or learn them as tags "
                    "with dataset=image_table task=multilabel."
                )
                image.errors.append(make_annotation_error(cause).with_location(image.where))
        return [image for image in images if _list_labels(image)]

    def _to_listing(self, images: list[AnnotatedImage]) -> Listing:
        """Convert the images to the splitter's input."""
        rows = [[image.path] for image in images]
        examples = build_examples_from_files(self.index.root, f"{self.title}, {self.file}", rows)
        locations = to_object_array([image.where for image in images])
        return Listing(
            replace(examples, locations=(locations, np.full(len(images), ""))),
            annotated_splits=to_object_array([image.split for image in images]),
            errors={row: image.errors for row, image in enumerate(images) if image.errors},
        )


def find_exported_labels(
    index: FileIndex, settings: ToolSettings, paths: list[Path]
) -> ExportedLabels | None:
    """Return the labels of whole images that these files export, or None if they have none."""
    files = _select_files(index, settings, paths)
    if not files:
        return None

    exports = []
    for annotation_format in FORMATS.values():
        if annotation_format.read_labels and (names := annotation_format.find_files(files)):
            images = list(annotation_format.read_labels(files, names))
            export = ExportedLabels(index, annotation_format.title, names[0], images)
            if export.class_names:
                index.claim(names)
                exports.append(export)
    if len(exports) > 1:
        raise UserError(
            f"{index.root} has labels in {exports[0].file} and in {exports[1].file}. Name the one "
            "not to read in dataset.leave_out."
        )
    return exports[0] if exports else None


def _select_files(
    index: FileIndex, settings: ToolSettings, paths: list[Path]
) -> AnnotationFiles | None:
    """Return those of the files that may be exports, or None if there are none."""
    paths = [path for path in paths if path.suffix.lower() in (".json", ".xml")]
    if len(paths) > MAX_SEARCHED_FILES:
        paths = [path for path in paths if path.parent == index.root][:MAX_SEARCHED_FILES]
    if not paths:
        return None
    return AnnotationFiles(
        index,
        AnnotationSettings(
            annotations=[path.absolute() for path in paths], disagreements=settings.disagreements
        ),
    )


def _list_labels(image: AnnotatedImage) -> list[str]:
    """Return an image's distinct labels, from all controls."""
    return sorted({name for names in image.labels.values() for name in names})
