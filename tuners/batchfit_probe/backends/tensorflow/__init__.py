"""TensorFlow, with Keras 3 or the Keras 2 of TensorFlow 2.12 to 2.15."""

import os

# Keras 3 would otherwise take whichever backend its settings file names.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
