"""Making each dataset's format from ordinary files."""

from collections.abc import Callable

from pipelines.preparing import anime, classes, faces, glyphs, pairs

PREPARERS: dict[str, Callable[..., None]] = {
    "cifar": classes.to_cifar,
    "image_list": classes.to_lists,
    "anime_faces": anime.to_faces,
    "anime_tags": anime.to_tagged,
    "fonts": glyphs.to_triplets,
    "edof_pairs": pairs.to_blurred_pairs,
    "landmarks": faces.to_crops,
}
