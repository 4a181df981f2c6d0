"""The batches that are timed are the user's, and are counted as their loader counts them."""

import collections
import dataclasses
import sys
import types

import numpy
import pytest
import torch
from PIL import Image

from batchfit import Spec
from batchfit_probe.backends.pytorch.batches import move
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.data import npz, pictures
from batchfit_probe.data.structures import count_values, held, shapes
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from support import descriptor

_SHORT, _LONG = 4, 200


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(factory, dataset, known=None, **keys):
        session = StepSession(Torch())
        session.open("cpu")
        job = Spec.load(descriptor(factory, dataset=dataset, **keys)).model_dump(mode="json")
        return session, session.load(job, None, known)

    return load


@pytest.fixture
def recorded(load):
    def recorded(function, key="source", known=None, **args):
        dataset = {key: f"python:loading.py:{function}", "args": args}
        keys = {"model": "python:loading.py:Recorder", "loss": "python:loading.py:loss"}
        return load("", dataset, known, **keys)

    return recorded


def _block(session, size, steps):
    """A block, and the ids of each of its steps."""
    session.warm_up(size, "fp32", 1)
    (seen := session._workload.steps.model.seen).clear()
    return session.run(steps), list(seen)


def _failure(session, size):
    with pytest.raises(Failure) as caught:
        session.warm_up(size, "fp32", 1)
    return caught.value


@pytest.mark.parametrize(
    ("collate", "stream"),
    [("pack", True)]
    + [(name, False) for name in ("pack", "pack_to_multiple", "time_first", "halve", "unique")],
)
def test_samples_are_those_that_the_loader_drew(recorded, collate, stream):
    session, _ = recorded("loader", collate=collate, stream=stream)
    block, seen = _block(session, 6, 3)
    assert (block.steps, block.samples) == (len(seen), 6 * len(seen))
    assert block.tokens == sum(ids.numel() for ids in seen)
    feed = session.feed(None, 0)
    assert feed.samples == 6 * feed.steps


@pytest.mark.parametrize("collate", ["pack", "time_first"])
def test_a_batch_function_needs_no_row_for_each_sample(recorded, collate):
    block, _ = _block(recorded("make_batch", "batch", collate=collate)[0], 40, 2)
    assert block.samples == 40 * block.steps


@pytest.mark.parametrize(
    ("function", "args"),
    [
        ("loader", {"collate": "first"}),
        ("loader", {"collate": "first", "stream": True}),
        ("loader", {"collate": "fixed_pack"}),
        ("make_batch", {"always": 16}),
        ("make_batch", {"always": 16, "collate": "pack"}),
        ("make_batch", {"always": 16, "collate": "time_first"}),
    ],
)
def test_batches_that_do_not_grow_are_refused(recorded, function, args):
    session, _ = recorded(function, "source" if function == "loader" else "batch", **args)
    assert _failure(session, 8).code == "bad_dataset"


def test_batches_that_stop_growing_are_a_size_limit(recorded):
    for session, _ in (
        recorded("loader", collate="at_most_six"),
        recorded("make_batch", "batch", most=6),
    ):
        session.warm_up(6, "fp32", 1)
        assert _failure(session, 7).status == "size_limit"


def test_finished_batches_do_not_pass_for_samples(recorded):
    with pytest.raises(Failure, match="finished batches of 16"):
        recorded("finished_batches", stream=True)
    _, data = recorded("finished_batches", stream=False)
    assert "batch of 16" in data.notes["samples_look_batched"]


@pytest.mark.parametrize(
    ("args", "long_share"),
    [({}, 1 - 0.9**4), ({"ordered": True}, 0.1), ({"ordered": True, "stream": True}, 0.1)],
)
def test_even_a_block_of_one_step_holds_the_mean_of_an_epoch(recorded, args, long_share):
    session, _ = recorded("loader", **args)
    session.warm_up(4, "fp32", 1)
    assert session.describe().input_shapes == [[4, _LONG]]
    for _ in range(3):
        block = session.run(1)
        # One batch alone would be off by a factor of 3 or more.
        mean = _SHORT + long_share * (_LONG - _SHORT)
        assert 0.5 < block.tokens / block.samples / mean < 2


