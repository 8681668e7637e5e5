"""The dataset and the task that use the toy field, format and output type."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import tensorflow as tf
from keras import layers

from pipelines import FieldSpec, Kind
from pipelines.core.fields.points import transform_points
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.formats.files import AnnotationSettings
from pipelines.data.formats.reading import read_annotations
from pipelines.data.reader import Reader
from pipelines.datasets import Dataset
from pipelines.tasks.headed import HeadedTask
from tests.toy.circle_output import Circles


class CircleColumn(AnnotationColumn):
    def load(self, row, image_size):
        (x0, y0, x1, y1), (height, width) = self.values[row], image_size
        return {"circle": np.array([x0 + x1, y0 + y1, x1 - x0]) / 2 / (width, height, width)}


class CircleReader(Reader):
    def list_examples(self, index, splitter):
        annotated = read_annotations(index, splitter, self.dataset)
        column = CircleColumn(
            annotated.shapes.boxes[[image.start for image in annotated.images], :4]
        )
        return replace(annotated.examples, annotations=column, shapes={"circle": (3,)})


@dataclass(frozen=True, kw_only=True)
class CircleImages(Dataset, AnnotationSettings):
    fields: ClassVar = {
        "image": Kind.INPUT,
        "circle": FieldSpec(Kind.VALUE, field_class="tests.toy.circle_field.Circle"),
        "path": Kind.TEXT,
    }

    def build_reader(self):
        return CircleReader(self)


@dataclass(kw_only=True)
class FindCircle(HeadedTask):
    needs = ("image", "circle")
    output_type = Circles

    def build_head(self, features):
        dense = layers.Dense(3, kernel_initializer="zeros", name="head")
        return layers.Rescaling(0.1, 0.4)(dense(layers.Flatten()(features["map"])))

    def losses(self, batch, draw):
        errors = self.network(batch["image"], training=True) - batch["circle"]
        return {"loss": tf.reduce_mean(tf.abs(errors))}

    def predict(self, batch):
        return {"circle": self.network(batch["image"], training=False)}

    def score(self, batch, outputs):
        return {"loss": tf.reduce_mean(tf.abs(outputs["circle"] - batch["circle"]), axis=1)}

    def serve(self, batch):
        circles, to_source = self.predict(batch)["circle"], batch["to_source"]
        centres = transform_points(circles[:, None, :2], to_source)[:, 0]
        return {"circle": tf.concat([centres, circles[:, 2:] * to_source.scale[:, 1:]], axis=1)}
