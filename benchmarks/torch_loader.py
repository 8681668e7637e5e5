"""A DataLoader with a worker for each core, that never stops between epochs."""

import sys
from collections.abc import Callable, Iterator, Sequence

import torch
from contender import CORES
from torch.utils.data import DataLoader, Dataset, RandomSampler, default_collate


class Mapped(Dataset):
    def __init__(self, items: Sequence, labels: Sequence, work: Callable) -> None:
        self.items, self.labels, self.work = items, labels, work

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, number: int) -> tuple:
        return self.work(self.items[number]), self.labels[number]


class Paired(Mapped):
    """`work` gives the label too."""

    def __init__(self, items: Sequence, work: Callable) -> None:
        super().__init__(items, (), work)

    def __getitem__(self, number: int) -> tuple:
        return self.work(self.items[number])


def batches(examples: Mapped, size: int, finish: Callable = lambda images: images) -> Iterator:
    """`finish` does what is quicker on a whole batch."""
    torch.set_num_threads(1)
    sampler = RandomSampler(examples, num_samples=sys.maxsize // 2)
    loader = DataLoader(
        examples,
        size,
        sampler=sampler,
        num_workers=CORES,
        collate_fn=lambda rows: finish(default_collate(rows)[0]),
    )
    return iter(loader)


def signed(images: torch.Tensor) -> torch.Tensor:
    return images.float().mul_(1 / 127.5).sub_(1)
