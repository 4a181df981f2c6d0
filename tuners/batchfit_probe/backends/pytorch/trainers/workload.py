"""A live trainer with its data on one device."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from batchfit_probe import registry
from batchfit_probe.backends.pytorch.loaders import open_source
from batchfit_probe.backends.pytorch.precision import cast, switches, torch_dtype
from batchfit_probe.backends.pytorch.samplers import batch_size_of, count_replicas
from batchfit_probe.backends.pytorch.steps import TorchSteps
from batchfit_probe.backends.pytorch.trainers.contents import Setup, TrainerData
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps
from batchfit_probe.backends.pytorch.trainers.whole_run import TrainerRun
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.backends.steps import Context
from batchfit_probe.data.base import Data
from batchfit_probe.data.scan import scan_seconds
from batchfit_probe.interfaces import Validating, WholeTraining
from batchfit_probe.numerics.precision import PRECISIONS, Precision
from batchfit_probe.options.base import Parts
from batchfit_probe.project.models import ModelSource
from batchfit_probe.protocol.messages import DataInfo, Failure, ValidationData
from batchfit_probe.protocol.trainer_messages import TrainerSettings, WholeRunPlan


class TrainerWorkload(TorchWorkload, Validating, WholeTraining):
    """A trainer is set up for one precision, so each gets a copy of its own."""

    steps: TrainerSteps

    def read_source(self, name: str, model: ModelSource, known: DataInfo | None) -> Data:
        found, prepared = self.project.function(name)(), (self.job["live"] or {}).get("prepared")
        self._loaders: TrainerData = (
            found if isinstance(found, TrainerData) else found.loaders(prepared)
        )
        data = self._open(self._loaders.training, known)
        if known is None and data.info.size:
            size = data.info.size * count_replicas(self._loaders.training)
            data.info = replace(data.info, size=size)
        return data

    def settings(self) -> TrainerSettings:
        return self._loaders.settings

    def own_run(self, plan: WholeRunPlan) -> TrainerRun:
        self.use_options(plan.options)
        self.seed(self.job["seed"])
        setup: Setup = self.source.build(None)
        precision, kind = setup.precision(PRECISIONS[plan.dtype]), self.device.torch_type
        if weights := torch_dtype(precision.weights):
            cast(setup.model, weights)
        setup.model.to(kind)
        self._switches = contextlib.ExitStack()
        self._switches.enter_context(switches(precision, kind))
        for option in self.options.each:
            # The run makes its own optimizers, which need no less memory without their option.
            with contextlib.suppress(Failure):
                option.switch_on(Parts(self.framework, [setup.model], []))
        run: TrainerRun = registry.resolve(setup.whole_run)(
            setup, self._loaders, plan, precision, kind
        )
        if self.job["compile"]:
            run.compile()
        return run

    def _gathered_bytes(self) -> int:
        return self.steps.gathered_bytes

    def validation_data(self) -> ValidationData | None:
        if not self._validation:
            return None
        sizes = [data.info.size for data in self._validation]
        own = batch_size_of(self._loaders.validation[0])
        return ValidationData(own, max(sizes) if all(sizes) else None)  # type: ignore[type-var]

    def validation_batches(self, size: int, is_worst: bool) -> list[Any]:
        def draw(data: Data) -> Any:
            return (data.worst if is_worst else data.typical)(min(size, data.info.size or size))

        return [draw(data) for data in self._validation]

    def validate(self, batches: list[Any]) -> int:
        return self.steps.call(partial(self.steps.validate, batches))

    @cached_property
    def _validation(self) -> list[Data]:
        return [self._open(loader, None) for loader in self._loaders.validation]

    def _open(self, loader: Any, known: DataInfo | None) -> Data:
        return open_source(loader, self.job["seed"], scan_seconds(self.job), known)

    def _build(self, precision: Precision) -> Any:
        self._setup: Setup | None = self.source.build(None)
        assert self._setup is not None
        return self._setup.model

    def _build_key(self, precision: Precision) -> object:
        return precision

    def _steps_for(self, model: Any, context: Context) -> TorchSteps:
        setup, self._setup = self._setup, None  # only the steps may keep the model alive
        assert setup is not None
        steps: TrainerSteps = registry.resolve(setup.steps)(setup, self._loaders, context)
        return steps
