"""The PyTorch jobs of gpu.py: timing ResNet-50, and writing airbench's data.

    python benchmarks/torch_resnet.py ROOT BATCH_SIZE STEPS
    python benchmarks/torch_resnet.py --cifar ROOT FOLDER

For timing, the variable NEEDS_GPU must be set. Unless it is empty, the run fails without a GPU.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from contender import CIFAR_RECORD_BYTES, NUM_CORES
from torch.utils.data import DataLoader, RandomSampler
from torch_loader import normalize
from torchvision.models import resnet50
from with_torchvision import build_photograph_dataset


def measure_training_rate(root: Path, batch_size: int, steps: int) -> float:
    """Return ResNet-50's training images per second, with autocast and a DataLoader.

    The first third of the steps are a warm-up. Batches are sent to the GPU as uint8, as ours are.
    """
    has_gpu = torch.cuda.is_available()
    if os.environ["NEEDS_GPU"] and not has_gpu:
        raise SystemExit("This PyTorch cannot use the GPU.")
    device = "cuda" if has_gpu else "cpu"
    has_bfloat16 = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    half_dtype = torch.bfloat16 if has_bfloat16 else torch.float16
    torch.backends.cudnn.benchmark = True

    dataset = build_photograph_dataset(root)
    sampler = RandomSampler(dataset, num_samples=batch_size * steps)
    batches = iter(
        DataLoader(dataset, batch_size, sampler=sampler, num_workers=NUM_CORES, pin_memory=has_gpu)
    )

    model = resnet50(num_classes=max(dataset.labels) + 1)
    model = model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device, enabled=has_gpu and half_dtype == torch.float16)

    def time_steps(count: int) -> float:
        """Train for `count` steps, and return the seconds that they took."""
        start_time = time.perf_counter()
        for images, labels in itertools.islice(batches, count):
            images = normalize(images.to(device, non_blocking=True))
            images = images.contiguous(memory_format=torch.channels_last)
            with torch.autocast(device, half_dtype, enabled=has_gpu):
                labels = labels.to(device, non_blocking=True)
                loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        loss.item()  # This waits for the GPU to finish.
        return time.perf_counter() - start_time

    warmup_steps = steps // 3
    timed_steps = steps - warmup_steps
    time_steps(warmup_steps)
    return batch_size * timed_steps / time_steps(timed_steps)


def write_airbench_data(root: Path, folder: Path) -> int:
    """Convert binary CIFAR-10 to the files that airbench would otherwise download.

    Return the number of test images.
    """
    folder.mkdir()
    for split, pattern in (("train", "data_batch_*.bin"), ("test", "test_batch.bin")):
        paths = sorted(root.rglob(pattern))
        all_bytes = np.concatenate([np.fromfile(path, np.uint8) for path in paths])
        records = torch.from_numpy(all_bytes).reshape(-1, CIFAR_RECORD_BYTES)

        labels = records[:, 0].long()
        images = records[:, 1:].reshape(-1, 3, 32, 32).permute(0, 2, 3, 1).contiguous()
        contents = {"images": images, "labels": labels, "classes": list("0123456789")}
        torch.save(contents, folder / f"{split}.pt")
    return len(labels)


if __name__ == "__main__":
    if sys.argv[1] == "--cifar":
        print(write_airbench_data(Path(sys.argv[2]), Path(sys.argv[3])))
    else:
        print(measure_training_rate(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
