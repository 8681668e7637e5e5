"""The `pipelines embed` command."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from pipelines.config.composing import compose
from pipelines.config.grammar import get_override_key
from pipelines.config.instantiate import instantiate
from pipelines.core import UserError, runtime
from pipelines.inference.labelled_images import LabelledImages, list_dataset, list_input
from pipelines.inference.trained import TrainedModel, build_output_metadata
from pipelines.io import outputs, storage
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

MARKER_FILE = "embedding.json"


def embed(
    *,
    overrides: list[str],
    output: Path,
    input: Path | None = None,
    run: Path | None = None,
    pick: PositiveInt | None = None,
    copy: bool = False,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines embed input=PATH output=FOLDER [OPTIONS] [OVERRIDES]

    Computes a feature vector (the backbone's pooled features) for each image. Writes the vectors to
    embeddings.npy and the images' paths to embeddings.csv. closest_pairs.csv lists likely copies,
    and label_conflicts.csv the images whose neighbours have another label. embeddings.html shows
    both lists, and a map of the images.

      input=PATH                an image, a folder of images, or a file that lists them. Labels
                                come from class folders, or from the file's column of labels.
      output=FOLDER             where to write the files; required
      run=FOLDER                a trained run whose backbone to use; default: none, which uses the
                                pretrained network of experiment=transfer (DINOv2-small)
      pick=NUMBER               choose this many varied images to label, and list them in
                                picked.csv. With run=, they are images that the run has not seen,
                                and mostly ones that it is unsure of; default: none
      copy=true                 also copy the picks to picked/, ready to upload; default: false
      checkpoint=best|last      which of the run's checkpoints; default: best, if it has one
      overwrite=true            replace an earlier output in that folder; default: false

    OVERRIDES change settings, as for `pipelines train`. For example:

      dataset=NAME              in place of input=: embed all of a dataset, with its labels. Add
                                dataset.root=FOLDER, and --config-dir FOLDER for one of your own.
      model.name=NAME           without a run: use another pretrained network
      loader.on_bad_file=skip   skip images that cannot be read; default: stop with an error
    """
    if input and not input.exists():
        raise UserError(f"input={input} does not exist.")
    if copy and not pick:
        raise UserError("copy=true copies the picks. Give pick=NUMBER too.")
    if not input and {"dataset", "dataset.root"}.isdisjoint(map(get_override_key, overrides)):
        raise UserError(
            "Name the images, with input=PATH or with dataset=NAME dataset.root=FOLDER."
        )

    def list_images(experiment: Experiment) -> LabelledImages:
        """Return the images of input=, or else those of the experiment's dataset."""
        if input:
            return list_input(input, experiment.build_dataset(), overrides)
        return list_dataset(experiment)

    # Embedding imports TensorFlow, so each branch imports it only after starting TensorFlow.
    inputs = [input] if input else []
    with outputs.open_output_folder(output, MARKER_FILE, overwrite, inputs) as folder:
        judge = None
        if run:
            model = TrainedModel(RunFolder.from_existing(run), checkpoint, overrides, config_dir)
            from pipelines.inference.embedding import Embedder
            from pipelines.inference.graph import TaskGraph
            from pipelines.inference.picking.trained_run import TrainedRun

            graph = TaskGraph([model])
            embedder = Embedder.from_run(model, graph.task)
            judge = TrainedRun(graph) if pick else None
            images = list_images(model.data_experiment)
            record = build_output_metadata([model])
        else:
            experiment = Experiment(compose(["experiment=transfer", *overrides], config_dir))
            images = list_images(experiment)
            runtime.start()
            from pipelines.inference.embedding import Embedder

            model_config = experiment.config["model"]
            backbone = instantiate(model_config, "model")
            embedder = Embedder.from_pretrained(experiment, backbone, images.inputs)
            record = {"format": outputs.FORMAT, "model": model_config, "overrides": overrides}
        from pipelines.inference.embedding_review import write_review
        from pipelines.inference.picking.picker import pick_images, write_picks

        pool = embedder.write(folder, images, judge.measure_uncertainty if judge else None)
        picks = pick_images(pool, pick, judge) if pick else []
        if pick:
            write_picks(folder, picks, pool.inputs, embedder.decoder if copy else None)
        write_review(folder, embedder.title, pool, picks)
        count = len(pool.inputs)
        storage.write_json(folder / MARKER_FILE, record | {"count": count})

    print(f"{output / 'embeddings.npy'} has {count:,} row(s). See {output / 'embeddings.html'}")
    if pick:
        copies = f" Their copies are in {output / 'picked'}" if copy else ""
        print(f"{output / 'picked.csv'} has {len(picks):,} image(s) to label.{copies}")
