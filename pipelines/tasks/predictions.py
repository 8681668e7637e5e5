"""What `predict` is asked, and its files: images as PNG or TIFF, and the rest as one CSV."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from pipelines.core import Batch, UserError, suggestion
from pipelines.core.names import printable
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import Tiff

Predictions = Iterator[tuple[str, Batch]]  # each with its name
Serve = Callable[..., Batch]  # from one example's inputs to its prediction
DRAWN = ("overlay", "heatmap")  # options that add a picture of that name


def slot_of(option: str, name: str | None, classes: Sequence[str]) -> int:
    if name not in classes:
        hint = suggestion(name or "", classes)
        raise UserError(f"Give {option}= one of: {', '.join(classes[:50])}.{hint}")
    return classes.index(name)


def usual_cells(key: str, value: np.ndarray, classes: Sequence[str], top_k: int) -> Batch:
    if value.dtype == np.uint8 and value.ndim == 3:
        return {key: to_pillow(value)}
    if key == "probabilities":
        cells: Batch = {}
        for rank, slot in enumerate(np.argsort(-value[: len(classes)], kind="stable")[:top_k], 1):
            cells |= {f"class_{rank}": printable(classes[slot]), f"probability_{rank}": value[slot]}
        return cells
    if key == "points":
        return {f"{axis}{i}": p[j] for i, p in enumerate(value) for j, axis in enumerate("xy")}
    return {f"{key}{i}" if value.ndim else key: cell for i, cell in enumerate(value.ravel())}


def write_predictions(predictions: Predictions, folder: Path) -> int:
    """Each is a row's cells. An image among them becomes a file, and the cell its path."""
    count = 0

    def rows() -> Iterator[Sequence[object]]:
        nonlocal count
        for count, (name, cells) in enumerate(predictions, 1):
            if count == 1:
                yield ["path", *(columns := list(cells))]
            images = {k: v for k, v in cells.items() if isinstance(v, Image.Image | Tiff)}
            files = {column: saved(folder, name, column, each) for column, each in images.items()}
            yield [name, *map((cells | files).get, columns)]

    write_csv(folder / "predictions.csv", rows())
    return count


def saved(folder: Path, name: str, column: str, image: Image.Image | Tiff) -> str:
    """Under the input's own path, kept inside the folder and apart from its namesakes."""
    parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
    inner = f"{column}s" if column in DRAWN else column * (column == "probabilities")
    ending = ".tif" if isinstance(image, Tiff) else ".png"
    path = first = folder.joinpath(inner, *parts).with_suffix(ending)
    copies = 1
    while path.exists():
        copies += 1
        path = first.with_stem(f"{first.stem}-{copies}")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path.relative_to(folder).as_posix()
