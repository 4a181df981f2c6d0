"""The contract's models and data in Keras 2 or 3."""

import functools
import time

import numpy
import quirks
import tensorflow as tf

keras = tf.keras


def _act(quirk, x, log_file):
    def act(shape):
        quirks.act(quirk, shape.tolist(), log_file)
        return numpy.int32(0)

    with tf.control_dependencies([tf.numpy_function(act, [tf.shape(x)], tf.int32)]):
        return tf.identity(x)


class Net(keras.Model):
    def __init__(self, quirk=None, log_file=None):
        policy = {"dtype": "float32"} if quirk == "stays_fp32" else {}
        super().__init__(**policy)
        self.hidden = keras.layers.Dense(32, activation="relu", **policy)
        self.dropout = keras.layers.Dropout(0.5, **policy)
        self.head = keras.layers.Dense(4, **policy)
        self.quirk, self.log_file = quirk, log_file

    def call(self, x, training=False):
        if self.quirk or self.log_file:
            x = _act(self.quirk, x, self.log_file)
        if self.quirk == "oom" and x.shape[0] > 8:
            x += tf.reduce_max(tf.random.uniform([2**24, 2**24], dtype=x.dtype))
        if self.quirk == "broken":
            return x @ tf.ones((5, 5))
        output = self.head(self.dropout(self.hidden(x), training=training))
        if self.quirk == "overflows":
            return tf.square(output * 1e4)
        if self.quirk == "infinite":
            return output * output * 1e30 * 1e30
        if self.quirk == "large_gradients":
            return output * 30
        if self.quirk == "rounds_away":
            # Written plainly, the graph optimiser would cancel the two.
            return tf.where(output > -1e4, output + 300, output) - 300
        return output


def pixels():
    layers = [keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((16, 16, 3)), *layers])


class Sequences(keras.Model):
    def __init__(self, log_file):
        super().__init__()
        self.embed, self.log_file = keras.layers.Embedding(50, 4), log_file

    def call(self, ids):
        return tf.reduce_mean(self.embed(_act(None, ids, self.log_file)), 1)


def sequences():
    lengths = tf.data.Dataset.from_tensor_slices(quirks.lengths())
    return lengths.map(lambda length: (tf.ones([length], tf.int64), 1))


def make_batch(size):
    return numpy.random.rand(min(size, 8), 8).astype("float32"), numpy.ones(min(size, 8), "int64")


def loss(model, batch):
    return tf.reduce_mean(tf.abs(model(batch[0], training=True)))


def vector_loss(model, batch):
    return model(batch[0])


def optimizer(model):
    return keras.optimizers.RMSprop(1e-6)


def not_a_model():
    return 3


def compiled(log_file):
    """Its loss and its optimizer say when they are traced."""

    def own_loss(targets, outputs):
        quirks.act(None, [0], log_file)
        return tf.square(tf.cast(targets, outputs.dtype) - outputs)

    class OwnOptimizer(keras.optimizers.SGD):
        def update_step(self, *args, **kwargs):
            quirks.act(None, [1], log_file)
            return super().update_step(*args, **kwargs)

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)])
    model.compile(OwnOptimizer(1e-6), own_loss, metrics=["mae"])
    return model


class OwnStep(keras.Sequential):
    def train_step(self, batch):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(tf.square(self(batch[0])))
        gradients = tape.gradient(value, self.trainable_weights)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_weights))
        return {"loss": value}


def own_step():
    return OwnStep([keras.Input((8,)), keras.layers.Dense(4)])


def saved(file):
    """Saves a compiled float32 model, whatever the global policy is, and loads it again."""
    policy = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy("float32")
    ids = keras.Input((6,), dtype="int32")
    inner = keras.Sequential([keras.layers.Dense(8), keras.layers.GlobalAveragePooling1D()])
    hidden = inner(keras.layers.Embedding(50, 8)(ids))
    model = keras.Model(ids, keras.layers.Dense(4, activation="softmax")(hidden))
    model.compile("rmsprop", "categorical_crossentropy")
    model.save(file)
    keras.mixed_precision.set_global_policy(policy)
    return keras.models.load_model(file)


def batched_rows():
    rows = tf.data.Dataset.from_tensor_slices(numpy.random.rand(100, 8).astype("float32"))
    return rows.shuffle(100).batch(16).map(lambda x: (x, tf.argmax(x[:, :4], 1))).prefetch(2)


def batches_from_python():
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return make_batch(5)

    return Batches()


def not_an_optimizer(model):
    return 3


def slow_rows():
    def read(index):
        time.sleep(0.01)
        return numpy.zeros(8, "float32")

    def sample(index):
        return tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [8]), index % 4

    return tf.data.Dataset.range(1000).map(sample).batch(32)


def normalised():
    """In float32 whatever the global policy is, like a saved model."""
    scale = keras.layers.Normalization(dtype="float32")
    scale.adapt(numpy.random.default_rng(0).normal(3, 0.5, (64, 8)))
    return keras.Sequential([keras.Input((8,)), scale, keras.layers.Dense(4, dtype="float32")])


def two_heads():
    rows = keras.Input((8,))
    urgent = keras.layers.Dense(1, activation="sigmoid", name="urgent")(rows)
    model = keras.Model(rows, [urgent, keras.layers.Dense(4, "softmax", name="desk")(rows)])
    losses = {"urgent": "binary_crossentropy", "desk": "sparse_categorical_crossentropy"}
    model.compile("sgd", losses, jit_compile=True)
    return model


def attending():
    rows = keras.Input((10, 16))
    return keras.Model(rows, keras.layers.MultiHeadAttention(2, 8)(rows, rows))


def recurrent():
    return keras.Sequential([keras.Input((10, 16)), keras.layers.GRU(8), keras.layers.Dense(4)])


def depthwise():
    return keras.Sequential([keras.Input((6, 6, 2)), keras.layers.DepthwiseConv2D(3)])


def rows(batch_size=None):
    samples = tf.data.Dataset.from_tensor_slices(make_batch(8))
    return samples.batch(batch_size).prefetch(1) if batch_size else samples


class Recording(keras.Model):
    def __init__(self, file):
        super().__init__()
        self.dense, self.file = keras.layers.Dense(4), file

    def call(self, x):
        output, is_compiled = self.dense(x), bool(tf.__internal__.get_enclosing_xla_context())
        quirks.record(self.file, x.shape[0], output.dtype, is_compiled)
        return output


def alone():
    return quirks.only_one(Net)


partial_optimizer = functools.partial(keras.optimizers.SGD, learning_rate=1e-6)


def stateful(size=None):
    layers = [keras.layers.SimpleRNN(3, stateful=True), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((2, 3), size), *layers] if size else layers)
    model.compile("adam", "mse")
    return model


class WithSpare(Net):
    def __init__(self, width):
        super().__init__()
        self.spare = self.add_weight(name="spare", shape=(width,))


Criterion = keras.losses.MeanAbsoluteError


def learner(is_normalised=False):
    middle = keras.layers.BatchNormalization() if is_normalised else keras.layers.Dropout(0.3)
    layers = [keras.layers.Dense(16), middle, keras.layers.Dense(4)]
    return keras.Sequential([keras.Input((8,)), *layers])


def learnable():
    inputs = numpy.random.default_rng(0).normal(size=(600, 8)).astype("float32")
    return tf.data.Dataset.from_tensor_slices((inputs, inputs[:, :4].argmax(1))).batch(4)
