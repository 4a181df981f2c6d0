"""Translates a PyTorch model or an ONNX file into Relax, TVM's own language."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy
import tvm

from batchfit_probe import registry
from batchfit_probe.data.array_data import read_source, split, synthetic_data
from batchfit_probe.data.base import Data, FunctionData
from batchfit_probe.data.structures import flatten, shapes
from batchfit_probe.project.models import ModelSource, open_model
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, ModelInfo, refusal


class RelaxProgram(NamedTuple):
    """A model in Relax at one size, a batch for it, and the source's own way to its outputs."""

    module: Any
    inputs: list[Any]
    reference: Callable[[], list[Any]]


class FromTorch:
    """A PyTorch model, through `torch.export`."""

    def __init__(self, job: Job, project: Project, known: DataInfo | None) -> None:
        registry.require("torch", "torch")
        framework = registry.resolve(registry.backends()["torch"].implementation)()
        self._workload = framework.workload(job, project, framework.open_device("cpu"), known)
        self.data, self.describe = self._workload.data, self._workload.describe

    def program(self, size: int, dtype: str) -> RelaxProgram:
        from tvm.relax.frontend.torch import from_exported_program

        self._workload.prepare(size, dtype if dtype == "as-is" else "fp32", False)
        with _translating("torch.export"):
            exported, inputs, reference = self._workload.export()
        with _translating("TVM"):
            return RelaxProgram(
                from_exported_program(exported, keep_params_as_input=True), inputs, reference
            )


class OnnxFile(ModelSource):
    """The `onnx:` source."""

    def build(self, dtype: Any) -> Any:
        import onnx

        try:
            return onnx.load(self.project.loaded(self.name))
        except Exception as error:  # protobuf has errors of its own
            raise refusal("bad_model", f"{self.name} is not an ONNX model ({error})") from None


class FromOnnx:
    """An ONNX model, with ONNX Runtime as its reference."""

    def __init__(self, job: Job, project: Project, known: DataInfo | None) -> None:
        self._model = (source := open_model(job, project)).build(None)
        _inline_shapes(self._model.graph)
        weights = {tensor.name for tensor in self._model.graph.initializer}
        self._inputs = {
            i.name: i.type.tensor_type for i in self._model.graph.input if i.name not in weights
        }
        dataset = job["dataset"]
        own_inputs = self._own_inputs(dataset["sequence_length"])
        source.image_size = next(iter(own_inputs[0]["shape"][::-1]), None) if own_inputs else None
        if dataset["batch"]:
            self._data: Data = FunctionData(project.function(dataset["batch"]), dataset["args"])
        elif dataset["source"]:
            self._data = read_source(dataset["source"], source, known)
        else:
            self._data = synthetic_data(source, self._model, own_inputs)
        self.data = self._data.info

    def program(self, size: int, dtype: str) -> RelaxProgram:
        import onnxruntime
        from tvm.relax.frontend.onnx import from_onnx

        if (fixed := next(iter(self._inputs.values())).shape.dim[0].dim_value) not in (0, size):
            raise refusal("bad_model", f"its batch size is fixed at {fixed}; export a dynamic axis")
        named = split(batch := self._data.worst(size))[1]
        is_named = named.keys() >= self._inputs.keys()
        given = [named[name] for name in self._inputs] if is_named else flatten(batch)
        if len(given) < len(self._inputs):
            raise refusal("bad_dataset", f"the model takes {', '.join(self._inputs)}; give each")
        feed = {
            name: numpy.asarray(a, _element(t))
            for (name, t), a in zip(self._inputs.items(), given, strict=False)
        }
        self._shapes = shapes(feed)
        with _translating("TVM"):
            module = from_onnx(
                self._model, dict(zip(feed, self._shapes, strict=True)), keep_params_in_input=True
            )

        def reference() -> list[Any]:
            return list(
                onnxruntime.InferenceSession(self._model.SerializeToString()).run(None, feed)
            )

        return RelaxProgram(module, list(feed.values()), reference)

    def describe(self) -> ModelInfo:
        count = sum(int(numpy.prod(tensor.dims)) for tensor in self._model.graph.initializer)
        return ModelInfo(
            f"onnx.{self._model.graph.name}", count, 0, self._shapes, False, trainable_bytes=0
        )

    def _own_inputs(self, length: int | None) -> list[dict[str, Any]] | None:
        found = [
            {
                "shape": [dim.dim_value or length for dim in kind.shape.dim[1:]],
                "dtype": _element(kind).name,
            }
            for kind in self._inputs.values()
        ]
        return None if any(None in spec["shape"] for spec in found) else found


def _inline_shapes(graph: Any) -> None:
    """TVM needs shapes and axes as constants, where exporters store them among the weights."""
    from onnx import TensorProto, helper

    for tensor in [t for t in graph.initializer if t.data_type == TensorProto.INT64]:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        for listed in [entry for entry in graph.input if entry.name == tensor.name]:
            graph.input.remove(listed)
        graph.initializer.remove(tensor)


def _element(tensor_type: Any) -> Any:
    import onnx

    return onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)


@contextlib.contextmanager
def _translating(tool: str) -> Iterator[None]:
    try:
        yield
    except (AssertionError, NotImplementedError, tvm.error.OpNotImplemented) as error:
        if not re.search("[Uu]nsupported|not supported", str(error)):
            raise
        cause = " ".join(str(error).split())[:300]
        message = f"{tool} cannot translate this model ({cause}); replace that operator"
        raise refusal("unsupported_operator", message) from None
