"""embeddings.html: a map that puts similar images together and shows their nearest neighbours."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from pipelines.tracking.pages import to_data_url, write_page

MAX_SHOWN_IMAGES = 1500
NUM_NEIGHBOURS = 8
THUMBNAIL_SIZE = 96
CELLS_PER_IMAGE = 1.8  # The empty cells show where a cluster ends.


class ShownImage(NamedTuple):
    """An image that appears on the map."""

    name: str
    embedding: np.ndarray  # [features]
    thumbnail: str  # a data URL


def make_thumbnail(picture: Image.Image) -> str:
    """Return a small, square centre crop of the picture as a data URL."""
    return to_data_url(ImageOps.fit(picture.convert("RGB"), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))


def write_embeddings_page(
    folder: Path, title: str, images: Sequence[ShownImage], total_count: int
) -> None:
    """Write embeddings.html, which shows `images` out of the `total_count` that were embedded."""
    # With no images, a placeholder row keeps the arrays two-dimensional.
    embeddings = np.array([image.embedding for image in images]) if images else np.zeros((1, 1))
    unit_vectors = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)

    similarity = unit_vectors @ unit_vectors.T
    np.fill_diagonal(similarity, -np.inf)
    num_neighbours = min(NUM_NEIGHBOURS, len(unit_vectors) - 1)
    neighbours = np.argsort(-similarity, kind="stable")[:, :num_neighbours]

    cells = _assign_grid_cells(unit_vectors)
    cards = [
        {
            "name": image.name,
            "image": image.thumbnail,
            "cell": cells[index],
            "neighbours": neighbours[index],
            "similarities": np.round(similarity[index, neighbours[index]].astype(float), 3),
        }
        for index, image in enumerate(images)
    ]
    write_page(
        folder / "embeddings.html",
        title=f"Embeddings by {title}",
        cards=cards,
        count=total_count,
        grid_size=_compute_grid_size(len(unit_vectors)),
    )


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
