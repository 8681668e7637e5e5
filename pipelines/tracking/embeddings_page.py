"""embeddings.html: a map on which like images lie together, and each one's nearest neighbours."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipelines.tracking.pages import data_url, write_page

MOST_SHOWN = 1500
NEIGHBOURS = 8
SIDE = 96
CELLS_AN_IMAGE = 1.8  # the empty ones show where one cluster ends


def thumbnail(picture: Image.Image) -> str:
    return data_url(ImageOps.fit(picture.convert("RGB"), (SIDE, SIDE)))


def write_embeddings_page(
    folder: Path, title: str, shown: Sequence[tuple[str, np.ndarray, str]], count: int
) -> None:
    """Of each image: its name, its embedding and its thumbnail."""
    names, vectors, images = zip(*shown, strict=True) if shown else ((), [[0]], ())
    units = np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    similarity = units @ units.T
    np.fill_diagonal(similarity, -np.inf)
    nearest = np.argsort(-similarity, kind="stable")[:, : min(NEIGHBOURS, len(units) - 1)]
    cards = [
        {"name": name, "image": image, "cell": cell, "near": near, "alike": np.round(own[near], 3)}
        for name, image, cell, near, own in zip(
            names, images, _cells(units), nearest, similarity.astype(float), strict=False
        )
    ]
    about = {"title": f"Embeddings by {title}", "count": count, "side": _side(len(units))}
    write_page(folder / "embeddings.html", cards=cards, **about)


def _side(count: int) -> int:
    return math.ceil(math.sqrt(CELLS_AN_IMAGE * count))


def _cells(units: np.ndarray) -> np.ndarray:
    """By t-SNE. Each image then takes a cell of a grid, so that none hides another."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist
    from sklearn.manifold import TSNE

    side = _side(len(units))
    grid = np.argwhere(np.ones((side, side)))
    if len(np.unique(units, axis=0)) < 4 or units.shape[1] < 2:
        return grid[: len(units)]
    points = TSNE(perplexity=min(30, (len(units) - 1) / 3), random_state=0).fit_transform(units)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-12) * (side - 1)
    return grid[linear_sum_assignment(cdist(points, grid, "sqeuclidean"))[1]]
