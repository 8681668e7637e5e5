"""PyTorch's side of gpu.py: ResNet-50 with autocast and a DataLoader, and airbench's data."""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from contender import CORES
from torch.utils.data import DataLoader, RandomSampler
from torch_loader import signed
from torchvision.models import resnet50
from with_torchvision import photographs


def images_per_second(root: Path, batch: int, steps: int) -> float:
    """The first third of the steps warm up. Batches cross as uint8, as ours do."""
    on_gpu = torch.cuda.is_available()
    if os.environ["NEEDS_GPU"] and not on_gpu:
        raise SystemExit("This PyTorch cannot use the GPU.")
    device, layout = "cuda" if on_gpu else "cpu", torch.channels_last
    half = torch.bfloat16 if on_gpu and torch.cuda.is_bf16_supported(False) else torch.float16
    torch.backends.cudnn.benchmark = True
    examples = photographs(root)
    sampler = RandomSampler(examples, num_samples=batch * steps)
    loader = iter(
        DataLoader(examples, batch, sampler=sampler, num_workers=CORES, pin_memory=on_gpu)
    )
    model = resnet50(num_classes=max(examples.labels) + 1).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device, enabled=on_gpu and half == torch.float16)

    def seconds_for(count: int) -> float:
        started = time.perf_counter()
        for images, labels in itertools.islice(loader, count):
            images = signed(images.to(device, non_blocking=True)).contiguous(memory_format=layout)
            with torch.autocast(device, half, enabled=on_gpu):
                labels = labels.to(device, non_blocking=True)
                loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        loss.item()
        return time.perf_counter() - started

    seconds_for(steps // 3)
    return batch * (steps - steps // 3) / seconds_for(steps - steps // 3)


def write_for_airbench(root: Path, folder: Path) -> int:
    """The files that it would otherwise download."""
    folder.mkdir()
    for split, pattern in (("train", "data_batch_*.bin"), ("test", "test_batch.bin")):
        files = sorted(root.rglob(pattern))
        rows = torch.from_numpy(np.concatenate([np.fromfile(path, np.uint8) for path in files]))
        labels, pixels = rows.reshape(-1, 3073).split([1, 3072], 1)
        images = pixels.reshape(-1, 3, 32, 32).permute(0, 2, 3, 1).contiguous()
        saved = {"images": images, "labels": labels[:, 0].long(), "classes": list("0123456789")}
        torch.save(saved, folder / f"{split}.pt")
    return len(labels)


if __name__ == "__main__":
    if sys.argv[1] == "--cifar":
        print(write_for_airbench(*map(Path, sys.argv[2:])))
    else:
        print(images_per_second(Path(sys.argv[1]), *map(int, sys.argv[2:])))
