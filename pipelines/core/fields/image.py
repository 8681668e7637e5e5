"""Images: [height, width, channels] of uint8, or a raster's floats, until they are normalized."""

from collections.abc import Sequence

import numpy as np
import PIL.Image

from pipelines.core.arrays import Array, aligned_array
from pipelines.core.fields.base import Field, Kind, Resample, not_as_declared
from pipelines.core.geometry import Size, View, scaled
from pipelines.core.resizing import resampled, resize
from pipelines.core.scenes import Scene


class Image(Field):
    @property
    def stored_type(self) -> type:
        return self.spec.pixel_type

    @property
    def may_mix(self) -> bool:
        return self.spec.kind is Kind.INPUT

    def shape(self, size: Sequence[Array]) -> tuple[Array, ...]:
        return size[0] * self.spec.scale, size[1] * self.spec.scale, self.spec.channels

    def checked(self, value: Array) -> Array:
        if isinstance(value, Scene):
            return value
        shaped, channels = value[..., None] if value.ndim == 2 else value, self.spec.channels
        if shaped.shape[2:] != (channels,) or not shaped.size:
            wanted = f"[height, width, {channels}]"
            raise not_as_declared(f"{self.name} has the shape {value.shape}, not {wanted}.")
        pixels = shaped.astype(self.stored_type, copy=False)
        if pixels is not shaped and not self.spec.raster and not np.array_equal(pixels, shaped):
            found = f"{value.dtype} from {value.min()} to {value.max()}"
            raise not_as_declared(f"{self.name} is {found}, not uint8.")
        return pixels

    def batched(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        batch = aligned_array((len(values), *self.shape(view.size)), self.stored_type)
        if view.originals is not None:
            return self._resampled_once(values, view, view.originals, batch)
        windows = (view.windows * self.spec.scale).tolist()
        for slot, image, (top, left, height, width) in zip(batch, values, windows, strict=True):
            part = image[max(top, 0) : top + height, max(left, 0) : left + width]
            if part.shape[:2] != (height, width):
                room = np.full((height, width, part.shape[2]), self.spec.padding, part.dtype)
                room[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
                part = room
            slot[:] = part if part.shape == slot.shape else self._resized(part, view)
        return batch

    def framed(self, image: Array, view: View, is_resized: bool) -> Array:
        """What `batched` does to one image, as ops that can be exported."""
        import tensorflow as tf

        window = view.windows[0] * self.spec.scale
        top, left, height, width = tf.unstack(window)
        part = image[tf.maximum(top, 0) : top + height, tf.maximum(left, 0) : left + width]
        before = tf.maximum(-window[:2], 0)
        borders = tf.stack([before, window[2:] - before - tf.shape(part)[:2]], axis=1)
        part = tf.pad(part, tf.pad(borders, [[0, 1], [0, 0]]), constant_values=self.spec.padding)
        return self._resized(part, view) if is_resized else part

    def warped(self, values: Array, matrices: Array, size: Size, resample: Resample) -> Array:
        return resample(values, matrices * [1.0, 1.0, self.spec.scale], self.spec)

    def mirrored(self, values: Array, flipped: Array, widths: Array | None) -> Array:
        import tensorflow as tf

        if widths is None:
            return tf.where(flipped[:, None, None, None], tf.reverse(values, [2]), values)
        lengths = tf.where(flipped, widths * self.spec.scale, 0)  # the padding stays on the right
        return tf.reverse_sequence(values, lengths, seq_axis=2, batch_axis=0)

    def picture(self, pixels: np.ndarray) -> PIL.Image.Image:
        pixels = self.spec.raster.shown(pixels) if self.spec.raster else pixels
        shown = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]
        return PIL.Image.fromarray(shown).convert("RGB")

    def _resized(self, image: Array, view: View) -> Array:
        return resize(image, scaled(view.size, self.spec.scale), self.spec.resizing(view.method))

    def _resampled_once(
        self, images: Sequence[np.ndarray], view: View, originals: np.ndarray, batch: np.ndarray
    ) -> np.ndarray:
        """Straight from the decoded pixels, with no resize before the crop."""
        places = view.real_boxes()
        ends = view.matrix.inverse()(places.reshape(-1, 2, 2) / view.size).clip(0, 1)
        sides, reduction, offset = np.split(originals[:, None], [2, 3], axis=2)
        starts, stops = np.round((ends * sides + offset) / reduction, 9).swapaxes(0, 1)
        if (places != (0, 0, *view.size)).any():
            batch[:] = self.spec.padding
        boxes = np.hstack([starts, stops - starts]).tolist()
        for slot, image, box, place in zip(batch, images, boxes, places.tolist(), strict=True):
            top, left, bottom, right = place
            slot[top:bottom, left:right] = resampled(image, box, (bottom - top, right - left))
        return batch
