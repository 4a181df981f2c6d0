"""Run by test_pipelines.py."""

import numpy
import pytest
from mindspore import dataset

from batchfit_probe.data.array_data import _read_stream
from batchfit_probe.protocol.messages import Failure


def rows(lengths=(3,) * 100):
    samples = [(numpy.ones(length, "int32"),) for length in lengths]
    return dataset.GeneratorDataset(samples, ["ids"], shuffle=False)


for pipeline, expected in (
    (rows().batch(8), (100, 8, False)),
    (rows().batch(1), (100, 1, False)),
    (rows().batch(8, drop_remainder=True), (100, 8, True)),
    (rows().batch(8).take(5), (40, 8, False)),
):
    info = (data := _read_stream(pipeline, 5)).info
    assert (info.size, info.batch_size, info.drops_last) == expected, info
    assert data.typical(5)[0].shape == (5, 3)

data = _read_stream(rows((2,) * 32 + (30,) * 32).batch(8), 5)
assert (data.info.size, [*data.info.notes]) == (64, ["batches_replaced"])
assert all(data.typical(4)[0].all() for _ in range(20)), "no padding"

with pytest.raises(Failure, match="not a row for each sample"):
    _read_stream(rows().batch(8).map(lambda ids: ids.reshape(1, -1)), 5)
with pytest.raises(Failure, match="finished batches of 16"):
    _read_stream(iter([(numpy.ones((16, 4)), numpy.ones(16))] * 3), 5)
