"""Writing a model's answers: images as PNG files, and the rest as one CSV."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from pipelines.formats.images import to_pillow
from pipelines.formats.spreadsheet import write_csv
from pipelines.schema import Batch


def write_answers(
    answers: Iterable[tuple[str, Batch]], folder: Path, classes: Sequence[str], top_k: int
) -> int:
    count = 0

    def rows() -> Iterator[Sequence[object]]:
        nonlocal count
        for count, (name, answer) in enumerate(answers, 1):
            cells: dict[str, object] = {"path": name}
            for key, value in answer.items():
                if value.dtype == np.uint8 and value.ndim == 3:
                    cells[key] = _write_image(folder, name, value)
                else:
                    cells |= _cells(key, value, classes, top_k)
            if count == 1:
                yield list(cells)
            yield list(cells.values())

    write_csv(folder / "predictions.csv", rows())
    return count


def _cells(key: str, value: np.ndarray, classes: Sequence[str], top_k: int) -> dict[str, object]:
    if key == "probabilities":
        cells: dict[str, object] = {}
        for rank, slot in enumerate(np.argsort(-value[: len(classes)], kind="stable")[:top_k], 1):
            cells |= {f"class_{rank}": classes[slot], f"probability_{rank}": value[slot]}
        return cells
    if key == "points":
        return {
            f"{axis}{i}": point[j] for i, point in enumerate(value) for j, axis in enumerate("xy")
        }
    return {f"{key}{i}" if value.ndim else key: cell for i, cell in enumerate(value.ravel())}


def _write_image(folder: Path, name: str, pixels: np.ndarray) -> str:
    """Under the input's own path, kept inside the folder and apart from its namesakes."""
    parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
    path = first = folder.joinpath(*parts).with_suffix(".png")
    copies = 1
    while path.exists():
        copies += 1
        path = first.with_stem(f"{first.stem}-{copies}")
    path.parent.mkdir(parents=True, exist_ok=True)
    to_pillow(pixels).save(path)
    return path.relative_to(folder).as_posix()
