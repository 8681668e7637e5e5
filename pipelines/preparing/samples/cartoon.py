"""Cartoon faces, drawn from 68 points in the iBUG order, so that their landmarks are exact.

Shapes are built in face coordinates: 0, 0 is the middle of the face, and the jaw is about 2 wide.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

HAIR_COLOURS = {
    "black": (35, 30, 40),
    "blond": (235, 200, 90),
    "red": (200, 70, 50),
    "blue": (70, 110, 210),
}
LINE_COLOUR = (45, 30, 30)
LIP_COLOUR = (190, 70, 80)
TAGS = (*(f"{colour} hair" for colour in HAIR_COLOURS), "smile", "glasses")
OVERSAMPLING = 3  # A face is drawn this many times larger and then shrunk, to smooth its edges.

# The parts of the 68 points.
JAW = slice(0, 17)
EYEBROWS = (slice(17, 22), slice(22, 27))
NOSE_BRIDGE = slice(27, 31)
NOSTRILS = slice(31, 36)
EYES = (slice(36, 42), slice(42, 48))
OUTER_LIPS = slice(48, 60)
INNER_LIPS = slice(60, 68)


@dataclass(frozen=True)
class Face:
    """A cartoon face with its annotations."""

    image: np.ndarray  # This is uint8 [height, width, 3].
    points: np.ndarray  # These are [68, 2], as normalized x and y.
    tags: list[float]  # There is a 0 or a 1 for each of `TAGS`.


def draw_random_face(random: np.random.RandomState, width: int, height: int, sway: float) -> Face:
    """Draw a random cartoon face. `sway` scales how much the head rotates, shifts and zooms."""
    hair_index = random.randint(len(HAIR_COLOURS))
    has_smile = random.rand() < 0.5
    has_glasses = random.rand() < 0.3

    angle = random.uniform(-0.3, 0.3) * sway
    zoom = 0.33 * (1 + random.uniform(-0.15, 0.15) * sway)
    matrix = zoom * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = np.array([width, height]) * ((0.5, 0.47) + random.uniform(-0.07, 0.07, 2) * sway)

    def to_pixels(points: np.ndarray) -> np.ndarray:
        """Map points from the face's own coordinates to the image's pixels."""
        return np.asarray(points @ matrix * min(width, height) + centre)

    landmarks = _generate_landmarks(random, has_smile)
    background_colour = tuple(random.randint(120, 256, 3).tolist())
    skin_colour = tuple((np.array([255, 215, 185]) * random.uniform(0.6, 1)).astype(int).tolist())
    hair_colour = list(HAIR_COLOURS.values())[hair_index]

    canvas = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), background_colour)
    _paint_face(canvas, landmarks, to_pixels, hair_colour, skin_colour, has_glasses)

    hair_tags = [float(index == hair_index) for index in range(len(HAIR_COLOURS))]
    return Face(
        image=np.asarray(canvas.reduce(OVERSAMPLING)),
        points=to_pixels(landmarks) / (width, height),
        tags=[*hair_tags, float(has_smile), float(has_glasses)],
    )


def _paint_face(
    canvas: Image.Image,
    landmarks: np.ndarray,
    to_pixels: Callable[[np.ndarray], np.ndarray],
    hair_colour: tuple[int, ...],
    skin_colour: tuple[int, ...],
    has_glasses: bool,
) -> None:
    """Paint a face on an oversampled canvas, from its [68, 2] landmarks in face coordinates.

    `to_pixels` maps face coordinates to the pixels of the final, smaller image.
    """
    draw = ImageDraw.Draw(canvas)
    line_width = max(1, round(min(canvas.size) / 55))

    def to_path(points: np.ndarray) -> list[float]:
        """Return points as a flat list of x, y on the oversampled canvas, for drawing."""
        return [float(value) for value in (to_pixels(points) * OVERSAMPLING - 0.5).ravel()]

    draw.polygon(to_path(_make_oval((0, -0.15), 1.2, 1.15)), hair_colour)
    jaw = landmarks[JAW]
    temple_x, temple_y = jaw[-1, 0], jaw[0, 1]
    forehead = _make_oval((0, temple_y), temple_x, 0.55)[:13][::-1]  # This is the upper half.
    draw.polygon(to_path(np.vstack([jaw, forehead])), skin_colour, LINE_COLOUR, line_width // 2)

    for part in (*EYEBROWS, NOSE_BRIDGE, NOSTRILS):
        draw.line(to_path(landmarks[part]), LINE_COLOUR, line_width, "curve")

    for part in EYES:
        eye = landmarks[part]
        eye_centre = eye.mean(axis=0)
        pupil_radius = (eye[5, 1] - eye[1, 1]) / 2  # This is half the gap between the eyelids.
        draw.polygon(to_path(eye), "white", LINE_COLOUR, line_width // 2)
        draw.polygon(to_path(_make_oval(eye_centre, pupil_radius, pupil_radius)), LINE_COLOUR)
        if has_glasses:
            draw.line(to_path(_make_oval(eye_centre, 0.3, 0.23)), LINE_COLOUR, line_width)

    draw.polygon(to_path(landmarks[OUTER_LIPS]), LIP_COLOUR)
    draw.polygon(to_path(landmarks[INNER_LIPS]), LINE_COLOUR)


def _generate_landmarks(random: np.random.RandomState, has_smile: bool) -> np.ndarray:
    """Return the [68, 2] landmarks of a face with random proportions, in face coordinates."""

    def vary(value: float) -> float:
        """Return the value changed randomly by up to 15%."""
        return value * random.uniform(0.85, 1.15)

    angles = np.linspace(0, np.pi, 17)
    jaw = np.stack([-vary(0.9) * np.cos(angles), -0.25 + vary(1.35) * np.sin(angles)], axis=1)

    eye_offset = np.array([vary(0.42), 0])
    ramp = np.linspace(-1, 1, 5)
    eyebrow = np.stack([0.22 * ramp, -vary(0.5) + 0.06 * ramp**2], axis=1)

    nose_tip_y = vary(0.22)
    nose_bridge = np.stack([np.zeros(4), np.linspace(-0.2, nose_tip_y, 4)], axis=1)
    nostrils = np.stack([vary(0.16) * ramp, nose_tip_y + 0.12 - 0.05 * ramp**2], axis=1)
    eye = _make_oval((0, -0.22), vary(0.19), vary(0.11), 6)[:-1]

    mouth_radius_x = vary(0.36)
    mouth_radius_y = vary(0.13)
    mouth_centre = (0, nose_tip_y + vary(0.42))
    opening_radius_y = mouth_radius_y * (0.5 if has_smile else 0.15)
    outer_lips = _make_oval(mouth_centre, mouth_radius_x, mouth_radius_y, 12)[:-1]
    inner_lips = _make_oval(mouth_centre, 0.75 * mouth_radius_x, opening_radius_y, 8)[:-1]
    lips = np.vstack([outer_lips, inner_lips])
    corner_lift = 0.13 if has_smile else -0.02
    lips[:, 1] -= corner_lift * (lips[:, 0] / mouth_radius_x) ** 2

    eyebrows = [eyebrow - eye_offset, eyebrow + eye_offset]
    eyes = [eye - eye_offset, eye + eye_offset]
    features = np.vstack([*eyebrows, nose_bridge, nostrils, *eyes, lips])
    # Shifting the features within the jaw makes the face look to one side.
    sideways_shift = np.array([random.uniform(-0.12, 0.12), 0])
    return np.vstack([jaw, features + sideways_shift])


def _make_oval(
    centre: np.ndarray | tuple[float, float], radius_x: float, radius_y: float, steps: int = 24
) -> np.ndarray:
    """Return [steps + 1, 2] points around an oval, from its left end over the top and back."""
    angles = np.linspace(0, 2 * np.pi, steps + 1)
    xs = centre[0] - radius_x * np.cos(angles)
    ys = centre[1] - radius_y * np.sin(angles)
    return np.stack([xs, ys], axis=1)
