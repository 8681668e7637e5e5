"""embeddings.html: the closest pairs, the doubtful labels, and a map of similar images."""

import colorsys
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from pipelines.tracking.pages import to_data_url, write_page

MAX_MAPPED_IMAGES = 1500
MAX_LISTED_PAIRS = 60
MAX_LISTED_PICKS = 500
MAX_LEGEND_LABELS = 40
THUMBNAIL_SIZE = 96
CELLS_PER_IMAGE = 1.8  # The empty cells show where a cluster ends.
# Okabe and Ito's colours, which colour-blind readers can tell apart, go to the commonest labels.
LABEL_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
UNLABELLED_COLOUR = "#dddddd"


class ShownImage(NamedTuple):
    """An image that appears on the page."""

    name: str
    label: str  # "" if it has none
    thumbnail: str  # a data URL


class ShownPair(NamedTuple):
    """Two images side by side, and what is notable about them."""

    first: ShownImage
    second: ShownImage
    caption: str


class ImageMap(NamedTuple):
    """The images on the map. The arrays have a row for each."""

    images: Sequence[ShownImage]
    unit_vectors: np.ndarray  # [images, features]
    neighbours: np.ndarray  # [images, neighbours], as positions in `images`
    similarities: np.ndarray  # [images, neighbours]


def make_thumbnail(picture: Image.Image) -> str:
    """Return a small, square centre crop of the picture as a data URL."""
    return to_data_url(ImageOps.fit(picture.convert("RGB"), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))


def write_embeddings_page(
    folder: Path,
    title: str,
    labels: Sequence[str],
    image_map: ImageMap,
    pairs: Sequence[ShownPair],
    conflicts: Sequence[ShownPair],
    conflict_count: int,
    picks: Sequence[tuple[ShownImage, str]],
) -> None:
    """Write embeddings.html. `labels` has an entry for every embedded image, shown or not.

    `picks` has the images to label, each with the reason for it.
    """
    label_counts = Counter(filter(None, labels)).most_common()
    label_ids = {label: index for index, (label, _) in enumerate(label_counts)}
    colours = {label: _choose_colour(index) for label, index in label_ids.items()}

    cells = _assign_grid_cells(image_map.unit_vectors)
    cards = [
        {
            "image": image,
            "label_id": label_ids.get(image.label, ""),
            "cell": cells[index],
            "neighbours": image_map.neighbours[index],
            "similarities": np.round(image_map.similarities[index].astype(float), 3),
        }
        for index, image in enumerate(image_map.images)
    ]
    write_page(
        folder / "embeddings.html",
        title=f"Embeddings by {title}",
        count=len(labels),
        picks=picks,
        pairs=pairs,
        conflicts=conflicts,
        conflict_count=conflict_count,
        legend=label_counts[:MAX_LEGEND_LABELS],
        colours=colours | {"": UNLABELLED_COLOUR},
        cards=cards,
        grid_size=_compute_grid_size(len(cards)),
    )


def _choose_colour(index: int) -> str:
    """Return the colour of the label with this rank, as #rrggbb."""
    if index < len(LABEL_COLOURS):
        return LABEL_COLOURS[index]
    golden_ratio = (1 + math.sqrt(5)) / 2  # Its multiples keep any number of hues apart.
    colour = colorsys.hls_to_rgb(index * golden_ratio % 1, (0.25, 0.45, 0.7)[index % 3], 0.75)
    return "#" + bytes(round(255 * value) for value in colour).hex()


def _compute_grid_size(num_images: int) -> int:
    """Return the number of cells along each edge of the square map."""
    return math.ceil(math.sqrt(CELLS_PER_IMAGE * num_images))


def _assign_grid_cells(unit_vectors: np.ndarray) -> np.ndarray:
    """Return each image's (row, column) on the map, given embeddings of [images, features].

    t-SNE places the images. Each then takes a grid cell of its own, so that none hides another.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist
    from sklearn.manifold import TSNE

    num_images, num_features = unit_vectors.shape
    grid_size = _compute_grid_size(num_images)
    cells = np.argwhere(np.ones((grid_size, grid_size)))
    if len(np.unique(unit_vectors, axis=0)) < 4 or num_features < 2:
        return cells[:num_images]

    tsne = TSNE(perplexity=min(30, (num_images - 1) / 3), random_state=0)
    points = tsne.fit_transform(unit_vectors)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-12) * (grid_size - 1)
    _, cell_indices = linear_sum_assignment(cdist(points, cells, "sqeuclidean"))
    return cells[cell_indices]
