"""Train a Keras model with `fit`, using the input pipeline but not the trainer.

python examples/keras_fit.py [dataset.root=FOLDER ...]
"""

import sys

import pipelines

pipe = pipelines.load("dataset=cifar", "aug=standard", *sys.argv[1:])

# Keras is imported after `load`, which starts TensorFlow without its start-up messages.
import keras  # noqa: E402


def to_image_and_label(batch: dict) -> tuple:
    """Return a batch as the (inputs, targets) pair that Keras expects."""
    return batch["image"], batch["label"]


keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(pipe.schema.image_shape),
        keras.layers.Conv2D(32, kernel_size=3, strides=2, activation="relu"),
        keras.layers.Conv2D(64, kernel_size=3, strides=2, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(len(pipe.schema.classes), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])

train_batches = pipe.batches("train").map(to_image_and_label)
val_batches = pipe.batches("val").map(to_image_and_label)

# The training batches are already shuffled and never end, so `fit` needs the length of an epoch.
model.fit(train_batches, epochs=4, steps_per_epoch=pipe.steps_per_epoch, shuffle=False, verbose=2)
_, accuracy = model.evaluate(val_batches, verbose=0)
print(f"accuracy {accuracy:.3f}")
