"""torchvision's v2 transforms on uint8 tensors, as its guide advises."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from contender import BATCH, CIFAR_BATCH, cifar_arrays, listed_images
from torch_loader import Mapped, batches, signed
from torchvision.io import decode_image
from torchvision.transforms import v2


def cifar(root: Path, *more: v2.Transform) -> Iterator:
    images, labels = cifar_arrays(root)
    work = v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), *more])
    planes = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    return batches(Mapped(planes, labels, work), CIFAR_BATCH, signed)


def cifar_standard(root: Path) -> Iterator:
    return cifar(root)


def cifar_strong(root: Path) -> Iterator:
    return cifar(root, v2.TrivialAugmentWide(), v2.RandomErasing(0.25, value=128))


def image_list(root: Path) -> Iterator:
    frame = v2.Compose([v2.Resize((256, 256), antialias=False), v2.RandomCrop(224)])

    def work(path: str) -> torch.Tensor:
        image = frame(decode_image(path, "RGB")).contiguous().float().add_(random.uniform(-63, 63))
        mean = image.mean((1, 2), keepdim=True)
        image.sub_(mean).mul_(random.uniform(0.2, 1.8)).add_(mean)
        return image.sub_(image.mean()).div_(image.std())

    return batches(Mapped(*listed_images(root), work), BATCH)


def photographs(root: Path) -> Mapped:
    """As uint8, with the crop and the flip of aug=standard."""
    frame = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    paths = sorted(str(path) for path in root.rglob("*") if path.is_file())
    classes = sorted({Path(path).parent for path in paths})
    labels = [classes.index(Path(path).parent) for path in paths]
    return Mapped(paths, labels, lambda path: frame(decode_image(path, "RGB")))


def image_folder(root: Path) -> Iterator:
    return batches(photographs(root), BATCH, signed)
