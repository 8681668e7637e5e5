"""Loaders for loaders.py with Albumentations and OpenCV, and one thread in each worker."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import albumentations as A
import cv2
import numpy as np
from contender import BATCH_SIZE, CIFAR_BATCH_SIZE, read_cifar, read_image_list
from PIL import Image
from torch_loader import LabelledDataset, PairDataset, iterate_batches, normalize

cv2.setNumThreads(0)

RANDOM_CROP = A.Compose([A.RandomCrop(224, 224)])
VOC_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
MAX_BOXES = 40  # Each image's boxes are padded to this count.


def load_cifar(root: Path, *extra_transforms: A.BasicTransform) -> Iterator:
    """Return CIFAR batches with a padded random crop, a flip, and then any extra transforms."""
    images, labels = read_cifar(root)
    padded_images = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)])
    transform = A.Compose([A.RandomCrop(32, 32), A.HorizontalFlip(), *extra_transforms])
    dataset = LabelledDataset(padded_images, labels, lambda image: transform(image=image)["image"])
    return iterate_batches(dataset, CIFAR_BATCH_SIZE, normalize)


def load_cifar_standard(root: Path) -> Iterator:
    """Return CIFAR batches with only the crop and the flip."""
    return load_cifar(root)


def load_cifar_strong(root: Path) -> Iterator:
    """Return CIFAR batches with one random op and random erasing too.

    Albumentations has no TrivialAugment, so the op is one of the counterparts of its 14 ops.
    """
    affine_options = [
        {"shear": {"x": (-45, 45), "y": (0, 0)}},
        {"shear": {"x": (0, 0), "y": (-45, 45)}},
        {"translate_px": {"x": (-32, 32), "y": (0, 0)}},
        {"translate_px": {"x": (0, 0), "y": (-32, 32)}},
        {"rotate": (-135, 135)},
    ]
    ops = [
        *(A.Affine(**options, interpolation=cv2.INTER_NEAREST, p=1) for options in affine_options),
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
    return load_cifar(root, A.OneOf(ops, p=1), A.Erasing(fill=128, p=0.25))


def read_and_resize(path: str) -> np.ndarray:
    """Return an image file's pixels as uint8 [256, 256, 3]."""
    return cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (256, 256))


def augment_photograph(image: np.ndarray) -> np.ndarray:
    """Return a standardized random crop of an RGB image, with random brightness and contrast.

    Albumentations' colour transforms clip the values, so those steps use OpenCV and NumPy.
    """
    image = RANDOM_CROP(image=image)["image"].astype(np.float32)
    image += random.uniform(-63, 63)

    # `rows` is a view of shape [224, 224 * 3], so the steps below change `image` in place.
    rows = image.reshape(224, -1)
    channel_means = np.tile(np.float32(cv2.mean(image)[:3]), 224)
    rows -= channel_means
    rows *= random.uniform(0.2, 1.8)
    rows += channel_means

    mean, std = cv2.meanStdDev(rows)
    rows -= mean.item()
    rows /= std.item()
    return image


def load_image_list(root: Path) -> Iterator:
    """Return augmented batches of the listed JPEGs, which are decoded each time they are used."""
    paths, labels = read_image_list(root)
    dataset = LabelledDataset(paths, labels, lambda path: augment_photograph(read_and_resize(path)))
    return iterate_batches(dataset, BATCH_SIZE)


def load_image_list_decoded(root: Path) -> Iterator:
    """Return the batches of `load_image_list`, from images that are decoded in advance."""
    paths, labels = read_image_list(root)
    images = [read_and_resize(path) for path in paths]
    return iterate_batches(LabelledDataset(images, labels, augment_photograph), BATCH_SIZE)


def read_image_and_mask(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB image, and its mask of class ids from the `masks` folder."""
    # Pillow reads the mask, because OpenCV would replace the ids with their palette colours.
    mask = Image.open(path.parents[1] / f"masks/{path.stem}.png")
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), np.asarray(mask)


def load_masks(root: Path, read: Callable = read_image_and_mask) -> Iterator:
    """Return batches of images that are cropped and flipped together with their masks."""
    transform = A.Compose([A.RandomCrop(128, 128), A.HorizontalFlip()])

    def load_pair(path: Path) -> tuple[np.ndarray, np.ndarray]:
        image, mask = read(path)
        result = transform(image=image, mask=mask)
        return result["image"], result["mask"]

    dataset = PairDataset(sorted(root.glob("train/images/*")), load_pair)
    return iterate_batches(dataset, BATCH_SIZE, normalize)


def load_masks_decoded(root: Path) -> Iterator:
    """Return the batches of `load_masks`, from files that are decoded in advance."""
    pairs_by_path = {path: read_image_and_mask(path) for path in root.glob("train/images/*")}
    return load_masks(root, pairs_by_path.__getitem__)


def read_image_and_boxes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return an image at the model's input size, as our cache holds it, and its Pascal VOC boxes.

    The boxes are [count, 5], as normalized x0 y0 x1 y1 and a class that is always 0.
    """
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    height, width = image.shape[:2]

    annotation = ElementTree.parse(path.parents[1] / f"Annotations/{path.stem}.xml")
    rows = []
    for element in annotation.iter("bndbox"):
        corners = [float(element.findtext(tag)) for tag in VOC_CORNER_TAGS]
        rows.append([*corners, 0])

    boxes = np.float32(rows)
    boxes[:, :4] /= np.tile((width, height), 2)
    top_left, bottom_right = boxes[:, :2], boxes[:, 2:4]
    boxes = boxes[(bottom_right > top_left).all(axis=1)].clip(0, 1)
    return cv2.resize(image, (384, 288), interpolation=cv2.INTER_AREA), boxes


def load_boxes(root: Path, read: Callable = read_image_and_boxes) -> Iterator:
    """Return batches of images that are scaled, cropped and flipped together with their boxes."""
    transform = A.Compose(
        [
            A.RandomScale((-0.25, 0.33), p=1),
            A.RandomCrop(288, 384, pad_if_needed=True),
            A.HorizontalFlip(),
        ],
        bbox_params=A.BboxParams("albumentations", min_visibility=0.25),
    )

    def load_pair(path: Path) -> tuple[np.ndarray, np.ndarray]:
        image, boxes = read(path)
        result = transform(image=image, bboxes=boxes)
        boxes = np.float32(result["bboxes"]).reshape(-1, 5)
        return result["image"], np.pad(boxes, [(0, MAX_BOXES - len(boxes)), (0, 0)])

    dataset = PairDataset(sorted(root.glob("JPEGImages/*")), load_pair)
    return iterate_batches(dataset, BATCH_SIZE, normalize)


def load_boxes_decoded(root: Path) -> Iterator:
    """Return the batches of `load_boxes`, from files that are decoded in advance."""
    pairs_by_path = {path: read_image_and_boxes(path) for path in root.glob("JPEGImages/*")}
    return load_boxes(root, pairs_by_path.__getitem__)
