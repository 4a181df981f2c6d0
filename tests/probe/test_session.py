"""The probe's operations, called in this process: many variations at little cost."""

import sys

import numpy
import pytest
import torch
from torchvision import ops

from batchfit import Spec
from batchfit_probe.backends.pytorch.calling import ModelCaller
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.backends.pytorch.loaders import batch_size_of
from batchfit_probe.backends.pytorch.numerics import TorchCheck
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from support import descriptor


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(factory, args=None, **keys):
        session = StepSession(Torch())
        session.open("cpu")
        job = Spec.load(descriptor(factory, args, **keys)).model_dump(mode="json")
        return session, session.load(job, None, None)

    return load


def _samples_in_two_steps(session, size=4, dtype="fp32"):
    session.warm_up(size, dtype, 1)
    return session.run(2).samples


@pytest.mark.parametrize(
    ("model", "batch"),
    [
        ("TwoInputs", "nested_tuple"),
        ("TwoInputs", "flat_tuple"),
        ("TwoInputs", "keywords"),
        ("TwoInputs", "keywords_and_targets"),
        ("OwnLoss", "nested_tuple"),
        ("OwnLoss", "flat_tuple"),
        ("OwnLoss", "keywords"),
    ],
)
def test_batches_of_any_structure_train_every_weight(load, model, batch):
    session, _ = load(model, dataset={"batch": f"python:data.py:{batch}"})
    assert _samples_in_two_steps(session) == 8
    assert all(p.grad.any() for p in session._workload.steps.model.parameters())


def test_synthetic_inputs_can_be_named_and_integer(load):
    inputs = [{"shape": 8}, {"shape": 6, "dtype": "int64", "high": 50, "name": "ids"}]
    session, _ = load("TwoInputs", dataset={"inputs": inputs})
    assert _samples_in_two_steps(session) == 8
    assert session.describe().input_shapes == [[4, 8], [4, 6]]


@pytest.mark.parametrize(
    ("logits", "target"),
    [((2, 5), (2,)), ((2, 7, 5), (2, 7)), ((2, 7, 5), (2,)), ((2, 5, 3, 4), (2, 3, 4))],
)
def test_cross_entropy_finds_the_class_axis(logits, target):
    batch = torch.zeros(logits), torch.zeros(target, dtype=torch.int64)
    assert ModelCaller(torch.nn.Identity(), "auto").loss(batch) == pytest.approx(numpy.log(5))


def test_every_output_is_trained():
    heads = [torch.rand(shape, requires_grad=True) for shape in ((2, 5), (2, 4), ())]

    class Heads(torch.nn.Module):
        def forward(self, x):
            return heads

    ModelCaller(Heads(), "auto").loss((torch.zeros(2), torch.tensor([0, 4]))).backward()
    assert all(head.grad.any() for head in heads)


def test_one_integer_target_per_output_gets_binary_cross_entropy():
    batch = torch.zeros(2, 1, 3, 3), torch.ones(2, 3, 3, dtype=torch.int64)
    assert ModelCaller(torch.nn.Identity(), "auto").loss(batch) == pytest.approx(numpy.log(2))


def test_a_second_input_may_be_called_y_and_an_index_may_follow_the_target():
    class Sum(torch.nn.Module):
        def forward(self, x, y):
            return x + y

    one = torch.ones(2, 3)
    assert ModelCaller(Sum(), "auto").output(((one, one), None)).sum() == 12
    assert ModelCaller(torch.nn.Identity(), "mse").loss([one, 3 * one, torch.arange(2)]) == 4


def test_fp16_is_timed_only_once_its_optimizer_really_steps(load):
    session, _ = load("Overflowing")
    session.warm_up(1, "fp32", 1)
    before = session._workload.steps.updates
    session.warm_up(1, "fp16", 1)
    assert session._workload.steps.updates > before


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("mode", ["train", "infer"])
def test_torchscript_runs_in_mixed_precision(load, mode):
    session, _ = load("scripted", mode=mode)
    assert _samples_in_two_steps(session, dtype="bf16") == 8
    assert session.check(4, "bf16", 4) == []


