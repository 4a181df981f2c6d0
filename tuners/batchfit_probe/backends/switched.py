"""The options that are on in a probe, and what compiling has cost there."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

from batchfit_probe.numerics import agreement
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import Parts
from batchfit_probe.options.compiling import torch_graph_breaks, torch_graphs
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Compiling, DataInfo, Failure

# After so many PyTorch gives up on a function, and runs new shapes uncompiled.
_MOST_COMPILES = 8
# Compiling has settled once this many batches in a row needed none: of one shape, and of several.
_QUIET_BATCHES = 2, 6


class Switched:
    """Some options together, in the order in which they are switched on."""

    def __init__(self, framework: str, values: Mapping[str, bool | int]) -> None:
        known = {name for name, kind in OPTIONS.items() if framework in kind.frameworks}
        if unknown := values.keys() - known:
            raise Failure("unsupported", f"this backend cannot try {', '.join(sorted(unknown))}")
        self.values, self._framework = dict(values), framework
        self.each = [kind(values[name]) for name, kind in OPTIONS.items() if name in values]
        self.compiles = any(option.compiles for option in self.each)
        self._log: CompileLog | None = None

    def applied_to(self, job: Job) -> Job:
        for option in self.each:
            job = option.applied_to(job)
        return job

    def allows_for_new_shapes(self, data: DataInfo) -> bool:
        """The option compiles as its snippet does, which cannot know whether shapes will vary."""
        return data.varies or self.compiles

    def standard(self, dtype: str, is_compiled: bool) -> agreement.Standard | None:
        """What the results must meet against the plain model in fp32; None if they are that."""
        standard = agreement.against_fp32(dtype, is_compiled)
        if not self.each:
            return standard if agreement.has_reference(dtype, is_compiled) else None
        subject = f"{dtype} with {', '.join(self.values)} differs from the plain model"
        return standard._replace(subject=subject)

    def begin_trial(self) -> None:
        self._log = CompileLog(self._framework) if self.compiles else None

    def step(self, is_new_shape: bool) -> contextlib.AbstractContextManager[None]:
        """Around each step of the trial."""
        return self._log.step(is_new_shape) if self._log else contextlib.nullcontext()

    def settle(self, shapes_vary: bool, step: Callable[[], None]) -> None:
        """A short trial would otherwise end before the shapes that make it compile again."""
        while self._log and not self._log.has_settled(shapes_vary):
            step()

    def compiled_so_far(self) -> Compiling | None:
        return self._log.so_far() if self._log else None

    @contextlib.contextmanager
    def watching(self, is_compiled: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for option in self.each:
                stack.enter_context(option.watching(self._framework, is_compiled))
            yield

    def require_effect(self, parts: Parts) -> None:
        for option in self.each:
            if not option.took_effect(parts):
                raise Failure("unsupported", f"it took no effect: {option.without_effect}")


class CompileLog:
    """The steps of one trial in which something was compiled."""

    def __init__(self, framework: str) -> None:
        self._is_torch = framework == "torch"
        self._breaks_before = torch_graph_breaks()
        self._seconds, self._count, self._quiet = 0.0, 0, 0

    @contextlib.contextmanager
    def step(self, is_new_shape: bool) -> Iterator[None]:
        graphs, start = torch_graphs(), time.perf_counter()
        yield
        # XLA compiles for every shape.
        has_compiled = torch_graphs() > graphs if self._is_torch else is_new_shape
        self._quiet = 0 if has_compiled else self._quiet + 1
        self._count += has_compiled
        self._seconds += has_compiled * (time.perf_counter() - start)
        if self._count >= _MOST_COMPILES:
            cause = f"it keeps recompiling: {self._count} times in {self._seconds:.3g} s"
            raise Failure("unsupported", f"{cause}. Pad the batches to a few fixed shapes")

    def has_settled(self, shapes_vary: bool) -> bool:
        return self._quiet >= _QUIET_BATCHES[shapes_vary]

    def so_far(self) -> Compiling:
        breaks = torch_graph_breaks() - self._breaks_before if self._is_torch else None
        return Compiling(self._seconds, max(0, self._count - 1), breaks)
