"""Loaders for loaders.py with torchvision's v2 transforms, on uint8 tensors as its guide says."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from contender import BATCH_SIZE, CIFAR_BATCH_SIZE, read_cifar, read_image_list
from torch_loader import LabelledDataset, iterate_batches, normalize
from torchvision.io import decode_image
from torchvision.transforms import v2


def load_cifar(root: Path, *extra_transforms: v2.Transform) -> Iterator:
    """Return CIFAR batches with a padded random crop, a flip, and then any extra transforms."""
    images, labels = read_cifar(root)
    transform = v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), *extra_transforms])
    channels_first = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    dataset = LabelledDataset(channels_first, labels, transform)
    return iterate_batches(dataset, CIFAR_BATCH_SIZE, normalize)


def load_cifar_standard(root: Path) -> Iterator:
    """Return CIFAR batches with only the crop and the flip."""
    return load_cifar(root)


def load_cifar_strong(root: Path) -> Iterator:
    """Return CIFAR batches with TrivialAugment and random erasing too."""
    return load_cifar(root, v2.TrivialAugmentWide(), v2.RandomErasing(0.25, value=128))


def load_image_list(root: Path) -> Iterator:
    """Return batches of standardized crops of listed JPEGs, with random brightness and contrast."""
    resize_and_crop = v2.Compose([v2.Resize((256, 256), antialias=False), v2.RandomCrop(224)])

    def load_image(path: str) -> torch.Tensor:
        image = resize_and_crop(decode_image(path, "RGB")).contiguous().float()
        image.add_(random.uniform(-63, 63))
        channel_means = image.mean((1, 2), keepdim=True)
        image.sub_(channel_means).mul_(random.uniform(0.2, 1.8)).add_(channel_means)
        return image.sub_(image.mean()).div_(image.std())

    paths, labels = read_image_list(root)
    return iterate_batches(LabelledDataset(paths, labels, load_image), BATCH_SIZE)


def build_photograph_dataset(root: Path) -> LabelledDataset:
    """Return the images in class folders as uint8, with the crop and the flip of aug=standard."""
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    paths = sorted(str(path) for path in root.rglob("*") if path.is_file())
    class_dirs = sorted({Path(path).parent for path in paths})
    labels = [class_dirs.index(Path(path).parent) for path in paths]
    return LabelledDataset(paths, labels, lambda path: transform(decode_image(path, "RGB")))


def load_image_folder(root: Path) -> Iterator:
    """Return normalized batches of a folder's images, with a random resized crop and a flip."""
    return iterate_batches(build_photograph_dataset(root), BATCH_SIZE, normalize)
