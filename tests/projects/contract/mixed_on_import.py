import tensorflow as tf
from tensorflow_models import Net

tf.keras.mixed_precision.set_global_policy("mixed_float16")


def build():
    return Net()
