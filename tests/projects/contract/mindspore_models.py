"""The contract's models and data in MindSpore."""

import functools

import mindspore as ms
import numpy
import quirks
from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self, quirk=None, log_file=None):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Dense(8, 32), nn.ReLU(), nn.Dropout(p=0.5), nn.Dense(32, 4)
        )
        self.quirk, self.log_file = quirk, log_file

    def construct(self, x):
        if self.quirk or self.log_file:
            quirks.act(self.quirk, x.shape, self.log_file)
        if self.quirk == "oom" and len(x) > 8:
            x = x + ops.ones((2**24, 2**24)).max()
        if self.quirk == "broken":
            return ops.matmul(x, ops.ones((5, 5)))
        output = self.layers(x)
        if self.quirk == "overflows":
            return output * 1e4 * 1e4
        if self.quirk == "infinite":
            return output * output * 1e30 * 1e30
        if self.quirk == "large_gradients":
            return output * 30
        return (output + 3000) - 3000 if self.quirk == "rounds_away" else output


def pixels():
    return nn.SequentialCell(nn.Conv2d(3, 4, 16, pad_mode="valid"), nn.Flatten())


class Sequences(nn.Cell):
    def __init__(self, log_file):
        super().__init__()
        self.embed, self.log_file = nn.Embedding(50, 4), log_file

    def construct(self, ids):
        quirks.act(None, ids.shape, self.log_file)
        return self.embed(ids).mean(1)


def sequences():
    rows = [(numpy.ones(length, "int32"), numpy.array(1)) for length in quirks.lengths()]
    return ms.dataset.GeneratorDataset(rows, ["ids", "label"])


def make_batch(size):
    return numpy.ones((min(size, 8), 8), "float32"), numpy.ones(min(size, 8), "int32")


def loss(model, batch):
    return model(batch[0]).abs().mean()


def vector_loss(model, batch):
    return model(batch[0])


def optimizer(model):
    return nn.RMSProp(model.trainable_params(), 1e-6)


def not_a_model():
    return 3


def not_an_optimizer(model):
    return 3


class Masked(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(8, 4)

    def construct(self, values, mask):
        return {"logits": self.dense(values) * mask}


def named_batch(size):
    return {"rows": numpy.ones((size, 8), "float32"), "weight": 0.5}


def named_loss(model, batch):
    return model(batch["rows"]).abs().mean() * batch["weight"]


def head(kind):
    return nn.Conv2d(3, 5, 1) if kind == "pixels" else nn.Dense(8, 1 if kind == "binary" else 4)


def labelled(size, kind):
    if kind == "pixels":
        return numpy.ones((size, 3, 6, 7), "float32"), numpy.ones((size, 6, 7), "int32")
    targets = numpy.ones(size, "int32") if kind == "binary" else numpy.full((size, 4), 0.25, "f")
    return numpy.ones((size, 8), "float32"), targets


def large_rows():
    return ms.dataset.GeneratorDataset([(numpy.ones(2**22, "float32"),)] * 1000, ["row"])


def in_graph_mode(log_file):
    ms.set_context(mode=ms.GRAPH_MODE)
    return Net(log_file=log_file)


def rows(batch_size=None):
    sample = numpy.ones(8, "float32"), numpy.array(1)
    samples = ms.dataset.GeneratorDataset([sample] * 8, ["x", "y"])
    return samples.batch(batch_size) if batch_size else samples


@ms.constexpr
def _record(file, size, dtype):
    return quirks.record(file, size, dtype, ms.get_context("mode") == ms.GRAPH_MODE)


class Recording(nn.Cell):
    def __init__(self, file):
        super().__init__()
        self.dense, self.file = nn.Dense(8, 4), file

    def construct(self, x):
        output = self.dense(x)
        return output + _record(self.file, x.shape[0], output.dtype)


def alone():
    return quirks.only_one(Net)


partial_optimizer = functools.partial(nn.SGD, learning_rate=1e-6)


class WithSpare(Net):
    def __init__(self, width):
        super().__init__()
        self.spare = ms.Parameter(ops.ones(width), name="spare")


Criterion = nn.CrossEntropyLoss
