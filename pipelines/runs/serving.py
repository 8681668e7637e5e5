"""The function that predict calls and export saves: preprocessing, the network, its answer."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from pipelines import storage
from pipelines.errors import UserError
from pipelines.loading.preprocessing import preprocess
from pipelines.runs.trained import Trained
from pipelines.schema import Batch

EXPORT_MARKER = "export.json"


class Server:
    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.dataset = trained.experiment.dataset()
        self.task = trained.for_serving()
        self.inputs = self.task.serving_inputs()
        specs = {k: tf.TensorSpec(v.shape, v.dtype, k) for k, v in self.inputs.items()}
        self.serve = tf.function(self._serve).get_concrete_function(**specs)

    def _serve(self, **inputs: tf.Tensor) -> Batch:
        schema = self.task.schema
        if "images" in inputs:
            framed = not self.task.serves_whole_images
            shape = schema.image_shape if framed else (None, None, schema.channels)
            inputs[schema.images[0]] = tf.map_fn(
                lambda image: preprocess(image, self.dataset, schema, framed)[0],
                inputs["images"],
                fn_output_signature=tf.TensorSpec(shape),
            )
        return self.task.serve(inputs)

    def export(self, folder: Path) -> None:
        network, schema = self.task.network, self.task.schema
        module = tf.Module()
        module.weights = [variable.value for variable in network.variables]
        try:
            tf.saved_model.save(module, str(folder), signatures=self.serve)
        except tf.errors.OpError as error:
            cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
            raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error
        network.save(folder / "model.keras")
        if schema.classes:
            storage.write_text(folder / "classes.txt", "".join(f"{c}\n" for c in schema.classes))
        account = self.trained.account() | {
            "inputs": _described(self.inputs),
            "outputs": _described(self.serve.structured_outputs),
            "classes": schema.classes,
            "keras_input": {"shape": schema.image_shape, "normalization": schema.normalization},
        }
        storage.write_json(folder / EXPORT_MARKER, account)


def _described(specs: Batch) -> dict[str, Any]:
    return {k: {"shape": v.shape.as_list(), "dtype": v.dtype.name} for k, v in specs.items()}
