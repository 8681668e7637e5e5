"""Reading videos and animated images frame by frame, and writing videos.

Animated GIF, PNG, WebP and AVIF files are read by Pillow. Videos need PyAV, which is imported only
when one is opened.
"""

import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from pipelines.core import UserError
from pipelines.core.errors import describe_missing_extra
from pipelines.io.folders import VIDEO_EXTENSIONS
from pipelines.standalone.reading import apply_orientation

ANIMATION_FORMATS = {".gif": "GIF", ".png": "PNG", ".apng": "PNG", ".webp": "WEBP", ".avif": "AVIF"}
# Only these containers are opened. A playlist, for example, could name other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf"
# The EXIF orientation for the signs of the entries a, b, c and d of a video's display matrix.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
# Browsers show an animation's frame for 100 ms if it asks for 10 ms or less.
MIN_FRAME_MILLISECONDS = 11
DEFAULT_FRAME_MILLISECONDS = 100
WRITTEN_TIME_BASE = Fraction(1, 90_000)


class Moment(NamedTuple):
    """A frame's place in its video."""

    frame: int  # counted from 0
    seconds: float  # from the first frame


# A frame's moment, and a function that returns its upright pixels as [height, width, 3 or 4].
# The function is valid only until the next frame is read.
VideoFrame = tuple[Moment, Callable[[], np.ndarray]]


class CutShortError(UserError):
    """A video ended early or is damaged, after some of its frames were read."""

    def __init__(self, path: Path, last: Moment, cause: str) -> None:
        """Build a message that says where the video ended, and why that is too early."""
        super().__init__(
            f"{path} is cut short: it ends at frame {last.frame}, after {last.seconds:.2f} s, but "
            f"{cause}. Copy the file again to get the rest."
        )


@dataclass(frozen=True)
class Video:
    """A video file or an animated image."""

    path: Path

    @contextmanager
    def open(self) -> Iterator[tuple[Iterator[VideoFrame], int]]:
        """Yield the frames, and their stated or estimated count, which is 0 if it is unknown.

        Iterating raises `CutShortError` after the last frame of a file that ends too early.
        """
        if self.path.suffix.lower() in ANIMATION_FORMATS:
            with _open_animation(self.path) as image:
                yield _read_animation(image, self.path), _count_animation_frames(image)
            return

        av = import_av()
        try:
            options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
            container = av.open(
                str(self.path.absolute()), options=options, metadata_errors="ignore"
            )
        except av.FFmpegError as error:
            raise UserError(
                f"{self.path} cannot be read as a video ({error.strerror}). If it was cut short, "
                "it may have lost its index, which many files keep at their end."
            ) from error
        with container:
            stream = container.streams.best("video")
            if stream is None:
                raise UserError(f"{self.path} has no video stream.")
            seconds = _read_stated_seconds(container, stream)
            count = stream.frames or math.ceil(seconds * (stream.average_rate or 0))
            yield _read_stream(container, stream, self.path), count


def is_video(path: Path) -> bool:
    """Return whether a file is a video by its extension, or an image with several frames."""
    return path.suffix.lower() in VIDEO_EXTENSIONS or is_animated(path)


def is_animated(path: Path) -> bool:
    """Return whether a file is an animated GIF, PNG, WebP or AVIF image."""
    if path.suffix.lower() in ANIMATION_FORMATS:
        # Pillow's plugins raise many types. The decoder reports a damaged image in its own words.
        with suppress(Exception), _open_animation(path) as image:
            return bool(image.is_animated)
    return False


def import_av() -> Any:
    """Return PyAV's module, or raise UserError if it is not installed."""
    if not importlib.util.find_spec("av"):
        raise UserError(describe_missing_extra("Video", "video"))
    import av

    return av


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield a function that appends RGB pixels, shown at a time in seconds, to an H.264 video.

    The first frame sets the size. An odd height or width gets one more line, as H.264 requires.
    """
    av = import_av()
    path.parent.mkdir(parents=True, exist_ok=True)
    # With "faststart", a browser can play the file while it is still loading.
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container:
        # Frames stay in their order, so that each is shown until the next, however far apart.
        stream = container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
        stream.codec_context.time_base = stream.time_base = WRITTEN_TIME_BASE
        stream.codec_context.colorspace = 6  # This is BT.601, with which PyAV converts from RGB.
        last_tick = -1

        def write_frame(pixels: np.ndarray, seconds: float) -> None:
            """Encode one frame of [height, width, 3]."""
            nonlocal last_tick
            height, width, _ = pixels.shape
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
            if last_tick < 0:
                stream.height, stream.width = pixels.shape[:2]

            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            last_tick = max(last_tick + 1, round(seconds / WRITTEN_TIME_BASE))
            frame.pts, frame.time_base = last_tick, WRITTEN_TIME_BASE
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode())


def _open_animation(path: Path) -> Any:
    """Open a file with Pillow, in any of the formats that can hold an animation."""
    Image.init()
    return Image.open(path, formats=sorted(set(ANIMATION_FORMATS.values()) & set(Image.OPEN)))


def _count_animation_frames(image: Any) -> int:
    """Count an animation's frames, or return 0 if damage hides some of them."""
    with suppress(Exception):  # Reading the frames then says where the damage is.
        return int(image.n_frames)
    return 0


