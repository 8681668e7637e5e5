"""Albumentations and OpenCV, one thread to a worker."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import albumentations as A
import cv2
import numpy as np
from contender import BATCH, CIFAR_BATCH, cifar_arrays, listed_images
from PIL import Image
from torch_loader import Mapped, Paired, batches, signed

cv2.setNumThreads(0)
CROP = A.Compose([A.RandomCrop(224, 224)])


def cifar(root: Path, *more: A.BasicTransform) -> Iterator:
    images, labels = cifar_arrays(root)
    padded = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)])
    steps = A.Compose([A.RandomCrop(32, 32), A.HorizontalFlip(), *more])
    return batches(Mapped(padded, labels, lambda x: steps(image=x)["image"]), CIFAR_BATCH, signed)


def cifar_standard(root: Path) -> Iterator:
    return cifar(root)


def cifar_strong(root: Path) -> Iterator:
    """It has no TrivialAugment, so this picks one of its 14 counterparts."""
    moves = [
        *({"shear": {"x": (-45, 45), "y": (0, 0)}}, {"shear": {"x": (0, 0), "y": (-45, 45)}}),
        *(
            {"translate_px": {"x": (-32, 32), "y": (0, 0)}},
            {"translate_px": {"x": (0, 0), "y": (-32, 32)}},
        ),
        {"rotate": (-135, 135)},
    ]
    ops = [
        *(A.Affine(**move, interpolation=cv2.INTER_NEAREST, p=1) for move in moves),
        A.NoOp(p=1),
        A.RandomBrightnessContrast(0.99, 0, p=1),
        A.RandomBrightnessContrast(0, 0.99, p=1),
        A.HueSaturationValue(0, 99, 0, p=1),
        A.Sharpen(p=1),
        A.Posterize((2, 7), p=1),
        A.Solarize((0, 1), p=1),
        A.AutoContrast(p=1),
        A.Equalize(p=1),
    ]
    return cifar(root, A.OneOf(ops, p=1), A.Erasing(fill=128, p=0.25))


def loaded(path: str) -> np.ndarray:
    return cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (256, 256))


def augmented(image: np.ndarray) -> np.ndarray:
    """Its own colour transforms clip, so these steps are OpenCV's and NumPy's."""
    image = CROP(image=image)["image"].astype(np.float32)
    image += random.uniform(-63, 63)
    rows, means = image.reshape(224, -1), np.tile(np.float32(cv2.mean(image)[:3]), 224)
    rows -= means
    rows *= random.uniform(0.2, 1.8)
    rows += means
    mean, deviation = cv2.meanStdDev(rows)
    rows -= mean.item()
    rows /= deviation.item()
    return image


def image_list(root: Path) -> Iterator:
    return batches(Mapped(*listed_images(root), lambda path: augmented(loaded(path))), BATCH)


def image_list_decoded(root: Path) -> Iterator:
    paths, labels = listed_images(root)
    return batches(Mapped(list(map(loaded, paths)), labels, augmented), BATCH)


def image_and_mask(path: Path) -> tuple[np.ndarray, np.ndarray]:
    mask = Image.open(path.parents[1] / f"masks/{path.stem}.png")  # OpenCV would apply a palette
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), np.asarray(mask)


def masks(root: Path, read: Callable = image_and_mask) -> Iterator:
    steps = A.Compose([A.RandomCrop(128, 128), A.HorizontalFlip()])

    def example(path: Path) -> tuple[np.ndarray, np.ndarray]:
        image, mask = read(path)
        found = steps(image=image, mask=mask)
        return found["image"], found["mask"]

    return batches(Paired(sorted(root.glob("train/images/*")), example), BATCH, signed)


def masks_decoded(root: Path) -> Iterator:
    decoded = {path: image_and_mask(path) for path in root.glob("train/images/*")}
    return masks(root, decoded.__getitem__)


def image_and_boxes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """At the frame's size, as our cache has it. Each box ends in its class."""
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    found = ElementTree.parse(path.parents[1] / f"Annotations/{path.stem}.xml").iter("bndbox")
    sides = ("xmin", "ymin", "xmax", "ymax")
    rows = np.float32([[*(float(box.findtext(side)) for side in sides), 0] for box in found])
    rows[:, :4] /= np.tile(image.shape[1::-1], 2)
    rows = rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)].clip(0, 1)
    return cv2.resize(image, (384, 288), interpolation=cv2.INTER_AREA), rows


def boxes(root: Path, read: Callable = image_and_boxes) -> Iterator:
    jitter = [A.RandomScale((-0.25, 0.33), p=1), A.RandomCrop(288, 384, pad_if_needed=True)]
    kept = A.BboxParams("albumentations", min_visibility=0.25)
    steps = A.Compose([*jitter, A.HorizontalFlip()], bbox_params=kept)

    def example(path: Path) -> tuple[np.ndarray, np.ndarray]:
        image, rows = read(path)
        found = steps(image=image, bboxes=rows)
        rows = np.float32(found["bboxes"]).reshape(-1, 5)
        return found["image"], np.pad(rows, [(0, 40 - len(rows)), (0, 0)])

    return batches(Paired(sorted(root.glob("JPEGImages/*")), example), BATCH, signed)


def boxes_decoded(root: Path) -> Iterator:
    decoded = {path: image_and_boxes(path) for path in root.glob("JPEGImages/*")}
    return boxes(root, decoded.__getitem__)
