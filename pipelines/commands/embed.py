"""The `pipelines embed` command."""

from pathlib import Path
from typing import Literal

from pipelines.config.composing import compose
from pipelines.config.instantiate import instantiate
from pipelines.core import UserError, runtime
from pipelines.inference.trained import TrainedModel, build_output_metadata
from pipelines.io import outputs, storage
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

MARKER_FILE = "embedding.json"


def embed(
    *,
    overrides: list[str],
    input: Path,
    output: Path,
    run: Path | None = None,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines embed input=PATH output=FOLDER [OPTIONS] [OVERRIDES]

    Computes a feature vector (the backbone's pooled features) for each image. Writes the vectors to
    embeddings.npy, the images' paths to embeddings.csv, and a map of the images with their nearest
    neighbours to embeddings.html.

      input=PATH                an image, a folder of images, or a file that lists them; required
      output=FOLDER             where to write the files; required
      run=FOLDER                a trained run whose backbone to use; default: none, which uses the
                                pretrained network of experiment=transfer (DINOv2-small)
      checkpoint=best|last      which of the run's checkpoints; default: best, if it has one
      overwrite=true            replace an earlier output in that folder; default: false

    OVERRIDES change settings, as for `pipelines train`. For example:

      model.name=NAME           without a run: use another pretrained network
      loader.on_bad_file=skip   skip images that cannot be read; default: stop with an error
    """
    if not input.exists():
        raise UserError(f"input={input} does not exist.")

    # Embedder imports TensorFlow, so each branch imports it only after starting TensorFlow.
    with outputs.open_output_folder(output, MARKER_FILE, overwrite, [input]) as folder:
        if run:
            model = TrainedModel(RunFolder.from_existing(run), checkpoint, overrides)
            from pipelines.inference.embedding import Embedder

            embedder = Embedder.from_run(model)
            record = build_output_metadata([model])
        else:
            experiment = Experiment(compose(["experiment=transfer", *overrides]))
            runtime.start()
            from pipelines.inference.embedding import Embedder

            model_config = experiment.config["model"]
            backbone = instantiate(model_config, "model")
            embedder = Embedder.from_pretrained(experiment, backbone, input)
            record = {"format": outputs.FORMAT, "model": model_config, "overrides": overrides}

        count = embedder.write(folder, input, overrides)
        storage.write_json(folder / MARKER_FILE, record | {"count": count})
    print(f"{output / 'embeddings.npy'} has {count:,} row(s). See {output / 'embeddings.html'}")
