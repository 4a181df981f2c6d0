"""Each option on real PyTorch models, in this process, and the snippets that switch them on."""

import sys
from functools import partial

import pytest
import torch

from batchfit import BatchfitError, Spec, SpecError
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import Parts
from batchfit_probe.options.checkpointing import use_checkpointing
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from made_reports import made_report
from support import descriptor

PICTURES = {"inputs": [{"shape": [3, 8, 8]}], "classes": 4}
EAGER = {"channels_last": True, "fused_optimizer": True, "threads": 2, "checkpointing": True}


@pytest.fixture(autouse=True)
def _own_process_state(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(
        sys.modules["torch.optim.optimizer"], "_global_optimizer_pre_hooks", _Hooks()
    )
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


class _Hooks(dict):
    """torch refers to it weakly, which a plain dict does not allow."""


@pytest.fixture
def quick_compiler(monkeypatch):
    """The real tracing and guards, without generating code."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))


def load(source, args=None, **keys):
    session = StepSession(Torch())
    session.open("cpu")
    model = {
        "source": source if ":" in source else f"python:optioned.py:{source}",
        "args": args or {},
    }
    session.load(
        Spec.load(descriptor("", **keys) | {"model": model}).model_dump(mode="json"), None, None
    )
    return session


@pytest.mark.parametrize("dtype", ["fp32", "as-is"])
@pytest.mark.parametrize("options", [*({name: value} for name, value in EAGER.items()), EAGER])
def test_an_option_runs_and_passes_the_check(options, dtype):
    session = load("Pictures", dataset=PICTURES)
    session.warm_up(4, dtype, 1, options)
    assert session.run(2).samples == 8
    assert session.check(4, dtype, 4, options) == []
    # The reference ran without them.
    model = session._workload.steps.model
    assert all(p.is_contiguous() for p in model.parameters())
    assert not any(isinstance(module.forward, partial) for module in model.modules())


@pytest.mark.parametrize("name", EAGER)
def test_an_option_that_took_no_effect_is_refused(name, monkeypatch):
    monkeypatch.setattr(OPTIONS[name], "switch_on", lambda *_: None)
    with pytest.raises(Failure, match="took no effect"):
        load("Pictures", dataset=PICTURES).warm_up(
            4, "fp32", 1, {name: 3 if name == "threads" else True}
        )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("channels_last", "no 2-D convolution"),
        ("fused_optimizer", "no fused RMSprop"),
        ("checkpointing", "no blocks that repeat"),
    ],
)
def test_an_option_says_where_it_does_not_apply(name, words):
    with pytest.raises(Failure, match=f"does not apply.*{words}"):
        load("Broken", optimizer="python:optioned.py:rmsprop").warm_up(4, "fp32", 1, {name: True})


@pytest.mark.parametrize("dtype", ["fp32", "as-is"])
def test_wrong_results_fail_the_check(dtype):
    session = load("Pictures", {"when_last": "errs"}, dataset=PICTURES)
    with pytest.raises(Failure, match="with channels_last differs from the plain model"):
        session.check(4, dtype, 4, {"channels_last": True})


def test_a_wrong_fused_update_fails_the_check(monkeypatch):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)
    with pytest.raises(Failure, match="fused update differs"):
        load("Pictures", dataset=PICTURES).check(4, "fp32", 4, {"fused_optimizer": True})


def _kept_bytes(model, x):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.nbytes) or t, lambda t: t
    ):
        model(x)
    return sum(kept)


def test_checkpointing_keeps_fewer_activations():
    layer = torch.nn.TransformerEncoderLayer(8, 1, 32, batch_first=True)
    model, x = (
        torch.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False),
        torch.rand(8, 16, 8),
    )
    before = _kept_bytes(model, x)
    use_checkpointing(model)
    assert _kept_bytes(model, x) < before / 4


@pytest.mark.long
@pytest.mark.parametrize(
    "source", ["torchvision:resnet18", "timm:test_vit", "hf:../../../benchmarks/gpu_check/gpt2"]
)
def test_catalogue_models_take_options(source):
    is_text = source.startswith("hf:")
    side = 160 if "vit" in source else 32
    dataset = {"sequence_length": 8} if is_text else {"inputs": [{"shape": [3, side, side]}]}
    options = {"checkpointing": True, "fused_optimizer": True, "channels_last": True}
    options = dict(list(options.items())[: 3 - is_text])
    session = load(source, dataset=dataset)
    session.warm_up(4, "fp32", 1, options)
    assert session.check(4, "fp32", 4, options) == []


def test_compiling_reports_its_time_and_graph_breaks(quick_compiler):
    session = load("Broken", mode="infer")
    first = session.warm_up(4, "fp32", 1, {"compile": True}).first_step_seconds
    found = session.run(2).compiling
    assert (found.graph_breaks, found.recompiles) == (1, 0)
    assert 0 < found.compile_seconds <= first
    assert session.check(4, "fp32", 4, {"compile": True}) == []


def test_varying_shapes_show_their_recompiling(quick_compiler):
    session = load("Broken", mode="infer", dataset={"batch": "python:optioned.py:ragged"})
    first = session.warm_up(4, "fp32", 1, {"compile": True}).first_step_seconds
    found = session.run(1).compiling
    assert found.recompiles >= 1
    assert found.compile_seconds > first


@pytest.mark.long
def test_a_model_that_keeps_recompiling_is_dropped(quick_compiler):
    session = load("ByLength", mode="infer", dataset={"batch": "python:optioned.py:ragged"})
    with pytest.raises(Failure, match=r"keeps recompiling.*Pad"):
        session.warm_up(4, "fp32", 1, {"compile": True})


@pytest.mark.parametrize(
    "target",
    ["torch", *(pytest.param(t, marks=pytest.mark.long) for t in ("lightning", "transformers"))],
)
def test_the_snippet_switches_every_option_on(target, quick_compiler, tmp_path, monkeypatch):
    net = load("Pictures", dataset=PICTURES)._workload.source.build(None)
    monkeypatch.chdir(tmp_path)  # Lightning writes its logs there
    optimizer, loss = torch.optim.AdamW(net.parameters()), torch.nn.functional.cross_entropy
    rows = torch.utils.data.TensorDataset(torch.rand(8, 3, 8, 8), torch.randint(4, (8,)))
    names = {"model": net, "dataset": rows, "optimizer": optimizer, "loss_fn": loss}
    if target == "lightning":
        names["model"] = _lightning_module(net, optimizer)
    code = made_report(device="cpu", batch_size=4, options=EAGER).snippet(target)
    options = [OPTIONS[name](value) for name, value in EAGER.items()]
    with options[1].watching("torch", False), options[3].watching("torch", False):
        exec(code, names)
        if target == "transformers":
            loss(net(rows.tensors[0]), rows.tensors[1]).backward()
            optimizer.step()
    assert [option.name for option in options if option.took_effect(Parts("torch", [net]))] == [
        *EAGER
    ]
    assert options[3]._has_recomputed
    compiled = made_report(device="cpu", options={"compile": True}).snippet(target)
    assert ("model.compile()" if target == "transformers" else "torch.compile(model)") in compiled


def _lightning_module(net, optimizer):
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return optimizer

    (module := Module()).net = net
    return module


def test_a_strangers_option_does_not_reach_a_snippet():
    with pytest.raises(BatchfitError, match="unknown option"):
        made_report(options={"import os": True}).snippet("torch")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"options": ["channel_last"]}, "did you mean 'channels_last'"),
        ({"options": {"compile": True}}, "a list such as"),
        ({"options": "checkpointing", "mode": "infer"}, "checkpointing is for training"),
        ({"options": "compile", "compile": True}, "set `compile: false`"),
        ({"options": "auto", "mode": "infer", "runtime": "tvm"}, "tvm takes none"),
    ],
)
def test_a_bad_option_is_refused(keys, words):
    with pytest.raises(SpecError, match=words):
        Spec.load({"model": "torchvision:resnet18", **keys})


def test_options_are_read_as_people_type_them():
    spec = Spec.load({"model": "torchvision:resnet18", "options": "Compile, channels-last compile"})
    assert spec.options == ["channels_last", "compile"]
