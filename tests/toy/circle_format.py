"""A custom annotation format: a .circle file beside each image, with x, y and radius in pixels."""

from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    ReadResult,
    Shape,
    parse_numbers,
)
from pipelines.data.lookup import get_stem


def read(files, names):
    images = []
    for name in names:
        x, y, radius = parse_numbers((files.root / name).read_text().split(), 3)
        shape = Shape("circle", (x - radius, y - radius, x + radius, y + radius))
        images.append(AnnotatedImage(files.images.find(get_stem(name), name), name, [shape]))
    return ReadResult(images)


FORMAT = AnnotationFormat(
    title="circles", find_files=lambda files: files.filter_by_ending(".circle"), read=read
)
