"""Classification."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from keras import KerasTensor
from PIL import Image

from pipelines import metrics, output_types
from pipelines.core import Batch, Fraction, UserError
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.classification import Accuracy, BalancedAccuracy, ClassAccuracy, MacroF1
from pipelines.models.backbones import Outputs
from pipelines.output_types.base import Serve
from pipelines.pictures import charts
from pipelines.pictures.examples import class_name, to_picture
from pipelines.pictures.grid import BAD, GOOD, Tile
from pipelines.tasks.base import PredictFn, Table, example_key
from pipelines.tasks.class_weights import Weights, weights_of
from pipelines.tasks.headed import PooledTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

MOST_CLASS_METRICS = 100


@dataclass(kw_only=True)
class Classify(PooledTask):
    needs = ("image", "label")
    output_type = output_types.Scores
    ends_in_softmax = True
    picture_title = "predicted class, and the true one where it differs"

    label_smoothing: Fraction = 0.1
    class_weights: Weights | None = None
    tta: Views = False
    is_a_fold = False  # which keeps every class's probability, as others need not find room for

    def __post_init__(self) -> None:
        self.names = [class_name(np.array(i), self.schema) for i in range(self.schema.class_slots)]
        super().__post_init__()
        if self.schema.class_slots < 2:
            raise UserError(
                f"The data has one class, {self.schema.classes[0]}. Point dataset.root at the "
                "folder that holds the class folders, or use task=gan."
            )
        self.weights = weights_of(self.class_weights, self.names, self.schema.class_counts)

    def head(self, features: Outputs) -> KerasTensor:
        return self.linear(features, self.schema.class_slots)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        self.is_a_fold = bool(pipeline.data.dataset.folds)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        logits = self.forward(batch, training=True)
        log_probabilities = tf.nn.log_softmax(logits)

        def loss_for(labels: tf.Tensor) -> tf.Tensor:
            targets = tf.one_hot(labels, self.schema.class_slots)
            targets += self.label_smoothing * (1 / self.schema.class_slots - targets)
            return -tf.reduce_sum(targets * log_probabilities, 1) * tf.gather(self.weights, labels)

        loss = loss_for(batch["label"])
        if "label_weight" in batch:
            own = batch["label_weight"]
            loss = own * loss + (1 - own) * loss_for(batch["partner_label"])
        right = tf.cast(tf.argmax(logits, 1, tf.int32) == batch["label"], tf.float32)
        return {"loss": tf.reduce_mean(loss), "accuracy": tf.reduce_mean(right)}

    def predict(self, batch: Batch) -> Batch:
        return {"logits": self.forward(batch, views=self.tta)}

    def estimate(self, batch: Batch) -> Batch:
        return {"probabilities": tf.nn.softmax(self.predict(batch)["logits"])}

    def concluded(self, estimate: Batch) -> Batch:
        return {"logits": tf.math.log(estimate["probabilities"] + 1e-30)}

    def baselines(self) -> dict[str, PredictFn]:
        counts = np.pad(self.schema.class_counts, (0, self.schema.spare_classes))
        prior = np.log(counts + 1, dtype=np.float32)[None]
        return {"": lambda batch: {"logits": tf.tile(prior, [tf.size(batch["label"]), 1])}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        labels, logits = batch["label"], outputs["logits"]
        top = tf.math.top_k(logits, min(5, self.schema.class_slots)).indices
        return {
            "label": labels,
            "predicted": top[:, 0],
            "probability": tf.reduce_max(tf.nn.softmax(logits), 1),
            "in_top5": tf.reduce_any(top == labels[:, None], 1),
            "loss": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        } | ({"probabilities": tf.nn.softmax(logits)} if self.is_a_fold else {})

    def build_metrics(self) -> list[Metric]:
        by_class = [ClassAccuracy(self.names)] * (len(self.names) <= MOST_CLASS_METRICS)
        top5 = [metrics.TOP5] * (len(self.names) > 5 or self.objective == "val/top5_accuracy")
        balanced = [BalancedAccuracy(self.names), MacroF1(self.names)]
        return [Accuracy(), *top5, *balanced, metrics.LOSS, *by_class]

    def picture(self, example: Batch, output: Batch) -> Tile:
        true, predicted = self.names[example["label"]], self.names[output["logits"].argmax()]
        caption = f"{predicted} {float(tf.reduce_max(tf.nn.softmax(output['logits']))):.0%}"
        image = to_picture(example["image"], self.schema, "image")
        if predicted == true:
            return Tile(image, caption, GOOD)
        return Tile(image, f"{caption}\ntrue: {true}", BAD)

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        by_class = ClassAccuracy(self.names)
        return {
            "confusion": charts.confusion_matrix(scores["label"], scores["predicted"], self.names),
            "class_accuracy": charts.bars(by_class.by_class(by_class.measure(scores)), "accuracy"),
        }

    def tables(self, scores: Scores) -> dict[str, Table]:
        key = example_key(scores)
        names = np.array(self.names, object)
        labels, predicted = names[scores["label"]], names[scores["predicted"]]
        each = zip(self.names, scores.get("probabilities", np.zeros(0)).T, strict=False)
        columns = {key: scores[key], "label": labels, "predicted": predicted}
        columns |= {"probability": scores["probability"]}
        columns |= {f"probability_{name}": values for name, values in each}
        return {"predictions": [list(columns), *zip(*columns.values(), strict=True)]}

    def mistakes(self, scores: Scores) -> Mistakes:
        """A model that is sure of another class is the best sign of a wrong label."""
        names = np.array(self.names, object)
        truth, answer = names[scores["label"]].tolist(), names[scores["predicted"]].tolist()
        is_wrong = scores["label"] != scores["predicted"]
        margin = np.where(is_wrong, scores["probability"] - np.exp(-scores["loss"]), 0).clip(0)
        confused = [[pair] * (pair[0] != pair[1]) for pair in zip(truth, answer, strict=True)]
        meaning, ties = "the answer's probability less the truth's", (is_wrong, scores["loss"])
        return Mistakes(meaning, margin, truth, answer, confused, (margin, *ties))

    def serve(self, batch: Batch) -> Batch:
        return self.estimate(batch)

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        return self.concluded(super().predict_through(serve, batch))
