"""The run-length encodings of Label Studio's brushes and of CVAT's masks."""

from collections.abc import Sequence

import numpy as np

# Label Studio encodes an RGBA image as a stream of bits. After a header, each run has a flag for
# "one repeated value", the index of one of four bit widths, its length less one, and its values.
CHANNELS = 4
VALUE_BITS = 8
LENGTH_BITS = (3, 4, 8, 16)
OPAQUE = 255


def encode_brush(is_inside: np.ndarray) -> list[int]:
    """Return Label Studio's `rle` for a boolean [height, width] mask."""
    bits = [f"{is_inside.size * CHANNELS:032b}{VALUE_BITS - 1:05b}"]
    bits += [f"{width - 1:04b}" for width in LENGTH_BITS]
    for index, pixel_count in enumerate(count_runs(is_inside)):
        value = OPAQUE * (index % 2)
        # All runs take the widest length, which is simple and costs about two bytes a run.
        for start in range(0, pixel_count * CHANNELS, 1 << LENGTH_BITS[3]):
            length = min(pixel_count * CHANNELS - start, 1 << LENGTH_BITS[3])
            bits.append(f"111{length - 1:016b}{value:08b}")
    digits = np.frombuffer("".join(bits).encode(), np.uint8)
    return list(np.packbits(digits == ord("1")).tobytes())


def decode_brush(rle: Sequence[int], height: int, width: int) -> np.ndarray:
    """Return the boolean [height, width] mask in Label Studio's `rle`. Raise ValueError if invalid.

    A browser draws a brush with soft edges, so a pixel is inside if it is at least half opaque.
    """
    bits = (np.unpackbits(np.frombuffer(bytes(rle), np.uint8)) + ord("0")).tobytes()
    position = 0

    def take(count: int) -> int:
        """Return the number in the next bits."""
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush's run lengths end early")
        return int(bits[position - count : position], 2)

    if take(32) != height * width * CHANNELS or take(5) + 1 != VALUE_BITS:
        raise ValueError(f"a brush's run lengths are not those of a {width}x{height} image")
    length_bits = [take(4) + 1 for _ in range(4)]

    values = bytearray()
    while len(values) < height * width * CHANNELS:
        is_repeated = take(1)
        length = take(length_bits[take(2)]) + 1
        if is_repeated:
            values += bytes([take(VALUE_BITS)]) * length
        else:
            values += take(VALUE_BITS * length).to_bytes(length)
    alpha = np.frombuffer(values, np.uint8).reshape(height, width, CHANNELS)[..., -1]
    return 2 * alpha.astype(np.uint16) > alpha.max()


def count_runs(is_inside: np.ndarray) -> list[int]:
    """Return a boolean mask's run lengths along its rows, as CVAT does. The first is outside."""
    edges = np.flatnonzero(np.diff(is_inside.ravel(), prepend=False))
    return list(map(int, np.diff([0, *edges, is_inside.size])))


def expand_runs(lengths: Sequence[int], height: int, width: int) -> np.ndarray:
    """Return the boolean mask that has these runs of `count_runs`. Raise ValueError if invalid."""
    if sum(lengths) != height * width or min(lengths) < 0:
        raise ValueError(f"a mask's run lengths do not fill its {width}x{height} pixels")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
