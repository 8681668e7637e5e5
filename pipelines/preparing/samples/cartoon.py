"""Cartoon faces, drawn from 68 points in the iBUG order, so that their landmarks are exact."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

HAIR = {
    "black": (35, 30, 40),
    "blond": (235, 200, 90),
    "red": (200, 70, 50),
    "blue": (70, 110, 210),
}
TAGS = (*(f"{colour} hair" for colour in HAIR), "smile", "glasses")
OVERSAMPLING = 3


@dataclass(frozen=True)
class Face:
    image: np.ndarray
    points: np.ndarray  # normalized
    tags: list[float]


def random_face(random: np.random.RandomState, width: int, height: int, sway: float) -> Face:
    """`sway` scales how far the head turns, shifts and changes size."""
    hair, smile, glasses = random.randint(len(HAIR)), random.rand() < 0.5, random.rand() < 0.3
    angle, zoom = random.uniform(-0.3, 0.3) * sway, 0.33 * (1 + random.uniform(-0.15, 0.15) * sway)
    turn = zoom * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = np.array([width, height]) * ((0.5, 0.47) + random.uniform(-0.07, 0.07, 2) * sway)

    def placed(shape: np.ndarray) -> np.ndarray:
        return np.asarray(shape @ turn * min(width, height) + centre)

    shape = _shape(random, smile)
    image = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING))
    image.paste(tuple(random.randint(120, 256, 3).tolist()), (0, 0, *image.size))
    draw = ImageDraw.Draw(image)
    pen = max(1, round(min(image.size) / 55))

    def path(part: np.ndarray) -> list[float]:
        return [float(value) for value in (placed(part) * OVERSAMPLING - 0.5).ravel()]

    hair_colour, ink = list(HAIR.values())[hair], (45, 30, 30)
    skin = tuple((np.array([255, 215, 185]) * random.uniform(0.6, 1)).astype(int).tolist())
    draw.polygon(path(_oval((0, -0.15), 1.2, 1.15)), hair_colour)
    forehead = _oval((0, shape[0, 1]), shape[16, 0], 0.55)[:13][::-1]
    draw.polygon(path(np.vstack([shape[:17], forehead])), skin, ink, pen // 2)
    for stroke in (shape[17:22], shape[22:27], shape[27:31], shape[31:36]):
        draw.line(path(stroke), ink, pen, "curve")
    for eye in (shape[36:42], shape[42:48]):
        radius = (eye[5, 1] - eye[1, 1]) / 2
        draw.polygon(path(eye), "white", ink, pen // 2)
        draw.polygon(path(_oval(eye.mean(axis=0), radius, radius)), ink)
        if glasses:
            draw.line(path(_oval(eye.mean(axis=0), 0.3, 0.23)), ink, pen)
    draw.polygon(path(shape[48:60]), (190, 70, 80))
    draw.polygon(path(shape[60:68]), ink)
    tags = [float(tag) for tag in (*(np.arange(len(HAIR)) == hair), smile, glasses)]
    return Face(np.asarray(image.reduce(OVERSAMPLING)), placed(shape) / (width, height), tags)


def _shape(random: np.random.RandomState, smile: bool) -> np.ndarray:
    def vary(value: float) -> float:
        return value * random.uniform(0.85, 1.15)

    sweep = np.linspace(0, np.pi, 17)
    jaw = np.stack([-vary(0.9) * np.cos(sweep), -0.25 + vary(1.35) * np.sin(sweep)], axis=1)
    apart, five = vary(0.42), np.linspace(-1, 1, 5)
    brow = np.stack([0.22 * five, -vary(0.5) + 0.06 * five**2], axis=1)
    tip = vary(0.22)
    bridge = np.stack([np.zeros(4), np.linspace(-0.2, tip, 4)], axis=1)
    nostrils = np.stack([vary(0.16) * five, tip + 0.12 - 0.05 * five**2], axis=1)
    eye = _oval((0, -0.22), vary(0.19), vary(0.11), 6)[:-1]
    mouth_width, mouth_height, level = vary(0.36), vary(0.13), tip + vary(0.42)
    outer = _oval((0, level), mouth_width, mouth_height, 12)[:-1]
    inner = _oval((0, level), 0.75 * mouth_width, mouth_height * (0.5 if smile else 0.15), 8)[:-1]
    lips = np.vstack([outer, inner])
    lips[:, 1] -= (0.13 if smile else -0.02) * (lips[:, 0] / mouth_width) ** 2
    aside = np.array([apart, 0])
    features = [brow - aside, brow + aside, bridge, nostrils, eye - aside, eye + aside, lips]
    return np.vstack([jaw, np.vstack(features) + np.array([random.uniform(-0.12, 0.12), 0])])


def _oval(
    centre: np.ndarray | tuple[float, float], x: float, y: float, steps: int = 24
) -> np.ndarray:
    """Closed: from the left end, over the top."""
    sweep = np.linspace(0, 2 * np.pi, steps + 1)
    return np.stack([centre[0] - x * np.cos(sweep), centre[1] - y * np.sin(sweep)], axis=1)