def _read_animation(image: Image.Image, path: Path) -> Iterator[VideoFrame]:
    """Yield the frames of an animated image, as RGBA."""
    moment = None
    milliseconds = 0
    try:
        for index, frame in enumerate(ImageSequence.Iterator(image)):
            pixels = np.asarray(frame.convert("RGBA"))
            moment = Moment(index, milliseconds / 1000)
            yield moment, pixels.view
            duration = frame.info.get("duration", 0)
            is_too_short = duration < MIN_FRAME_MILLISECONDS
            milliseconds += DEFAULT_FRAME_MILLISECONDS if is_too_short else duration
    except Exception as error:  # Pillow's plugins raise many types for damaged files.
        raise _make_damage_error(path, moment, error) from error


def _read_stream(container: Any, stream: Any, path: Path) -> Iterator[VideoFrame]:
    """Yield the frames of a video stream, each at the time at which it is shown."""
    av = import_av()
    packets = _PacketReader(container, stream)
    rate = float(stream.average_rate or stream.guessed_rate or 25)
    moment: Moment | None = None
    start = 0.0
    try:
        frames = itertools.chain.from_iterable(map(stream.codec_context.decode, packets))
        for index, frame in enumerate(frames):
            # An AVI file stores the order of decoding, and no times of showing.
            tick = frame.dts if container.format.name == "avi" else frame.pts
            if tick is None:
                time = start + (moment.seconds + 1 / rate if moment else 0)
            else:
                time = float(tick * stream.time_base)
            if moment is None:
                start = time
            moment = Moment(index, round(time - start, 6))
            yield moment, partial(_to_upright_pixels, frame, stream.sample_aspect_ratio)
    except av.FFmpegError as error:
        raise _make_damage_error(path, moment, error.strerror) from error

    if moment is None or packets.damage:
        raise _make_damage_error(path, moment, packets.damage or "it has no frames")
    stated_seconds = _read_stated_seconds(container, stream)
    if packets.seconds < stated_seconds - max(2.5 * packets.longest_gap, 2.5 / rate):
        raise CutShortError(path, moment, f"it says that it lasts {stated_seconds:.2f} s")


class _PacketReader:
    """Iterates over a video stream's packets up to any damage, and notes how much time they cover.

    The last item is None, which makes the decoder return the frames that it still holds.
    """

    def __init__(self, container: Any, stream: Any) -> None:
        """Start before the first packet."""
        self.container = container
        self.stream = stream
        self.damage = ""
        self.seconds = 0.0  # It covers the sound too, if only the whole file states a duration.
        self.longest_gap = 0.0  # between two frames, in seconds

    def __iter__(self) -> Iterator[Any]:
        """Yield the video stream's packets, and then None."""
        start = float((self.stream.start_time or 0) * self.stream.time_base)
        previous_time = start
        try:
            for packet in self.container.demux():
                is_frame = packet.stream.index == self.stream.index
                if packet.is_corrupt and is_frame:
                    self.damage = "a frame is incomplete"
                    break
                tick = packet.dts if packet.pts is None else packet.pts
                if tick is not None and (is_frame or not self.stream.duration):
                    end = float((tick + (packet.duration or 0)) * packet.time_base)
                    self.seconds = max(self.seconds, end - min(start, 0))
                    if is_frame:
                        self.longest_gap = max(self.longest_gap, end - previous_time)
                        previous_time = max(previous_time, end)
                if is_frame and packet.size:
                    yield packet
        except import_av().FFmpegError as error:
            self.damage = error.strerror
        yield None


def _read_stated_seconds(container: Any, stream: Any) -> float:
    """Return the duration that a file states for its video, or 0 if it states none."""
    if container.format.name == "avi":  # FFmpeg shortens the duration of an AVI that is cut short.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6


def _to_upright_pixels(frame: Any, pixel_aspect: Fraction | None) -> np.ndarray:
    """Return a frame as a player shows it: RGB, with square pixels, and rotated by its tag."""
    pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * (pixel_aspect or 1)))
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return pixels
    a, b, _, c, d = np.sign(np.frombuffer(display_matrix, np.int32)[:5]).tolist()
    return apply_orientation(pixels, ORIENTATIONS.get((a, b, c, d), 1))


def _make_damage_error(path: Path, last: Moment | None, cause: object) -> UserError:
    """Return the error for a video that cannot be read past a frame, or that has none at all."""
    if last is None:
        return UserError(f"{path} cannot be read as a video ({cause}).")
    return CutShortError(path, last, f"what follows is damaged ({cause})")
