"""Reading 8-bit images."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pipelines.standalone.common import UserError

# Pillow may try only these formats. Some of its others run external programs.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
# For each EXIF orientation: whether to flip left and right first, and how many anticlockwise
# rotations of 90 degrees follow.
ORIENTATION_STEPS = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}
ImageSource = str | Path | Image.Image | np.ndarray


@dataclass(frozen=True, kw_only=True)
class ImageReader:
    """Reads an image to upright uint8 pixels of [height, width, channels], as training did."""

    channels: int = 3
    exif: bool = True  # Whether the EXIF orientation is applied.
    background: tuple[int, ...] = (255, 255, 255)  # It shows through transparent pixels.

    def read(self, source: ImageSource) -> np.ndarray:
        """Return the pixels of a file, a Pillow image or an array."""
        if isinstance(source, np.ndarray):
            return self.convert(np.atleast_3d(source))
        if isinstance(source, Image.Image):
            source.load()  # Pillow rotates a TIFF as it loads, and then removes the tag.
            return self.convert(self.decode(source))
        return self.read_file(Path(source))

    def read_file(self, path: Path) -> np.ndarray:
        """Return the pixels of an image file."""
        if path.suffix.lower() == ".npy":
            return self.convert(load_bands(path, self.channels))
        return self.convert(self.decode_file(path))

    def decode_file(self, path: Path) -> np.ndarray:
        """Return the upright pixels of an 8-bit file, as grey, RGB or RGBA."""
        Image.init()
        formats = [name for name in PILLOW_FORMATS if name in Image.OPEN]
        try:
            image = Image.open(io.BytesIO(path.read_bytes()), formats=formats)
        except UnidentifiedImageError:
            raise UserError(f"it is not an image in any of {', '.join(formats)}.") from None

        # Pillow would keep only the high byte of 16-bit colours.
        if image.mode[0] in "IF" or any(";16" in str(tile[3]) for tile in image.tile):
            raise UserError("it has over 8 bits in a band, but the training images had 8.")
        orientation = self.read_orientation(image)
        if image.format == "TIFF":
            image.getexif().pop(ExifTags.Base.Orientation, None)  # Or it would be applied twice.
        return self.decode(image, orientation)

    def decode(self, image: Image.Image, orientation: int | None = None) -> np.ndarray:
        """Return a Pillow image's upright pixels, with one, three or four bands."""
        is_plain = image.mode[0] in "IF" or image.mode in ("RGB", "L")
        has_alpha = "transparency" in image.info or not is_plain
        pixels = np.atleast_3d(np.asarray(image.convert("RGBA") if has_alpha else image.copy()))
        return apply_orientation(pixels, orientation or self.read_orientation(image))

    def read_orientation(self, image: Image.Image) -> int:
        """Return an image's EXIF orientation, or 1 if it is absent, damaged or not applied."""
        with suppress(SyntaxError, ValueError, TypeError):
            if self.exif:
                return int(image.getexif().get(ExifTags.Base.Orientation, 1))
        return 1

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Convert uint8 [height, width, 1 to 4] pixels to the model's channels, without alpha."""
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4:
            raise UserError(f"it is {pixels.dtype} {list(pixels.shape)}, not an 8-bit image.")
        if pixels.shape[2] == self.channels:
            return pixels

        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        background = Image.new("RGBA", image.size, (*self.background, 255))
        opaque = Image.alpha_composite(background, image.convert("RGBA"))
        return np.atleast_3d(np.asarray(opaque.convert("L" if self.channels == 1 else "RGB")))

    def to_network_input(self, pixels: np.ndarray) -> np.ndarray:
        """Return preprocessed pixels as the exported network takes them."""
        return pixels


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Flip and rotate [height, width, ...] pixels as an EXIF orientation says, to be upright."""
    is_flipped, rotations = ORIENTATION_STEPS.get(orientation, (False, 0))
    if is_flipped:
        pixels = pixels[:, ::-1]
    if rotations:
        pixels = np.rot90(pixels, rotations)
    return pixels


def load_bands(path: Path, band_count: int) -> np.ndarray:
    """Load an .npy file as [height, width, bands], whether its bands come first or last."""
    array = np.atleast_3d(np.load(path))
    has_bands_first = array.shape[0] == band_count != array.shape[-1]
    return np.moveaxis(array, 0, -1) if has_bands_first else array
