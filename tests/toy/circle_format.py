"""A custom annotation format: a .circle file beside each image, with x, y and radius in pixels."""

from pipelines.data.formats.base import AnnotatedImage, AnnotationFormat, Reading, Shape, numbers
from pipelines.data.lookup import stem_of


def read(files, names):
    images = []
    for name in names:
        x, y, radius = numbers((files.root / name).read_text().split(), 3)
        shape = Shape("circle", (x - radius, y - radius, x + radius, y + radius))
        images.append(AnnotatedImage(files.images.find(stem_of(name), name), name, [shape]))
    return Reading(images)


FORMAT = AnnotationFormat(
    title="circles", find_files=lambda files: files.ending_in(".circle"), read=read
)