def test_steps_blocks_and_probes_get_different_batches(recorded):
    session, data = recorded("loader")
    blocks = [_block(one, 4, 6)[1] for one in (session, session, recorded("loader", known=data)[0])]
    drawn = [str(ids[:, :_SHORT].tolist()) for seen in blocks for ids in seen[:2]]
    assert len(set(drawn)) == 6


def test_loading_is_not_timed(recorded, monkeypatch):
    session, _ = recorded("loader")
    session.warm_up(4, "fp32", 3)
    workload, events = session._workload, []
    typical = workload.batches.typical
    monkeypatch.setattr(workload.batches, "typical", lambda n: events.append("load") or typical(n))
    monkeypatch.setattr(session._device, "synchronize", lambda: events.append("|"))
    updates, block = workload.steps.updates, session.run(7)
    assert "load" in events
    assert not any("".join(events).split("|")[1::2])
    assert workload.steps.updates - updates == -(-block.steps // 3)


@pytest.mark.parametrize("kind", ["buckets", "built_buckets"])
def test_a_batch_sampler_is_kept_or_said_to_be_replaced(recorded, kind):
    session, data = recorded("sampled", kind=kind)
    assert (data.batch_size, "batches_replaced" in data.notes) == (10, kind == "built_buckets")
    for size in (5, 20):
        _, seen = _block(session, size, 10)
        assert all(len(ids) == size and ids.all() for ids in seen), "no padding"


def test_the_short_batches_of_a_sampler_count_as_what_they_hold(recorded):
    block, seen = _block(recorded("sampled", kind="buckets")[0], 150, 20)
    assert {len(ids) for ids in seen} == {100, 150}
    assert block.samples == sum(map(len, seen))


@pytest.mark.parametrize(
    ("kind", "epoch"),
    [
        ("listed", (70, False)),
        ("subset", (50, True)),
        ("oversampled", (900, False)),
        ("drop_last", (400, True)),
    ],
)
def test_an_epoch_is_what_the_loader_yields(recorded, kind, epoch):
    _, data = recorded("sampled", kind=kind)
    assert (data.size, data.drops_last) == epoch


@dataclasses.dataclass(frozen=True, slots=True)
class _Frozen:
    x: object
    y: object


class _Attributes(dict):
    def __init__(self, **parts):
        super().__init__(**parts)
        self.__dict__ = self


class _Dotted(dict):
    __getattr__ = dict.__getitem__


class _Wrapping(collections.abc.Mapping):
    def __init__(self, **parts):
        self._parts = parts

    def __getitem__(self, name):
        return self._parts[name]

    def __iter__(self):
        return iter(self._parts)

    def __len__(self):
        return len(self._parts)

    x = property(lambda self: self["x"])
    y = property(lambda self: self["y"])


class _Plain:
    def __init__(self, x, y):
        self.x, self.y, self.name = x, y, "batch"


class _InPlace(_Plain):
    def to(self, device):
        self.x, self.y = self.x.to(device), self.y.to(device)


@pytest.mark.parametrize(
    "kind",
    [
        collections.namedtuple("Pair", "x y"),
        types.SimpleNamespace,
        *(_Frozen, _Attributes, _Dotted, _Wrapping, _Plain, _InPlace),
    ],
)
def test_any_container_is_moved_cast_and_measured(kind):
    batch = kind(x=torch.rand(3, 5), y=torch.arange(3))
    moved = move(batch, "meta", torch.float16)
    assert type(moved) is kind
    assert (moved.x.is_meta, moved.y.is_meta) == (True, True)
    assert (moved.x.dtype, moved.y.dtype) == (torch.float16, torch.int64)
    assert (batch.x.is_cpu, batch.x.dtype) == (True, torch.float32)
    assert shapes(batch) == [[3, 5], [3]]
    assert count_values(batch) >= 18


def test_an_object_that_refers_to_itself_can_be_measured():
    batch = _Plain(torch.rand(2), None)
    batch.y = batch
    assert all(part.is_meta for part in list(held(move(batch, "meta")))[:1])


def _images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((64, 64), 50).save(folder / name, "JPEG")
    return folder


@pytest.mark.parametrize(
    ("names", "labels", "left_out"),
    [
        ("train/a/0.jpg train/b/0.JPG val/a/0.jpg test/0.jpg", [0, 1], "not test/, val/"),
        ("Training/a/0.jpg Training/b/0.jpg Testing/a/0.jpg", [0, 1], "not Testing/"),
        ("train/a/0.jpg train/b/0.jpg", [0, 1], None),
        ("bus/0.jpg car/0.jpg train/0.jpg", [0, 1, 2], None),
        ("a/0.jpg a/._0.jpg .ipynb_checkpoints/0.jpg __MACOSX/a/0.jpg b/x/0.jpg", [0, 1], None),
        ("a/0.jpg b/0.jpg 1.jpg", [0, 1], "1 images"),
    ],
)
def test_an_image_folder_as_people_keep_it(tmp_path, names, labels, left_out):
    (_images(tmp_path, *names.split()) / "empty").mkdir()
    found = pictures.listing(tmp_path)
    assert (found.labels, bool(found.notes)) == (labels, bool(left_out))
    assert (left_out or "") in found.notes.get("data_left_out", "")


@pytest.mark.parametrize(("kind", "workers"), [("folder", 0), ("folder", 1), ("own", 0)])
def test_an_unreadable_file_is_named(load, tmp_path, kind, workers):
    folder = _images(tmp_path / "images", *(f"a/{n}.jpg" for n in range(4)))
    dataset = {"source": f"imagefolder:{folder}", "args": {"image_size": 8, "workers": workers}}
    if kind == "own":
        args = {"names": [str(file) for file in folder.glob("a/*")], "workers": workers}
        dataset = {"source": "python:loading.py:files", "args": args}
    session, _ = load("pixels" if kind == "folder" else "Plain", dataset)
    session.warm_up(4, "fp32", 1)
    (bad := folder / "a/2.jpg").write_bytes(bad.read_bytes()[:800])
    for read in (lambda: session.feed(None, 0), lambda: session.warm_up(4, "fp32", 1)):
        with pytest.raises(Failure, match=r"a/2\.jpg could not be read") as caught:
            read()
        assert caught.value.code == "bad_dataset"


@pytest.mark.parametrize(
    ("names", "unused"),
    [
        ("x_train train_labels", None),
        ("train_images train_labels val_images val_labels test_images test_labels", None),
        ("trainX trainY testX testY", None),
        ("Xtrain Ytrain", None),
        ("data target weights", "weights"),
    ],
)
def test_the_labels_of_an_npz_file_are_found(tmp_path, names, unused):
    arrays = {name: numpy.full(3, n) for n, name in reversed([*enumerate(names.split())])}
    numpy.savez(file := tmp_path / "rows.npz", **arrays)
    (inputs,), targets, notes = npz.read(file, {})
    assert (inputs[0], targets[0], bool(notes)) == (0, 1, bool(unused))


def test_an_npz_file_of_signals_and_names(tmp_path):
    signal, names = numpy.array([[-300], [5], [9]], "int16"), numpy.array(["dog", "cat", "dog"])
    numpy.savez(file := tmp_path / "rows.npz", x=signal, species=names)
    assert "species went unused" in npz.read(file, {}).notes["data_left_out"]
    (inputs,), targets, notes = npz.read(file, {"targets": "species"})
    assert (inputs.dtype, targets.tolist(), notes) == ("float32", [1, 0, 1], {})


@pytest.mark.parametrize(
    ("model", "x", "label", "words"),
    [
        ("Plain", numpy.ones((4, 8)), 4, "subtract 1 from labels"),
        ("Plain", numpy.ones((4, 8), "int16"), 0, "convert them to float32"),
        ("pixels", numpy.ones((4, 8, 8, 3), "uint8"), 0, r"transpose\(0, 3, 1, 2\)"),
    ],
)
def test_a_fault_of_the_data_gets_its_own_advice(load, tmp_path, model, x, label, words):
    numpy.savez(tmp_path / "rows.npz", x=x, y=numpy.full(4, label))
    session, _ = load(model, {"source": f"npz:{tmp_path}/rows.npz"})
    with pytest.raises(Failure, match=words):
        session.warm_up(2, "fp32", 1)