def test_samples_that_cannot_be_collated_end_the_job(load):
    session, _ = load("Sequences", dataset={"source": "python:data.py:unpadded_sentences"})
    with pytest.raises(Failure, match="equal size") as caught:
        session.warm_up(8, "fp32", 1)
    assert caught.value.code == "bad_dataset"


def test_a_batch_function_that_runs_short_is_a_size_limit(load):
    session, _ = load("Plain", dataset={"batch": "python:data.py:at_most_three"})
    with pytest.raises(Failure, match="gave 3 samples when asked for 4") as caught:
        session.warm_up(4, "fp32", 1)
    assert caught.value.status == "size_limit"


def test_a_stream_is_measured_and_its_largest_sample_found(load):
    session, data = load("Sequences", dataset={"source": "python:data.py:sentence_stream"})
    assert (data.size, data.largest[0]) == (100, 77)
    session.warm_up(4, "fp32", 1)
    assert session.describe().input_shapes == [[4, 3000]]
    block = session.run(1)
    assert block.samples == 4 * block.steps
    assert len(session._workload.batches.typical(2)[0]) == 2


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_a_lightning_module_may_optimize_manually(load, tmp_path, dtype):
    log = tmp_path / "updates"
    model = {"source": "python:lit.py:Manual", "args": {"log_file": str(log)}}
    session, _ = load("", model=model)
    assert _samples_in_two_steps(session, dtype=dtype) == 8
    assert len(log.read_text().splitlines()) >= 3


def test_part_of_an_accumulated_step_pays_its_share_of_the_optimizer(load, monkeypatch):
    session, _ = load("Plain")
    session.warm_up(2, "fp32", 10)
    monkeypatch.setattr(session, "_timed", lambda work: work() or 1.0)
    assert session.run(2).seconds == pytest.approx(1 + 2 / 10)


def test_a_timed_block_synchronises_only_at_its_ends(load, monkeypatch):
    session, _ = load("Plain")
    session.warm_up(2, "fp32", 1)
    events = []
    monkeypatch.setattr(session._device, "synchronize", lambda: events.append("sync"))
    session._workload.steps.model.register_forward_hook(lambda *_: events.append("step"))
    session.run(3)
    assert events == ["sync", "step", "step", "step", "sync"]


@pytest.mark.parametrize("dtype", ["bf16", "bf16-true"])
def test_a_deep_network_at_random_weights_is_no_false_alarm(load, dtype):
    model = {"source": "torchvision:resnet18", "args": {"num_classes": 4}}
    session, _ = load("", model=model, dataset={"inputs": "3x32x32"})
    assert session.check(4, dtype, 4) == []


def _as_if_on_a_gpu(load, monkeypatch, model, **keys):
    """Stands in for a GPU: the model runs on the CPU twice, and knows which time it is."""
    session, _ = load("Plain", **keys)
    monkeypatch.setattr(session._device, "kind", "cuda")
    monkeypatch.setattr(session._workload.source, "build", lambda dtype: model)
    use_fp32 = TorchCheck.use_fp32

    def moved(check, is_exact, on_cpu):
        model.is_on_cpu = on_cpu
        use_fp32(check, is_exact, on_cpu)

    monkeypatch.setattr(TorchCheck, "use_fp32", moved)
    return session


def test_a_device_that_disagrees_with_the_cpu_fails_the_check(load, monkeypatch):
    class WrongOnTheDevice(torch.nn.Linear):
        is_on_cpu = False

        def forward(self, x):
            return super().forward(x) + (0 if self.is_on_cpu else 1)

    session = _as_if_on_a_gpu(load, monkeypatch, WrongOnTheDevice(8, 4))
    with pytest.raises(Failure, match=r"differs from the CPU by \d+% in the outputs"):
        session.check(2, "fp32", 2)


class _DropPath(torch.nn.Module):
    def forward(self, x):
        return x * (torch.rand(len(x), 1) + 0.5).floor() if self.training else x


