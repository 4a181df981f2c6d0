"""What TVM has beyond the contract."""

import subprocess
import sys

import numpy
import pytest

import batchfit
from backends import TVM, probing
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure


@pytest.fixture(scope="module", params=[TVM])
def probes(request):
    with probing(request.param) as opened:
        yield opened


def _onnx_file(folder, operator="Relu", batch="batch"):
    import onnx
    from onnx import helper

    def tensor(name, width):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, width])

    weights = onnx.numpy_helper.from_array(
        numpy.linspace(-1, 1, 32, dtype="float32").reshape(8, 4), "w"
    )
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node(operator, ["h"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "dense", [tensor("x", 8)], [tensor("y", 4)], [weights])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        folder / "m.onnx",
    )
    return f"onnx:{folder}/m.onnx"


def test_an_onnx_file_is_tuned_alone_with_its_compile_time_apart(probes, tmp_path):
    report = batchfit.tune(
        _onnx_file(tmp_path), runtime="tvm", mode="infer", limits={"max_batch_size": 2}
    )
    best = report.recommendation
    assert (best.confirmed, best.runtime, len(report.devices), report.workload.parameters) == (
        True,
        "tvm",
        1,
        32,
    )
    assert all(t.first_step_seconds < t.compile_seconds < t.elapsed_seconds for t in report.trials)
    assert best.compile_seconds > 0


def test_a_file_that_torch_exported_takes_named_inputs_and_pictures_of_its_size(probes, tmp_path):
    import onnx
    import torch
    from PIL import Image

    class Model(torch.nn.Conv2d):
        def forward(self, pixels, *scale):
            rows = super().forward(pixels).view(pixels.size(0), -1)
            return rows * scale[0] if scale else rows

    def exported(name, **inputs):
        axes = {key: {0: "batch"} for key in inputs}
        options = {"input_names": list(inputs), "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(Model(3, 2, 3), tuple(inputs.values()), tmp_path / name, **options)
        # Newer exporters keep the constants of shape arithmetic among the weights.
        graph = (saved := onnx.load(tmp_path / name)).graph
        for node in [node for node in graph.node if node.op_type == "Constant"]:
            node.attribute[0].t.name = node.output[0]
            graph.initializer.append(node.attribute[0].t)
            graph.node.remove(node)
        onnx.save(saved, tmp_path / name)
        return f"onnx:{tmp_path / name}"

    (tmp_path / "cats").mkdir()
    Image.new("RGB", (30, 20)).save(tmp_path / "cats/0.jpg")
    pixels = torch.ones(2, 3, 8, 8)
    named = [{"name": "scale", "shape": [1]}, {"name": "pixels", "shape": [3, 8, 8]}]
    for model, dataset in (
        (exported("one.onnx", pixels=pixels), {"source": f"imagefolder:{tmp_path}"}),
        (exported("two.onnx", pixels=pixels, scale=torch.ones(2, 1)), {"inputs": named}),
    ):
        bench = probes.open(model, dataset=dataset)
        probes.warm(4)
        bench.check(Point(4, "fp32"), 4)
        assert bench.model.input_shapes[0] == [4, 3, 8, 8]


@pytest.mark.parametrize("model", ["DiffersWhenExported", "Classes"])
def test_outputs_that_differ_from_the_source_model_fail(probes, model):
    with pytest.raises(Failure, match="differs from the source model by 100%"):
        probes.open(model).check(Point(4, "fp32"), 4)


def test_what_cannot_be_compiled_is_named(probes, tmp_path):
    for model, words in (
        (lambda: "Untranslatable", "special_zeta"),
        (lambda: _onnx_file(tmp_path, "Det"), "Det"),
        (lambda: _onnx_file(tmp_path, batch=1), "fixed at 1"),
    ):
        probes.open(model())
        with pytest.raises(Failure, match=words) as caught:
            probes.warm()
        assert caught.value.code in ("unsupported_operator", "bad_model")
    error = batchfit.tune(probes.backend.descriptor(device="rocm")).error
    assert (error.code, "no rocm target" in error.message) == ("missing_target", True)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_a_gpu_is_measured_by_its_driver(kind):
    """Against stand-ins, in a process of its own."""
    script = f"""
from types import SimpleNamespace
from unittest import mock
from batchfit_probe.backends.tvm import framework as backend
from batchfit_probe.devices import gpu_driver

free, waits = [15 * 2**30], []
GPU = SimpleNamespace(memory=lambda: gpu_driver.Memory(free[0], 16 * 2**30), bus_id=lambda: "0")
GPU.driver = lambda: "12.8"
def place(kind, index=0):
    return SimpleNamespace(exist=index < 2, device_name="Stand-in", sync=lambda: waits.append(1))
with (
    mock.patch.object(backend.tvm.runtime, "enabled", {kind!r}.__eq__),
    mock.patch.object(backend.tvm, "device", place),
    mock.patch.object(gpu_driver, "Gpu", lambda *_: GPU),
):
    assert [d.id for d in backend.Tvm().devices()] == ["{kind}:0", "{kind}:1", "cpu"]
    device = backend.Tvm().open_device("auto")
    free[0] -= 2**30
    device.synchronize()
    assert (device.peak_bytes(), waits) == (2 * 2**30, [1])
    free[0] += 2**30
    assert (device.peak_bytes(), device.held_bytes()) == (2 * 2**30, 2**30)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
