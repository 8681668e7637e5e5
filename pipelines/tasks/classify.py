"""The classification task, which predicts one class for each image."""

from collections.abc import Sequence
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
from pipelines.models.backbones import BackboneOutputs
from pipelines.output_types.base import ServeFn
from pipelines.pictures import charts
from pipelines.pictures.examples import format_class, to_picture
from pipelines.pictures.grid import CORRECT_COLOUR, WRONG_COLOUR, Tile
from pipelines.tasks.base import (
    LACKING_CLASS_LOGIT,
    MAX_PER_CLASS_METRICS,
    PredictFn,
    TableRows,
    get_id_column,
)
from pipelines.tasks.class_weights import Weights, compute_class_weights
from pipelines.tasks.headed import PooledTask, Views
from pipelines.tasks.mistakes import Mistakes, list_confused_pairs
from pipelines.transforms import Draw


@dataclass(kw_only=True)
class Classify(PooledTask):
    """Predict one class for each image, with a softmax cross-entropy loss."""

    needs = ("image", "label")
    output_type = output_types.ScoresOutput
    ends_in_softmax = True
    picture_title = "predicted class, and the true one where it differs"

    label_smoothing: Fraction = 0.1
    class_weights: Weights | None = None
    tta: Views = False
    # Only the run of a fold scores every class's probability. Other runs save that memory.
    keeps_all_probabilities = False
    lacking_classes = range(0)  # the indices of the scored data's classes that the model lacks

    def __post_init__(self) -> None:
        """Build the classifier. Raise a `UserError` if the data has fewer than two classes."""
        self.class_names = [
            format_class(np.array(index), self.schema)
            for index in range(self.schema.num_class_indices)
        ]
        super().__post_init__()
        if self.schema.num_class_indices < 2:
            raise UserError(
                f"The data has one class, {self.schema.classes[0]}. Point dataset.root at the "
                "folder that holds the class folders, or use task=gan."
            )
        self.weights = compute_class_weights(
            self.class_weights, self.class_names, self.schema.class_counts
        )

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Add a linear layer with one logit for each class."""
        return self.build_linear_head(features, self.schema.num_class_indices)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Keep every class's probability in the scores if the run is a cross-validation fold."""
        self.keeps_all_probabilities = bool(pipeline.data.dataset.folds)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the weighted cross-entropy with label smoothing, and the batch's accuracy."""
        logits = self.forward(batch, training=True)
        log_probabilities = tf.nn.log_softmax(logits)

        def compute_cross_entropy(labels: tf.Tensor) -> tf.Tensor:
            """Return each example's class-weighted cross-entropy, with label smoothing."""
            targets = tf.one_hot(labels, self.schema.num_class_indices)
            targets += self.label_smoothing * (1 / self.schema.num_class_indices - targets)
            cross_entropy = -tf.reduce_sum(targets * log_probabilities, 1)
            return cross_entropy * tf.gather(self.weights, labels)

        loss = compute_cross_entropy(batch["label"])
        if "label_weight" in batch:  # MixUp or CutMix has mixed each example with a partner.
            weight = batch["label_weight"]
            loss = weight * loss + (1 - weight) * compute_cross_entropy(batch["partner_label"])

        is_correct = tf.cast(tf.argmax(logits, 1, tf.int32) == batch["label"], tf.float32)
        return {"loss": tf.reduce_mean(loss), "accuracy": tf.reduce_mean(is_correct)}

    def predict(self, batch: Batch) -> Batch:
        """Return the batch's class logits, with test-time augmentation if it is on."""
        return {"logits": self.forward(batch, tta=self.tta)}

    def estimate(self, batch: Batch) -> Batch:
        """Return the batch's class probabilities, which an ensemble can average."""
        return {"probabilities": tf.nn.softmax(self.predict(batch)["logits"])}

    def postprocess(self, estimate: Batch) -> Batch:
        """Convert averaged probabilities back to logits."""
        return {"logits": tf.math.log(estimate["probabilities"] + 1e-30)}

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that always predicts the class frequencies of the training split."""
        counts = np.pad(self.schema.class_counts, (0, self.schema.spare_classes))
        prior_logits = np.log(counts + 1, dtype=np.float32)[None]

        def predict_prior(batch: Batch) -> Batch:
            """Predict the training set's class frequencies for every example, as logits."""
            return {"logits": tf.tile(prior_logits, [tf.size(batch["label"]), 1])}

        return {"": predict_prior}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each example's label, predicted class, probability and loss."""
        labels = batch["label"]
        logits = outputs["logits"]
        top_classes = tf.math.top_k(logits, min(5, self.schema.num_class_indices)).indices
        is_lacking = (labels >= self.lacking_classes.start) & (labels < self.lacking_classes.stop)
        scores = {
            "label": labels,
            "predicted": top_classes[:, 0],
            "probability": tf.reduce_max(tf.nn.softmax(logits), 1),
            "in_top5": tf.reduce_any(top_classes == labels[:, None], 1) & ~is_lacking,
            "loss": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        }
        if self.keeps_all_probabilities:
            scores["probabilities"] = tf.nn.softmax(logits)
        return scores

    def build_metrics(self) -> list[Metric]:
        """Return accuracy and the other classification metrics that suit the number of classes."""
        task_metrics: list[Metric] = [Accuracy()]
        if len(self.class_names) > 5 or self.objective == "val/top5_accuracy":
            task_metrics.append(metrics.TOP5)
        task_metrics += [BalancedAccuracy(self.class_names), MacroF1(self.class_names)]
        task_metrics.append(metrics.LOSS)
        if len(self.class_names) <= MAX_PER_CLASS_METRICS:
            task_metrics.append(ClassAccuracy(self.class_names))
        return task_metrics

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its predicted class, and with the true class if that differs."""
        true_class = self.class_names[example["label"]]
        predicted_class = self.class_names[output["logits"].argmax()]
        probability = float(tf.reduce_max(tf.nn.softmax(output["logits"])))
        caption = f"{predicted_class} {probability:.0%}"

        image = to_picture(example["image"], self.schema, "image")
        if predicted_class == true_class:
            return Tile(image, caption, CORRECT_COLOUR)
        return Tile(image, f"{caption}\ntrue: {true_class}", WRONG_COLOUR)

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Draw the confusion matrix, and a bar chart of each class's accuracy."""
        metric = ClassAccuracy(self.class_names)
        return {
            "confusion": charts.plot_confusion_matrix(
                scores["label"], scores["predicted"], self.class_names
            ),
            "class_accuracy": charts.plot_bars(
                metric.compute_by_class(metric.measure(scores)), "accuracy"
            ),
        }

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the table of each example's true class, predicted class and probability."""
        id_column = get_id_column(scores)
        class_names = np.array(self.class_names, object)
        columns = {
            id_column: scores[id_column],
            "label": class_names[scores["label"]],
            "predicted": class_names[scores["predicted"]],
            "probability": scores["probability"],
        }
        if "probabilities" in scores:
            for name, values in zip(self.class_names, scores["probabilities"].T, strict=False):
                columns[f"probability_{name}"] = values

        rows = zip(*columns.values(), strict=True)
        return {"predictions": [list(columns), *rows]}

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the examples by how much more probable the predicted class is than the true one.

        A model that is confident of another class is the best sign of a wrong label.
        """
        class_names = np.array(self.class_names, object)
        targets = class_names[scores["label"]].tolist()
        predictions = class_names[scores["predicted"]].tolist()

        is_wrong = scores["label"] != scores["predicted"]
        true_class_probability = np.exp(-scores["loss"])
        margin = np.where(is_wrong, scores["probability"] - true_class_probability, 0).clip(0)
        return Mistakes(
            "the predicted class's probability minus the true class's",
            margin,
            targets,
            predictions,
            list_confused_pairs(targets, predictions),
            sort_keys=(margin, is_wrong, scores["loss"]),
        )

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add classes before any spare ones, and return a function that gives them low logits."""
        known_count = len(self.schema.classes) - len(names)
        known, spare = self.class_names[:known_count], self.class_names[known_count:]
        self.class_names = [*known, *names, *spare]
        self.lacking_classes = range(known_count, known_count + len(names))

        def pad_logits(outputs: Batch) -> Batch:
            """Insert a very low logit for each added class."""
            logits = tf.nn.log_softmax(outputs["logits"])
            added = tf.fill([tf.shape(logits)[0], len(names)], LACKING_CLASS_LOGIT)
            return {
                "logits": tf.concat([logits[:, :known_count], added, logits[:, known_count:]], 1)
            }

        return pad_logits

    def serve(self, batch: Batch) -> Batch:
        """Return the class probabilities, which `predict` and exports give to users."""
        return self.estimate(batch)

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its probabilities as logits."""
        return self.postprocess(super().predict_with_export(serve, batch))
