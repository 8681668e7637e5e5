"""An endless PyTorch DataLoader with a worker for each core, and the datasets that feed it."""

import sys
from collections.abc import Callable, Iterator, Sequence

import torch
from contender import NUM_CORES
from torch.utils.data import DataLoader, Dataset, RandomSampler, default_collate


class LabelledDataset(Dataset):
    """A dataset whose example i is `(transform(items[i]), labels[i])`."""

    def __init__(self, items: Sequence, labels: Sequence, transform: Callable) -> None:
        self.items = items
        self.labels = labels
        self.transform = transform

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple:
        return self.transform(self.items[index]), self.labels[index]


class PairDataset(Dataset):
    """A dataset whose example i is the (image, target) pair that `load_pair(items[i])` returns."""

    def __init__(self, items: Sequence, load_pair: Callable) -> None:
        self.items = items
        self.load_pair = load_pair

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple:
        return self.load_pair(self.items[index])


def iterate_batches(
    dataset: Dataset, batch_size: int, batch_transform: Callable = lambda images: images
) -> Iterator:
    """Return an iterator of shuffled image batches that never pauses between epochs.

    Targets are collated and then dropped. `batch_transform` runs in the workers, and is for steps
    that are faster on a whole batch.
    """
    torch.set_num_threads(1)
    sampler = RandomSampler(dataset, num_samples=sys.maxsize // 2)
    loader = DataLoader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=NUM_CORES,
        collate_fn=lambda examples: batch_transform(default_collate(examples)[0]),
    )
    return iter(loader)


def normalize(images: torch.Tensor) -> torch.Tensor:
    """Return uint8 images as float32, scaled to the range -1 to 1."""
    return images.float().mul_(1 / 127.5).sub_(1)
