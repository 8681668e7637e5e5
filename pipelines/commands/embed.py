from pathlib import Path
from typing import Literal

from pipelines.config.composing import compose
from pipelines.config.instantiate import instantiate
from pipelines.core import UserError, runtime
from pipelines.inference.trained import TrainedModel, metadata
from pipelines.io import outputs, storage
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

MARKER = "embedding.json"


def embed(
    *,
    overrides: list[str],
    input: Path,
    output: Path,
    run: Path | None = None,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines embed [run=RUN_FOLDER] input=FILE_FOLDER_OR_LIST output=FOLDER [OPTIONS]

    Writes each image's pooled features to embeddings.npy, their paths to embeddings.csv, and a
    map of the images with their nearest neighbours to embeddings.html.

      run=RUN_FOLDER            its backbone; without it, the network of experiment=transfer
      model.name=NAME           without a run: another pretrained network
      checkpoint=best|last      default: best
      overwrite=true            replace an earlier output
      loader.on_bad_file=skip   go past images that do not load
    """
    if not input.exists():
        raise UserError(f"input={input} does not exist.")
    with outputs.output_folder(output, MARKER, overwrite, [input]) as folder:
        if run:
            model = TrainedModel(RunFolder.existing(run), checkpoint, overrides)
            from pipelines.inference.embedding import Embedder

            embedder, record = Embedder.of_run(model), metadata([model])
        else:
            experiment = Experiment(compose(["experiment=transfer", *overrides]))
            runtime.start()
            from pipelines.inference.embedding import Embedder

            node = experiment.config["model"]
            embedder = Embedder.of_network(experiment, instantiate(node, "model"), input)
            record = {"format": outputs.FORMAT, "model": node, "overrides": overrides}
        count = embedder.write(folder, input, overrides)
        storage.write_json(folder / MARKER, record | {"count": count})
    print(f"{output / 'embeddings.npy'} has {count:,} row(s). See {output / 'embeddings.html'}")
