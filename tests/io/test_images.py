"""Decoding image files of every format, compared with Pillow."""

import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from pipelines import DataError
from pipelines.io import pillow
from pipelines.io.decoding import Decoder
from tests.making import encoded, noise, smooth

pillow_heif.register_heif_opener()


def by_pillow(data, channels):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):
        deep = np.asarray(image)
        alpha = np.where(deep == image.info.get("transparency"), 0, 255)
        image = Image.fromarray(np.dstack([np.rint(deep / 257), alpha]).astype(np.uint8))
    elif image.mode == "RGB" and max(image.info.get("transparency", [0])) > 255:
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    rgba = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    return np.atleast_3d(flat.convert("L") if channels == 1 else flat).astype(int)


@pytest.mark.parametrize("channels", [1, 3])
def test_unusual_images_match_pillow(real_data, channels):
    paths = sorted((real_data / "odd_images").glob("*/*"))
    assert len(paths) == 50
    for path in paths:
        ours = Decoder(channels=channels, white_level=65535).decode(path)
        assert np.abs(ours - by_pillow(path.read_bytes(), channels)).max() <= 1, path.name


def test_real_exif_photographs_come_out_upright(real_data):
    upright, *others = (Decoder().decode(p) for p in sorted(real_data.glob("odd_images/exif/*")))
    assert len(others) == 4
    assert all(np.abs(other.astype(int) - upright).mean() < 5 for other in others)


FORMS = [
    *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
    ("JPEG", "RGB", {"progressive": True}),
    *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    *(("BMP", mode, {}) for mode in ("1", "P", "RGB")),
    ("GIF", "P", {"transparency": 3}),
    *(("WEBP", mode, {}) for mode in ("RGB", "RGBA")),
    *(("TIFF", mode, {}) for mode in ("L", "RGB", "RGBA", "CMYK")),
    *((name, mode, {}) for name in ("AVIF", "JPEG2000", "HEIF") for mode in ("L", "RGB", "RGBA")),
    *(("PPM", mode, {}) for mode in ("1", "L", "RGB")),
    ("PNG", "RGB", {"icc_profile": bytes(3 << 20)}),
]


@pytest.mark.parametrize(("image_format", "mode", "options"), FORMS)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_format_and_mode_matches_pillow_whatever_the_extension(
    tmp_path, monkeypatch, image_format, mode, options, channels
):
    path = tmp_path / "named.jpg"
    pixels = noise(13, 17, 4)
    pixels[4:, :, 3] = 255  # or a TIFF's last band would be no alpha
    Image.fromarray(pixels).convert(mode).save(path, image_format, **options)
    ours = Decoder(channels=channels).decode(path)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1 << 24)  # for the large profile
    np.testing.assert_array_equal(ours, by_pillow(path.read_bytes(), channels))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation_is_applied_once_unless_disabled(image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(smooth(12, 20), image_format, exif=exif)
    np.testing.assert_array_equal(Decoder().decode(data), by_pillow(data, 3))
    as_stored = by_pillow(encoded(smooth(12, 20), image_format), 3)
    np.testing.assert_array_equal(Decoder(exif=False).decode(data), as_stored)


def test_transparent_pixels_are_blended_with_the_background():
    data = encoded(np.array([[[200, 100, 0, 0], [200, 100, 0, 51]]], np.uint8))
    assert Decoder(background=(0, 0, 100)).decode(data).tolist() == [[[0, 0, 100], [40, 20, 80]]]
    assert Decoder(tf1=True).decode(data).tolist() == [[[200, 100, 0]] * 2]


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bits_are_scaled_and_never_clipped(image_format):
    def levels(values, **options):
        data = encoded(np.array([values], np.uint16), image_format)
        return Decoder(channels=1, **options).decode(data).ravel().tolist()

    assert levels([0, 25700, 65535], white_level=65535) == [0, 100, 255]
    assert levels([0, 819, 4095], white_level=4095) == [0, 51, 255]
    with pytest.raises(DataError, match="white_level"):
        levels([5000], white_level=4095)


def test_tf1_mode_decodes_jpeg_with_the_old_tensorflow_defaults():
    data = encoded(noise(16, 16, 3), "JPEG")
    np.testing.assert_array_equal(Decoder(tf1=True).decode(data), tf.io.decode_jpeg(data, 3))
    assert (Decoder(tf1=True).decode(data) != Decoder().decode(data)).any()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(noise(64, 64, 3), "JPEG")[:-900], "trunc"),
    ],
    ids=["empty", "html", "cut"],
)
def test_decoding_errors_name_the_file(tmp_path, content, cause):
    (tmp_path / "photo.jpg").write_bytes(content)
    with pytest.raises(DataError, match=rf"photo\.jpg: .*{cause}"):
        Decoder().decode(tmp_path / "photo.jpg")


def test_size_limits_are_checked_before_decoding(tmp_path):
    data = bytearray(encoded(noise(2, 2, 3)))
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DataError, match=r"over 150,000,000 pixels .*max_pixels"):
        Decoder().decode(bytes(data))
    (tmp_path / "large.png").write_bytes(bytes(101))
    with pytest.raises(DataError, match="max_record_bytes"):
        Decoder(max_bytes=100).decode(tmp_path / "large.png")


TWELVE_BITS = np.array([[[0, 819, 4095], [4095, 1638, 0]]], np.uint16)


def as_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, photometric="rgb", **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        as_tiff(TWELVE_BITS),
        as_tiff(TWELVE_BITS, byteorder=">", compression="zlib"),
        as_tiff(np.moveaxis(TWELVE_BITS, 2, 0), planarconfig="separate"),
        as_tiff(
            np.pad(TWELVE_BITS, [(0, 0), (0, 0), (0, 1)], constant_values=65535), extrasamples=[2]
        ),
        tf.io.encode_png(TWELVE_BITS).numpy(),
        b"P6 2 1 65535\n" + TWELVE_BITS.astype(">u2").tobytes(),
        b"P6 2 1 4095\n" + TWELVE_BITS.astype(">u2").tobytes(),
    ],
    ids=["tiff", "zipped", "planar", "alpha", "png", "ppm", "12-bit ppm"],
)
def test_the_white_level_applies_to_colour_images(data):
    assert Decoder(white_level=4095).decode(data).tolist() == [[[0, 51, 255], [255, 102, 0]]]


def test_jpeg_orientation_matches_pillow_in_either_byte_order_and_from_xmp():
    exif = Image.Exif()
    exif[0x010F], exif[0x0112], exif.endian = "maker", 6, "<"
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    for options in ({"exif": exif.tobytes()}, {"xmp": xmp}, {"exif": exif.tobytes(), "xmp": xmp}):
        data = encoded(smooth(12, 20), "JPEG", **options)
        assert Decoder().decode(data).shape == (20, 12, 3)
        np.testing.assert_array_equal(Decoder().decode(data), by_pillow(data, 3))


def test_heic_without_its_extra_says_how_to_install_it(monkeypatch):
    data = encoded(smooth(16, 16), "HEIF")
    pillow._register_heic.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"pip install .*heic"):
        Decoder().decode(data)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP", "GIF"])
def test_max_pixels_applies_and_the_global_pillow_limit_is_left_unchanged(
    monkeypatch, image_format
):
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 12
    content = encoded(smooth(30, 40), image_format)
    expected = Image.open(io.BytesIO(content)).convert("RGB")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(Decoder().decode(content), expected)
    with pytest.raises(DataError, match="max_pixels"):
        Decoder(max_pixels=300).decode(content)
    assert (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK) == (100, 1024**2)
