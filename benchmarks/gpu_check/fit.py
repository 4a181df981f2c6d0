"""A Keras script that begins as most do, by turning memory growth on."""

import keras
import numpy as np
import tensorflow as tf

for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)

layers = keras.layers
model = keras.Sequential([layers.Conv2D(8, 3), layers.Flatten(), layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
images, labels = np.ones((4100, 16, 16, 1), "float32"), np.zeros(4100)
model.fit(images, labels, batch_size=8, epochs=20, validation_split=0.1, verbose=0)
