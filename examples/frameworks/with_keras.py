"""tf.data and Keras: mix after `batch` and after any `cache`."""

import keras
import tensorflow as tf
from common import load_data_and_options

from pointmix import Mixer, PatchMix, Scale

if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    keras.utils.set_random_seed(0)
    dataset = tf.data.Dataset.from_tensor_slices((points, labels))

    mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=options.address)
    train_dataset = dataset.shuffle(len(points)).batch(32).apply(mixer.tf()).prefetch(2)
    validation_dataset = dataset.batch(32).map(
        lambda clouds, label: (clouds, tf.one_hot(label, class_count))
    )

    layers = keras.layers
    backbone = [layers.Dense(32, "relu"), layers.Dense(64), layers.GlobalMaxPool1D()]
    model = keras.Sequential(
        [*backbone, layers.LayerNormalization(), layers.Dense(class_count, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.01), "categorical_crossentropy")
    history = model.fit(
        train_dataset,
        validation_data=validation_dataset,
        epochs=options.epochs,
        shuffle=False,
        verbose=0,
    )
    for epoch, loss in enumerate(history.history["loss"]):
        print(f"epoch {epoch + 1}: loss {loss:.3f}")
