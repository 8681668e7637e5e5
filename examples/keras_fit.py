"""The pipeline without the trainer: python examples/keras_fit.py [dataset.root=FOLDER ...]"""

import sys

import pipelines

pipe = pipelines.load("dataset=cifar", "aug=standard", *sys.argv[1:])

import keras  # noqa: E402  After load, which starts TensorFlow quietly.

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(pipe.schema.image_shape),
        keras.layers.Conv2D(32, 3, 2, activation="relu"),
        keras.layers.Conv2D(64, 3, 2, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(len(pipe.schema.classes), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
train, val = (pipe.batches(s).map(lambda b: (b["image"], b["label"])) for s in ("train", "val"))
model.fit(train, epochs=4, steps_per_epoch=pipe.steps_per_epoch, shuffle=False, verbose=2)
print(f"accuracy {model.evaluate(val, verbose=0)[1]:.3f}")
