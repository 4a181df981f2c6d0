"""Twenty projects in the style of popular repositories, each compared with its own plain loop.

Each is first described by its model and its data alone. The probe is then right, or it says what
to add and is right with that.
"""

import runpy
from typing import NamedTuple

import pytest

from backends import Backend, probing
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from support import REPOSITORY

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("repositories")]

_ROOT = REPOSITORY / "tests/projects/repositories"
_SIZE = 4
_LOSS_TO_COPY = "def loss(model, batch)"
_NAME_THE_LOSS = "Name your `loss` function"


class Project(NamedTuple):
    file: str
    model: str
    data: str
    # The body of the user's loop; Keras has `fit`.
    loss: str | None = None
    # What the first try must say, and the keys that follow from it, if not that `loss`.
    says: str | None = None
    mended: dict | None = None


_PROJECTS = {
    "detection": Project("vision", "Detector", "scenes", "detect"),
    "two_views": Project("vision", "Projector", "two_views", "contrast", _LOSS_TO_COPY),
    "autoencoder": Project("vision", "Autoencoder", "labelled", "evidence", _NAME_THE_LOSS),
    "diffusion": Project("vision", "Denoiser", "labelled", "denoise", _LOSS_TO_COPY),
    "auxiliary_head": Project("vision", "DeeplySupervised", "masks", "supervise"),
    "frozen_by_no_grad": Project(
        "vision", "LinearProbe", "labelled", "classify", "allow_unused", {"allow_unused": True}
    ),
    "weighted_mixup": Project("vision", "Classifier", "balanced", "mixed"),
    "triplets": Project("vision", "Siamese", "triplets", "margin", "nor the loss got batch[2]"),
    "graphs": Project("sequences", "GraphNet", "molecules", "classify_graphs"),
    "teacher_forcing": Project(
        "sequences", "Translator", "translations", "translate", _NAME_THE_LOSS
    ),
    "packed_sequences": Project("sequences", "Reader", "recordings", "classify"),
    "ctc": Project("sequences", "Recognizer", "utterances", "align", _LOSS_TO_COPY),
    "token_stream": Project("sequences", "Language", "corpus", "predict", "batch['next']"),
    "adversarial": Project("modules", "Adversarial", "points", "both_turns"),
    "mean_teacher": Project("modules", "MeanTeacher", "points", "agree"),
    "data_module": Project(
        "modules", "Tabular", "Tables", "classify", "train_dataloader()", {"data": "tables"}
    ),
    "keras_two_inputs": Project("keras_projects", "tickets_model", "tickets"),
    "keras_sample_weights": Project("keras_projects", "fraud_model", "weighted"),
    "keras_no_call": Project("keras_projects", "variational_model", "unlabelled"),
    "keras_rounded_down": Project("keras_projects", "transfer_model", "Pictures"),
}


@pytest.fixture(scope="module")
def torch_probes():
    with probing(Backend("torch")) as probes:
        yield probes


@pytest.fixture(scope="module")
def tensorflow_probes():
    with probing(Backend("tensorflow")) as probes:
        yield probes


def _torch_loop(code, project, data):
    from torch.utils.flop_counter import FlopCounterMode

    model, steps = code[project.model](), 0
    with FlopCounterMode(display=False) as counter:
        for batch in code[data](_SIZE):
            code[project.loss](model, batch).backward()
            steps += 1
    loader, weights = code[data](_SIZE), list(model.parameters())
    samples = steps * _SIZE if loader.drop_last else len(loader.dataset)
    trained = sum(weight.numel() for weight in weights if weight.grad is not None)
    # Where samples vary, the probe counts on batches within 5% of the mean in what they hold.
    error = 0.12 if data == "recordings" else 1e-6
    return {
        "steps": steps,
        "trained": pytest.approx(trained / sum(weight.numel() for weight in weights)),
        "flops": pytest.approx(counter.get_total_flops() / samples, rel=error),
    }


def _keras_fit(code, project, data):
    model, given = code[project.model](), code[data](_SIZE)
    before = [weight.numpy() for weight in model.weights]
    if isinstance(given, tuple):
        model.fit(*given[:2], sample_weight=given[2], batch_size=_SIZE, verbose=0)
    else:
        model.fit(given, batch_size=_SIZE if hasattr(given, "shape") else None, verbose=0)
    pairs = [(old, new.numpy()) for old, new in zip(before, model.weights, strict=True)]
    trained = sum(old.size for old, new in pairs if (old != new).any())
    share = trained / sum(old.size for old in before)
    return {"steps": int(model.optimizer.iterations), "trained": pytest.approx(share)}


def _measure(probes, project, data=None, allow_unused=False, **keys):
    """The figures, and all that the user is told."""
    file = f"python:{project.file}.py"
    model = {"source": f"{file}:{project.model}", "allow_unused": allow_unused}
    dataset = {"source": f"{file}:{data or project.data}"}
    try:
        bench = probes.open(described=model, dataset=dataset, root=str(_ROOT), **keys)
        probes.warm(_SIZE)
    except Failure as failure:
        return None, failure.message
    block, epoch = bench.run(2), bench.data
    assert block.samples == _SIZE * block.steps
    found = {
        "steps": epoch.size // _SIZE if epoch.drops_last else -(-epoch.size // _SIZE),
        "trained": bench.model.step["trained_share"],
    }
    if project.loss:
        found["flops"] = bench.ask(StepSession.flops_per_sample)
    return found, " ".join([*(note.message for note in bench.notes), *epoch.notes.values()])


@pytest.mark.parametrize("name", _PROJECTS)
def test_the_step_is_that_of_the_plain_loop_or_the_fix_is_named(request, name):
    project = _PROJECTS[name]
    probes = request.getfixturevalue("torch_probes" if project.loss else "tensorflow_probes")
    mended = project.mended or {"loss": f"python:{project.file}.py:{project.loss}"}
    found, said = _measure(probes, project)
    if project.says:
        assert project.says in said
        found, said = _measure(probes, project, **mended)
    assert said == ""
    loop = _torch_loop if project.loss else _keras_fit
    code = runpy.run_path(str(_ROOT / f"{project.file}.py"))
    assert found == loop(code, project, mended.get("data", project.data))


@pytest.mark.parametrize(("world_size", "samples"), [(1, 12), (4, 48)])
def test_a_distributed_samplers_share_is_divided_once(torch_probes, world_size, samples):
    keys = {"dataset": {"source": "python:vision.py:sharded"}, "world_size": world_size}
    bench = torch_probes.open("python:vision.py:Classifier", root=str(_ROOT), **keys)
    assert (bench.data.size, bench.load().size) == (samples, samples)


def test_a_model_without_a_call_takes_synthetic_inputs_as_fit_gives_them(tensorflow_probes):
    keys = {"dataset": {"inputs": [{"shape": [6]}]}, "root": str(_ROOT)}
    bench = tensorflow_probes.open("python:keras_projects.py:variational_model", **keys)
    tensorflow_probes.warm(_SIZE)
    assert (bench.model.step["call"], bench.model.step["trained_share"]) == ("train_step(4x6)", 1)
