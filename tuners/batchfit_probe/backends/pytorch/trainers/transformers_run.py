"""The whole `train()` of a transformers `Trainer`."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from transformers.trainer_callback import CallbackHandler, DefaultFlowCallback, TrainerControl

from batchfit_probe.backends.pytorch.samplers import resized
from batchfit_probe.backends.pytorch.trainers.settings import named_in
from batchfit_probe.backends.pytorch.trainers.transformers_train import (
    adapt,
    for_optimizer,
    size_fields_of,
)
from batchfit_probe.backends.pytorch.trainers.whole_run import TrainerRun


class _Handler(CallbackHandler):  # type: ignore[misc]
    """It has its own copy of the loop over the callbacks. Were that loop rewritten, only the
    conditions of the first two would be followed."""

    call_event = FunctionType(
        CallbackHandler.call_event.__code__, CallbackHandler.call_event.__globals__
    )


class TransformersRun(TrainerRun):
    """Of the library's callbacks it has only the one that evaluates, saves and ends the run."""

    def compile(self) -> None:
        self._setup.model.compile()

    def run(self) -> None:
        setup, plan = self._setup, self._plan
        trainer, args = setup.trainer, setup.trainer.args
        size_fields_of(setup).set(plan.batch_size)
        adapt(args, self._precision, self._device_type, self._folder)
        vars(args).update(named_in("args", plan.counts))
        args.gradient_accumulation_steps = plan.accumulation
        args.per_device_eval_batch_size = plan.eval_batch_size or args.per_device_eval_batch_size
        trainer._train_batch_size = plan.batch_size
        trainer.create_accelerator_and_postprocess()
        callbacks = [DefaultFlowCallback(), *trainer.callback_handler]
        trainer.callback_handler = _Handler(
            callbacks, setup.model, trainer.processing_class, None, None
        )
        trainer.control = TrainerControl()
        trainer.optimizer = setup.optimizer and setup.optimizer(setup.model)
        if setup.scheduler:
            trainer.lr_scheduler = for_optimizer(setup.scheduler, trainer.optimizer)
        self._give_data(trainer)
        trainer.train()

    def _give_data(self, trainer: Any) -> None:
        """The loaders are those that its own methods made, in the caller's process."""
        data, plan, prepare = self._loaders, self._plan, trainer.accelerator.prepare
        by_name = dict(zip(data.validation_names, data.validation, strict=True))
        datasets = {name: loader.dataset for name, loader in by_name.items()}
        trainer.train_dataset = data.training.dataset
        trainer.eval_dataset = datasets.get(None, datasets or None)
        of_other_data = trainer.get_eval_dataloader

        def evaluation_loader(eval_dataset: Any = None) -> Any:
            for name, loader in by_name.items():
                is_named = isinstance(eval_dataset, str | None) and eval_dataset == name
                if is_named or eval_dataset is loader.dataset:
                    return prepare(resized(loader, plan.eval_batch_size))
            return of_other_data(eval_dataset)

        trainer.get_train_dataloader = lambda: prepare(resized(data.training, plan.batch_size))
        trainer.get_eval_dataloader = evaluation_loader

    def _owners(self) -> list[Any]:
        trainer = self._setup.trainer
        return [trainer, *trainer.callback_handler]
