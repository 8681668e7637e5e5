"""A dataset, a transform, a model and a task of your own. From this folder:

pipelines train --config-dir conf dataset=discs aug=dim
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from pipelines import Kind, Schema
from pipelines.datasets import Dataset, Source
from pipelines.models import Backbone
from pipelines.tasks import Task
from pipelines.transforms import Colour, Draw


@dataclass(frozen=True, kw_only=True)
class Discs(Dataset):
    """discs.csv has a centre and a radius on each line. The image is drawn from them."""

    fields: ClassVar = {"image": Kind.INPUT, "radius": Kind.VALUE}

    def read(self, root: Path) -> dict[str, Source]:
        table = root / "discs.csv"
        discs = np.loadtxt(table, np.float32, delimiter=",", skiprows=1)

        def load(index: int) -> dict[str, np.ndarray]:
            x, y, radius = discs[index]
            rows, columns, _ = np.indices((24, 24, self.channels))
            return {"image": np.uint8(255) * (np.hypot(columns - x, rows - y) < radius)}

        source = Source(
            count=len(discs),
            load=load,
            name=lambda index: f"disc {index}",
            files=lambda index: [table],
            columns={"radius": discs[:, 2]},
        )
        return {"train": source}


@dataclass(frozen=True, kw_only=True)
class Dim(Colour):
    darkest: float

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return draw.uniform(self.darkest, 1.0, shape=[1, 1, 1])

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return images * factor


@dataclass(frozen=True, kw_only=True)
class TwoLayers(Backbone):
    width: int

    def features(self, images: keras.KerasTensor) -> keras.KerasTensor:
        x = layers.Conv2D(self.width, 3, 2, activation="relu")(images)
        return layers.Conv2D(self.width, 3, 2, activation="relu")(x)


@dataclass(kw_only=True)
class Measure(Task):
    needs = ("image", "radius")

    model: Backbone

    def build(self) -> dict[str, keras.Model]:
        images = keras.Input(self.schema.image_shape)
        pooled = layers.GlobalAveragePooling2D()(self.model.features(images))
        # In float32, as the loss is, even under mixed precision.
        return {"model": keras.Model(images, layers.Dense(1, dtype="float32")(pooled))}

    def losses(self, batch: dict, draw: Draw) -> dict:
        radius = self.network(batch["image"], training=True)[:, 0]
        return {"loss": tf.reduce_mean(tf.square(radius - batch["radius"]))}

    def predict(self, batch: dict) -> dict:
        return {"radius": self.network(batch["image"])[:, 0]}

    def score(self, batch: dict, outputs: dict) -> dict:
        return {"error": tf.abs(outputs["radius"] - batch["radius"])}
