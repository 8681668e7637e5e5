"""Where data lies. Every kind of place becomes a local folder, so that no dataset need know."""

from pathlib import Path

from pipelines.core import UserError
from pipelines.core.names import SPLITS
from pipelines.io import archives, stores


def is_address(root: object) -> bool:
    return "://" in str(root)


def require(root: str) -> None:
    path = Path(root)
    if not is_address(root) and not path.is_dir() and _archive_above(path) is None:
        problem = "is not a folder or an archive" if path.exists() else "does not exist"
        raise UserError(f"dataset.root: {root} {problem}.")


def local_folder(root: str | Path, in_place: tuple[str, ...] = ()) -> Path:
    """For a folder, an archive, a folder in one such as photos.zip/train, or an address."""
    path = stores.mirrored(str(root)) if is_address(root) else Path(root)
    if path.is_dir() or (archive := _archive_above(path)) is None:
        return path
    folder = archives.as_folder(archive, in_place)
    if path != archive:
        if not (inner := folder / path.relative_to(archive)).is_dir():
            raise UserError(f"{archive} has no folder {path.relative_to(archive)}.")
        return inner
    # An archive of a folder stands for that folder.
    tops = [each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))]
    is_wrapped = len(tops) == 1 and tops[0].is_dir() and tops[0].name.lower() not in SPLITS
    return tops[0] if is_wrapped else folder


def _archive_above(path: Path) -> Path | None:
    named = (each for each in (path, *path.parents) if each.name.lower().endswith(archives.ENDINGS))
    return next(filter(Path.is_file, named), None)
