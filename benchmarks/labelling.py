"""Run the labelling loop on picked and on random images, with true labels as the corrections.

python benchmarks/labelling.py FOLDER [--sizes 20 40 80] [--seed N] [--same-start] OVERRIDES

FOLDER is a root with a val split, in which each image has an annotation file or a mask of its own.
Its training images are the pool. The random images are trained on for as many steps as the picks.
"""

import argparse
import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pipelines


def run_command(*arguments: object) -> None:
    """Run a command in a process of its own, as a user would."""
    command = [sys.executable, "-m", "pipelines", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(result.stderr)


def copy_labelled(root: Path, names: Sequence[str], target: Path) -> None:
    """Copy these images to a root of their own, each with the files that share its stem."""
    stems = {Path(name).stem for name in names}
    for path in root.rglob("*.*"):
        if path.stem in stems:
            (target / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target / path.parent.name)
    for path in root.glob("classes.txt"):
        shutil.copy(path, target)


@dataclass
class Loop:
    """The rounds of one way to choose images."""

    name: str
    source: Path
    scratch: Path
    roots: list[Path]
    labelled: list[str] = field(default_factory=list)
    run: Path | None = None

    def pick(self, count: int) -> list[str]:
        """Return the names of the pool's images that `embed` picks."""
        output = self.scratch / f"picks{len(self.labelled)}"
        options = [f"input={self.scratch / 'pool'}", f"output={output}", f"pick={count}"]
        run_command("embed", *options, *([f"run={self.run}"] if self.run else []))
        with (output / "picked.csv").open() as file:
            return [row["path"] for row in csv.DictReader(file)]

    def write_prelabels(self, names: Sequence[str]) -> None:
        """Predict on these images. Nothing reads the result, but a user's round includes it."""
        listing = self.scratch / "pool.txt"
        listing.write_text("".join(f"pool/{name}\n" for name in names))
        options = f"input={listing}", f"output={self.run}_prelabels", "format=label_studio"
        run_command("predict", f"run={self.run}", *options)

    def train(self, names: Sequence[str], overrides: Sequence[str]) -> dict:
        """Add these images as a root, train on from the last run, and return the results."""
        self.labelled = [*self.labelled, *names]
        self.roots = [*self.roots, self.scratch / f"{self.name}{len(self.labelled)}"]
        copy_labelled(self.source, names, self.roots[-1])

        start = [f"init_from={self.run}"] if self.run else []
        self.run = self.scratch / f"run_{self.roots[-1].name}"
        data = f"dataset.root=[{','.join(map(str, self.roots))}]"
        run_command("train", *overrides, data, *start, "logger=none", f"hydra.run.dir={self.run}")
        return json.loads((self.run / "results.json").read_text())


def print_round(loop: Loop, results: dict, seconds: float) -> None:
    """Print a round's objective at its last step, with its interval."""
    objective = results["objective"]
    value, low, high = (results["metrics"][objective + end] for end in ("", "_low", "_high"))
    print(
        f"{loop.name}, {len(loop.labelled)} images, {results['step']} steps: {objective} "
        f"{value:.3f} ({low:.3f} to {high:.3f}), in {seconds:.0f} s",
        flush=True,
    )


def compare_loops(arguments: argparse.Namespace, scratch: Path) -> None:
    """Run and print each round of both loops."""
    source, overrides = arguments.folder, arguments.overrides
    data = pipelines.load(*overrides, f"dataset.root={source}").data
    pool, val = (data.table.files[0][data.splits[split]].tolist() for split in ("train", "val"))
    copy_labelled(source, val, scratch / "val")
    (scratch / "pool").mkdir()
    pool = [Path(shutil.copy(source / path, scratch / "pool")).name for path in pool]
    random.Random(arguments.seed).shuffle(pool)
    overrides = [*overrides, f"seed={arguments.seed}"]

    picked = Loop("picked", source, scratch, [scratch / "val"])
    drawn = Loop("random", source, scratch, [scratch / "val"])
    for size in arguments.sizes:
        start_time = time.monotonic()
        count = size - len(drawn.labelled)
        shares_round = arguments.same_start and not picked.run
        names = pool[:count] if shares_round else picked.pick(count)
        if picked.run and not arguments.same_start:
            picked.write_prelabels(names)
        results = picked.train(names, overrides)
        print_round(picked, results, time.monotonic() - start_time)
        if shares_round:
            drawn.roots, drawn.labelled, drawn.run = picked.roots, picked.labelled, picked.run
            continue

        start_time = time.monotonic()
        length = "trainer.minutes=null", f"trainer.max_steps={results['step']}"
        results = drawn.train(pool[size - count : size], [*overrides, *length])
        print_round(drawn, results, time.monotonic() - start_time)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 40, 80])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--same-start", action="store_true", help="share a random first round")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_loops(arguments, arguments.keep or Path(folder))
