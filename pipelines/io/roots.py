"""Turning any data root (a folder, an archive or a URL) into a local folder that datasets read."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.core import UserError
from pipelines.core.names import SPLITS
from pipelines.io import archives, stores


def is_url(root: object) -> bool:
    """Return whether a root is a URL, such as s3://bucket/photos."""
    return "://" in str(root)


def list_roots(setting: object) -> list[str]:
    """Return the roots that dataset.root names: none, one or several."""
    if isinstance(setting, list):
        return list(map(str, setting))
    return [str(setting)] if setting else []


def name_roots(roots: Sequence[str]) -> list[str]:
    """Return a short name for each root: its last part, with as many parents as tell it apart."""

    def shorten(root: str, depth: int) -> str:
        """Return the last parts of a root's path."""
        return "/".join(root.strip("/").split("/")[-depth:])

    names = []
    for index, root in enumerate(roots):
        others = [*roots[:index], *roots[index + 1 :]]
        depth = 1
        while any(shorten(other, depth) == shorten(root, depth) for other in others):
            if depth > root.count("/"):
                raise UserError(f"dataset.root names {root} twice.")
            depth += 1
        names.append(shorten(root, depth))
    return names


def require_root(root: str) -> None:
    """Raise a `UserError` unless a root is a URL, a folder, an archive or a path in an archive."""
    path = Path(root)
    if not is_url(root) and not path.is_dir() and _find_enclosing_archive(path) is None:
        problem = "is not a folder or an archive" if path.exists() else "does not exist"
        raise UserError(f"dataset.root: {root} {problem}.")


def resolve_local_folder(root: str | Path, in_place_extensions: tuple[str, ...] = ()) -> Path:
    """Return a local folder with a root's files, which are downloaded or unpacked if necessary.

    The root is a folder, an archive, a folder in an archive such as photos.zip/train, or a URL.
    Members of a zip that have one of the `in_place_extensions` are not unpacked.
    """
    path = stores.download_to_cache(str(root)) if is_url(root) else Path(root)
    if path.is_dir():
        return path
    archive = _find_enclosing_archive(path)
    if archive is None:
        return path

    folder = archives.unpack_to_cache(archive, in_place_extensions)
    if path != archive:
        relative_path = path.relative_to(archive)
        if not (folder / relative_path).is_dir():
            raise UserError(f"{archive} has no folder {relative_path}.")
        return folder / relative_path

    # An archive that holds a single folder stands for that folder, unless the folder is a split.
    children = [child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))]
    if len(children) == 1 and children[0].is_dir() and children[0].name.lower() not in SPLITS:
        return children[0]
    return folder


def _find_enclosing_archive(path: Path) -> Path | None:
    """Return the archive file that a path names or leads into, or None if there is none."""
    for candidate in (path, *path.parents):
        if candidate.name.lower().endswith(archives.ARCHIVE_EXTENSIONS) and candidate.is_file():
            return candidate
    return None
