"""The field for images."""

from collections.abc import Sequence

import numpy as np
import PIL.Image

from pipelines.core.arrays import Array, allocate_aligned_array
from pipelines.core.fields.base import Field, Kind, Resampler, make_mismatch_error
from pipelines.core.geometry import CORNER, WINDOW_SIZE, Size, View, scale_size
from pipelines.core.resizing import crop_and_resize, resize
from pipelines.core.scenes import Scene


class ImageField(Field):
    """An image of [height, width, channels]: uint8, or float32 for a raster, until normalized."""

    @property
    def stored_type(self) -> type:
        """The dtype of the loaded pixels, before normalization."""
        return self.spec.pixel_type

    @property
    def can_mix(self) -> bool:
        """Whether MixUp and CutMix may change this field, which holds only for input images."""
        return self.spec.kind is Kind.INPUT

    def get_shape(self, size: Sequence[Array]) -> tuple[Array, ...]:
        """Return the image's height, width and channels for a frame of `size`."""
        return size[0] * self.spec.scale, size[1] * self.spec.scale, self.spec.channels

    def validate(self, value: Array) -> Array:
        """Return an image with a channel axis and the stored dtype. A scene is returned unread.

        Raise a `DataError` if it is empty, has the wrong channels, or does not fit in uint8.
        """
        if isinstance(value, Scene):
            return value

        image = value[..., None] if value.ndim == 2 else value
        if image.shape[2:] != (self.spec.channels,) or not image.size:
            expected = f"[height, width, {self.spec.channels}]"
            raise make_mismatch_error(f"{self.name} has the shape {value.shape}, not {expected}.")

        pixels = image.astype(self.stored_type, copy=False)
        was_cast_to_uint8 = pixels is not image and not self.spec.raster
        if was_cast_to_uint8 and not np.array_equal(pixels, image):
            actual = f"{value.dtype} from {value.min()} to {value.max()}"
            raise make_mismatch_error(f"{self.name} is {actual}, not uint8.")
        return pixels

    def collate(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        """Crop or pad each image to its window, resize it to the frame, and stack the results."""
        batch = allocate_aligned_array((len(values), *self.get_shape(view.size)), self.stored_type)
        if view.originals is not None:
            return self._resample_from_originals(values, view, view.originals, batch)

        windows = (view.windows * self.spec.scale).tolist()
        for output, image, (top, left, height, width) in zip(batch, values, windows, strict=True):
            patch = image[max(top, 0) : top + height, max(left, 0) : left + width]
            if patch.shape[:2] != (height, width):
                padded = np.full((height, width, patch.shape[2]), self.spec.padding, patch.dtype)
                y, x = max(-top, 0), max(-left, 0)
                padded[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
                patch = padded
            if patch.shape != output.shape:
                patch = self._resize_to_frame(patch, view)
            output[:] = patch
        return batch

    def fit_to_frame(self, image: Array, view: View, should_resize: bool) -> Array:
        """Crop or pad one image to the view's window, and resize it to the frame if asked to.

        This matches what `collate` does to each image, with TensorFlow ops that can be exported.
        """
        import tensorflow as tf

        window = view.windows[0] * self.spec.scale
        top, left, height, width = tf.unstack(window)
        patch = image[tf.maximum(top, 0) : top + height, tf.maximum(left, 0) : left + width]

        pad_before = tf.maximum(-window[CORNER], 0)
        pad_after = window[WINDOW_SIZE] - pad_before - tf.shape(patch)[:2]
        spatial_paddings = tf.stack([pad_before, pad_after], axis=1)
        paddings = tf.pad(spatial_paddings, [[0, 1], [0, 0]])  # The channel axis is not padded.
        patch = tf.pad(patch, paddings, constant_values=self.spec.padding)

        if should_resize:
            return self._resize_to_frame(patch, view)
        return patch

    def warp(self, values: Array, matrices: Array, size: Size, resample: Resampler) -> Array:
        """Resample the images by their affine matrices, adjusted to this field's scale."""
        # The shifts are in the frame's pixels, and this image may be a multiple of that size.
        return resample(values, matrices * [1.0, 1.0, self.spec.scale], self.spec)

    def flip(self, values: Array, is_flipped: Array, widths: Array | None) -> Array:
        """Flip the chosen images horizontally. With `widths`, the padding stays at the right."""
        import tensorflow as tf

        if widths is None:
            return tf.where(is_flipped[:, None, None, None], tf.reverse(values, [2]), values)
        # Only the image's own columns are reversed, so the padding stays on the right.
        lengths = tf.where(is_flipped, widths * self.spec.scale, 0)
        return tf.reverse_sequence(values, lengths, seq_axis=2, batch_axis=0)

    def to_picture(self, pixels: np.ndarray) -> PIL.Image.Image:
        """Convert one image's stored pixels to an RGB Pillow image, for people to look at."""
        if self.spec.raster:
            pixels = self.spec.raster.to_rgb(pixels)
        rgb_or_grey = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]
        return PIL.Image.fromarray(rgb_or_grey).convert("RGB")

    def _resize_to_frame(self, image: Array, view: View) -> Array:
        """Resize one image to the frame's size times this field's scale."""
        size = scale_size(view.size, self.spec.scale)
        return resize(image, size, self.spec.get_resize_method(view.method))

    def _resample_from_originals(
        self, images: Sequence[np.ndarray], view: View, originals: np.ndarray, batch: np.ndarray
    ) -> np.ndarray:
        """Fill `batch` straight from the decoded images, and return it.

        Each window is cropped and resized in one step, with no resize before the crop.
        """
        # Map the part of the frame that each image covers back to the decoded image's pixels.
        frame_boxes = view.compute_content_boxes()
        frame_corners = frame_boxes.reshape(-1, 2, 2) / view.size
        source_corners = view.matrix.invert()(frame_corners).clip(0, 1)
        original_sizes, reductions, offsets = np.split(originals[:, None], [2, 3], axis=2)
        decoded_corners = np.round((source_corners * original_sizes + offsets) / reductions, 9)
        starts, stops = decoded_corners.swapaxes(0, 1)
        windows = np.hstack([starts, stops - starts]).tolist()

        if (frame_boxes != (0, 0, *view.size)).any():
            batch[:] = self.spec.padding
        for output, image, window, frame_box in zip(
            batch, images, windows, frame_boxes.tolist(), strict=True
        ):
            top, left, bottom, right = frame_box
            output[top:bottom, left:right] = crop_and_resize(
                image, window, (bottom - top, right - left)
            )
        return batch
