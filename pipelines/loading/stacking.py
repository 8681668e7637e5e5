"""Crops loaded examples to the frame and stacks them into a batch.

The same code runs in the main process and in worker processes. `crop_draws` is always
[examples, crop.num_uniforms]: the uniform random numbers from which a crop places its windows.
"""

import numpy as np

from pipelines.core import Batch, Crop, Example, Frame
from pipelines.core.arrays import allocate_aligned_array
from pipelines.core.geometry import View, make_padded_view
from pipelines.core.mask_search import MaskSearch
from pipelines.data.data import Data
from pipelines.data.examples import ORIGINAL, REAL_BOX
from pipelines.loading.cache import CachedExamples

# Some positions in a batch, and the stacked fields of the examples at those positions.
PartialBatch = tuple[np.ndarray, Batch]


def stack_examples(
    data: Data,
    examples: list[Example | None],
    frame: Frame | None,
    crop: Crop | None,
    crop_draws: np.ndarray,
) -> PartialBatch:
    """Crop and stack the examples that are not None. Return their positions and their batch.

    `crop_draws` has a row for every item of `examples`. Without a frame, the images are padded to
    the largest one, and the batch has each image's height and width as `size`.
    """
    positions = np.flatnonzero([bool(example) for example in examples])
    valid_examples = [example for example in examples if example]
    if not valid_examples:
        return positions, {}

    view = _choose_view(data, valid_examples, frame, crop, crop_draws[positions])
    batch = {
        name: field.collate([example[name] for example in valid_examples], view)
        for name, field in data.schema.loaded_fields.items()
    }
    batch.setdefault(REAL_BOX, view.compute_content_boxes().astype(np.float32))
    if not frame:
        batch["size"] = view.sizes.astype(np.int32)
    return positions, batch


def crop_from_cache(
    data: Data,
    cached: CachedExamples,
    cache_positions: np.ndarray,
    frame: Frame,
    crop: Crop,
    crop_draws: np.ndarray,
) -> Batch | None:
    """Return the batch that `stack_examples` would, by copying patches straight from the cache.

    Return None if a field is not an image, or if a patch needs resizing or padding. This is faster,
    because it copies a whole field in one call, during which other threads can hold the GIL.
    """
    schema = data.schema
    if cached.originals is not None or cached.fields.keys() != schema.image_fields.keys():
        return None

    sizes = cached.sizes[cache_positions]
    windows = crop.sample_windows(crop_draws, sizes, frame)
    corners = windows[:, :2]  # This is a view, so it follows when `adjust_windows` moves them.
    extents = windows[:, 2:]
    needs_resizing = (extents != frame.size).any()
    needs_padding = ((corners < 0) | (corners + extents > sizes)).any()
    if needs_resizing or needs_padding:
        return None

    def get_mask_search(position: int) -> MaskSearch:
        """Return the cached lookup of rare-class pixels for one example of the batch."""
        return cached.get_mask_search(cache_positions[position], schema.rare_ids)

    crop.adjust_windows(windows, crop_draws, get_mask_search, schema)
    batch = {
        name: cached.read_patches(cache_positions, name, corners, frame.size)
        for name in cached.fields
    }
    batch[REAL_BOX] = np.full((len(cache_positions), 4), [0, 0, *frame.size], np.float32)
    return batch


def merge_partial_batches(parts: list[PartialBatch]) -> Batch:
    """Return one batch with the examples of all the parts, in the order of their positions."""
    _, first_batch = parts[0]
    if len(parts) == 1:
        return first_batch

    all_positions = np.sort(np.concatenate([positions for positions, _ in parts]))
    batch = {}
    for name, template in first_batch.items():
        batch[name] = allocate_aligned_array(
            (len(all_positions), *template.shape[1:]), template.dtype
        )
        for positions, part in parts:
            batch[name][np.searchsorted(all_positions, positions)] = part[name]
    return batch


def _choose_view(
    data: Data,
    examples: list[Example],
    frame: Frame | None,
    crop: Crop | None,
    crop_draws: np.ndarray,
) -> View:
    """Return the window to take from each example: the crop's, or else the frame's fixed one."""
    originals = None
    deferred_resize = data.geometry.deferred_resize
    if deferred_resize:
        originals = np.array([example[ORIGINAL] for example in examples])
        sizes = originals[:, :2]
        # A crop that is relative to the image's size works on the original. Any other works in the
        # pixels of the resized image.
        if not (crop and crop.is_relative):
            sizes = deferred_resize.compute_size(sizes)
    else:
        sizes = np.array([data.schema.get_example_size(example) for example in examples])

    if frame is None:
        return make_padded_view(sizes)

    windows = None
    if crop:
        windows = crop.sample_windows(crop_draws, sizes, frame)
        rare_ids = data.schema.rare_ids

        def build_mask_search(position: int) -> MaskSearch:
            """Return a lookup of the rare-class pixels in one example's mask."""
            return MaskSearch(examples[position]["mask"], rare_ids)

        crop.adjust_windows(windows, crop_draws, build_mask_search, data.schema)
    return frame.make_view(sizes, windows)._replace(originals=originals)