@pytest.mark.parametrize(
    "drop",
    [ops.StochasticDepth(0.5, "row"), _DropPath(), lambda x: ops.stochastic_depth(x, 0.5, "row")],
    ids=["module", "own module", "function"],
)
def test_masks_that_a_gpu_draws_differently_are_no_alarm(load, monkeypatch, drop):
    class Residual(torch.nn.Linear):
        is_on_cpu = False

        def forward(self, x):
            # Each device has a generator of its own. These two seeds give different masks.
            torch.manual_seed(3 if self.is_on_cpu else 0)
            return x + self.drop(super().forward(x))

    (model := Residual(8, 8)).drop = drop
    assert _as_if_on_a_gpu(load, monkeypatch, model).check(2, "fp32", 2) == []


@pytest.mark.parametrize("optimizer", ["adamw", "python:torch.optim:Adagrad"])
def test_a_trial_leaves_no_gradients_and_the_next_warms_up_like_the_first(load, optimizer):
    session, _ = load("Plain", optimizer=optimizer)
    session.warm_up(2, "fp32", 1)
    steps = session._workload.steps
    session.release()
    assert all(weight.grad is None for weight in steps.model.parameters())
    # Adagrad makes its state when it is constructed, and only then.
    assert bool(steps._optimizers[0].state) == (optimizer != "adamw")
    session.warm_up(4, "fp32", 1)
    assert steps.updates == 2 + 2


def test_outputs_that_the_host_cannot_hold_are_not_copied(load, monkeypatch):
    session, _ = load("Plain", mode="infer")
    session.warm_up(8, "fp32", 1)
    assert len(session.calls(2, host_memory=0)) == 2, "on the CPU nothing is copied"
    monkeypatch.setattr(session._device, "torch_type", "cuda")
    monkeypatch.setattr(session._workload, "call", lambda: None)
    assert len(session.calls(2, host_memory=8 * 4 * 4)) == 2
    with pytest.raises(Failure, match="outputs take") as caught:
        session.calls(2, host_memory=8 * 4 * 4 - 1)
    assert caught.value.status == "over_budget"


@pytest.mark.parametrize(("batches", "size"), [([3, 3, 3, 1], 3), ([2, 5, 3], None)])
def test_a_batch_sampler_gives_its_size_if_it_has_one(batches, size):
    order = [list(range(count)) for count in batches]
    assert batch_size_of(torch.utils.data.DataLoader(range(9), batch_sampler=order)) == size


def test_an_option_that_the_backend_lacks_is_unsupported(load):
    session, _ = load("Plain")
    with pytest.raises(Failure, match="cannot try later") as caught:
        session.warm_up(2, "fp32", 1, {"later": True})
    assert caught.value.status == "unsupported"


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"model": "python:models.py:Plan"}, "not_found", "did you mean 'Plain'"),
        ({"model": "python:no.such:Plain"}, "not_found", "no module 'no.such'"),
        ({"model": "torchvision:resnet81"}, "unknown_model", "resnet18"),
        ({"dataset": {"source": "npz:data.py"}}, "bad_dataset", "not an .npz"),
        (
            {"dataset": {"source": "python:data.py:table", "args": {"size": 0}}},
            "bad_dataset",
            "empty",
        ),
        ({"loss": "cross_entropy", "dataset": {"inputs": 8}}, "bad_loss", "dataset.classes"),
    ],
)
def test_mistakes_are_named_without_a_traceback(load, keys, code, words):
    with pytest.raises(Failure, match=words) as caught:
        load("Plain", **keys)[0].warm_up(2, "fp32", 1)
    assert (caught.value.code, caught.value.traceback) == (code, None)


def test_a_file_named_like_a_standard_module_is_still_the_one_loaded(load, tmp_path):
    (tmp_path / "types.py").write_text("import torch\ndef make(): return torch.nn.Linear(8, 4)")
    session, _ = load("", model="python:types.py:make", root=str(tmp_path))
    session.warm_up(2, "fp32", 1)
    assert session.describe().parameters == 36
