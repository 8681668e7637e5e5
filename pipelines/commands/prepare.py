"""Usage: pipelines prepare dataset=NAME input=... output=FOLDER [OPTIONS]

Makes a dataset's format from ordinary files. The output then serves as dataset.root.

  dataset=       input=                                  options, with their defaults
  cifar          class folders, or train/ and test/
  image_list     class folders, or train/ val/ test/
  anime_faces    a folder of images                      size=64
  anime_tags     a folder of images                      tags=FILE.csv
  fonts          a font, a folder of them, or [A,B]      source=FONT characters=FILE
                                                         size=256 val_fraction=0.1
  edof_pairs     a folder of sharp photographs           radius=3 val_fraction=0.1
  landmarks      images, each beside its .pts file       size=96 margin=0.15

  overwrite=true     replace an earlier output
  on_bad_file=skip   go past files that do not load; prepared.json lists them
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pipelines import runtime
from pipelines.commands import options
from pipelines.config import building, grammar
from pipelines.outputs import output_folder

Name = Literal[
    "cifar", "image_list", "anime_faces", "anime_tags", "fonts", "edof_pairs", "landmarks"
]


def main(arguments: Sequence[str]) -> None:
    if options.wants_help(arguments) or not arguments:
        print(__doc__)
    else:
        options.run(prepare, arguments)


def prepare(
    *,
    overrides: list[str],
    dataset: Name,
    output: Path,
    overwrite: bool = False,
    on_bad_file: Literal["error", "skip"] = "error",
) -> None:
    runtime.start()
    from pipelines.preparing import PREPARERS
    from pipelines.preparing.workshop import MARKER, Workshop

    preparer = PREPARERS[dataset]
    values, unknown = options.split(preparer, overrides)
    values |= dict.fromkeys(map(grammar.key_of, unknown))
    given = [v if isinstance(v, list) else [v] for v in values.values() if v]
    inputs = [Path(text) for texts in given for text in texts if Path(text).exists()]
    with output_folder(output, MARKER, overwrite, inputs) as folder:
        shop = Workshop(folder, skip_bad=on_bad_file == "skip")
        building.call(preparer, values, shop=shop)
        shop.close(dataset)
    skipped = f", {len(shop.skipped)} skipped (see {MARKER})" if shop.skipped else ""
    settings = " ".join([f"dataset.root={shlex.quote(str(output))}", *shop.settings])
    print(
        f"{shop.count:,} examples{skipped}. To train: pipelines train dataset={dataset} {settings}"
    )
