"""Keras's and MindSpore's data gives the batches and the epochs that the user's own loop gets."""

import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from PIL import Image

from batchfit_probe.data import pictures
from batchfit_probe.protocol.messages import Failure

pytestmark = pytest.mark.xdist_group("in-process tensorflow")


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def _read(make_source):
    from batchfit_probe.backends.tensorflow.data import RealData

    return RealData(make_source, 5, None, {})


def _sentences(tf):
    """One in ten is long."""
    return tf.data.Dataset.range(200).map(lambda n: tf.ones(50 if n % 10 == 0 else 2, tf.int32))


@pytest.mark.parametrize(
    ("finish", "size", "drops_last"),
    [
        (lambda rows: rows.batch(8).take(5), 40, False),
        (lambda rows: rows.batch(8).take(500).prefetch(1), 100, False),
        (lambda rows: rows.batch(8).skip(5), 60, False),
        (lambda rows: rows.batch(8).shard(2, 0), 52, False),
        (lambda rows: rows.batch(8).filter(lambda batch: batch[0] < 16), 16, False),
        (lambda rows: rows.repeat().batch(8).take(30), 240, False),
        (lambda rows: rows.batch(8).repeat(2), 200, False),
        (lambda rows: rows.batch(8).repeat(), 100, False),
        (lambda rows: rows.batch(8, drop_remainder=True).map(lambda x: x + 1), 100, True),
    ],
)
def test_an_epoch_is_what_the_pipeline_yields(tf, finish, size, drops_last):
    data = _read(lambda: finish(tf.data.Dataset.range(100)))
    assert (data.info.size, data.info.drops_last, data.info.batch_size) == (size, drops_last, 8)
    assert len(data.typical(12)) == len(next(data.stream(12, None))) == 12


def test_padding_is_that_of_the_size_asked_for(tf):
    data = _read(lambda: _sentences(tf).padded_batch(20).take(5))
    assert (data.worst(2).shape, data.info.notes) == ((2, 50), {})
    lengths = [data.typical(2).shape[1] for _ in range(300)]
    assert 0.1 < lengths.count(50) / 300 < 0.3


def test_buckets_are_kept(tf):
    data = _read(lambda: _sentences(tf).bucket_by_sequence_length(tf.size, [10], [8, 8]))
    for _ in range(40):
        batch = data.typical(16)
        assert (batch.numpy().all(), len(batch)) == (True, data.drawn)
    assert (data.info.size, data.worst(16).shape) == (200, (16, 50))


def test_samples_that_are_joined_after_batching_are_counted_as_drawn(tf):
    rows = tf.data.Dataset.from_tensor_slices(tf.ones((100, 3)))
    data = _read(lambda: rows.batch(8).map(lambda batch: tf.reshape(batch, (1, -1))))
    assert (data.info.size, data.typical(5).shape, data.drawn) == (100, (1, 15), None)
    built = rows.batch(8).map(lambda batch: tf.reshape(batch, (1, -1)))
    with pytest.raises(Failure, match="no row for each sample"):
        _read(lambda: built)


def test_a_batch_that_makes_a_sequence_is_left_alone(tf):
    data = _read(lambda: tf.data.Dataset.range(600).batch(6, drop_remainder=True).batch(4))
    assert next(data.stream(5, None)).shape == data.typical(5).shape == (5, 6)


@pytest.mark.parametrize("attribute", ["batch_size", "step"])
def test_a_python_dataset_is_resized_or_said_to_be_replaced(tf, attribute):
    class Padded(tf.keras.utils.Sequence):
        def __len__(self):
            return -(-45 // getattr(self, attribute))

        def __getitem__(self, index):
            size = getattr(self, attribute)
            rows = range(45)[index * size : (index + 1) * size]
            return (numpy.ones((len(rows), rows[-1] + 1)),)

    setattr(source := Padded(), attribute, 10)
    data = _read(lambda: source)
    assert (data.info.size, "batches_replaced" in data.info.notes) == (45, attribute == "step")
    assert next(data.stream(3, None))[0].shape == (3, 10 if attribute == "step" else 3)


def test_a_generator_of_batches_is_refused(tf):
    batch, spec = (tf.ones((16, 4)), tf.ones(16)), (tf.TensorSpec((None, 4)), tf.TensorSpec([None]))
    with pytest.raises(Failure, match="finished batches of 16"):
        _read(lambda: tf.data.Dataset.from_generator(lambda: [batch] * 3, output_signature=spec))


@pytest.mark.parametrize("bad", range(3))
def test_an_unreadable_image_is_named(tf, tmp_path, bad):
    from batchfit_probe.backends.tensorflow.data import _images

    (tmp_path / "a").mkdir()
    for number in range(3):
        Image.effect_noise((64, 48), 50).save(tmp_path / f"a/{number}.jpg")
    data = _read(lambda: _images(pictures.listing(tmp_path), 8))
    assert (data.info.size, data.typical(3)[0].shape) == (3, (3, 8, 8, 3))
    (file := tmp_path / f"a/{bad}.jpg").write_bytes(file.read_bytes()[:800])
    with pytest.raises(Failure, match=rf"a/{bad}\.jpg"):
        data.typical(4)


@pytest.mark.long
def test_mindspore_pipelines():
    """In a process of its own, as MindSpore and TensorFlow cannot share one."""
    script = Path(__file__).with_name("mindspore_pipelines.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
