"""A transformers `Trainer`, in its real `train()`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps
from batchfit_probe.backends.pytorch.trainers.transformers_train import Train, adapt, size_fields_of
from batchfit_probe.backends.pytorch.training import Training
from batchfit_probe.data.structures import count_bytes, mapped


class _Reached(BaseException):
    """Leaves `evaluate` with its set-up in place."""


class TransformersSteps(TrainerSteps):
    """Each `compute` is one batch of `train()`."""

    _is_checking = False
    _read_ahead: list[Any] | None = None

    def compute(self, batch: Any) -> None:
        if self._is_checking:
            self.call(partial(Training.compute, self, batch))
        else:
            super().compute(batch)

    def before_evaluating(self, device_type: str) -> None:
        """The loop would put every module back into training mode, and has one precision. So the
        check calls `compute_loss` by itself, without Accelerate's autocast."""
        self._trainer.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self._is_checking = True

    def has_fixed_schedule(self) -> bool:
        extras = getattr(self._trainer.args, "lr_scheduler_kwargs", None) or ()
        counts = any("step" in name or name == "timescale" for name in extras)
        return counts or self._setup.scheduler is not None

    def release(self) -> None:
        super().release()
        self._read_ahead = None

    def validate(self, batches: list[Any]) -> int:
        trainer, args, kept = self._trainer, self._trainer.args, 0
        # A subclass prepares its steps in `evaluate`, as Seq2SeqTrainer does.
        trainer.get_eval_dataloader = lambda *_, **__: self._loaders.validation[0]
        _run_until(trainer, "evaluation_loop", trainer.evaluate)
        self.model.eval()
        is_loss_only = args.prediction_loss_only or trainer.compute_metrics is None
        for batch in batches:
            batch = mapped(batch, lambda leaf: leaf)
            _, logits, labels = trainer.prediction_step(self._runner, batch, is_loss_only)
            if logits is not None and trainer.preprocess_logits_for_metrics:
                logits = trainer.preprocess_logits_for_metrics(logits, labels)
            kept = max(kept, count_bytes([logits, labels]))
        self.model.train()
        moves_to_host = args.eval_accumulation_steps and not self.device.info.shares_host_memory
        # Each batch's results are joined to the others, in a copy.
        return 0 if args.batch_eval_metrics or moves_to_host else 2 * kept

    def _warm_up_step(self, batch: Any) -> bool:
        if self._read_ahead is None:
            # The trainer holds all of an update's batches on the device at once.
            others = range(1, self.accumulation)
            self._read_ahead = [t.clone() for _ in others for t in batches.tensors(batch)]
        if not (gpus := self._setup.gathered_gpus):
            return super()._warm_up_step(batch)

        def note(model: Any, inputs: Any, outputs: Any) -> None:
            self.gathered_bytes = gpus * count_bytes(outputs)

        with self.model.register_forward_hook(note):
            return super()._warm_up_step(batch)

    def _loss(self, batch: Any) -> Any:
        return self._trainer.compute_loss(self._runner, copy.copy(batch), num_items_in_batch=None)

    def _called(self, batch: Any) -> dict[str, Any]:
        own = {"runner": "transformers", "loss": "the trainer's own"}
        return record.of_whole("training_step", batch) | own

    def _how_to_call(self, batch: Any) -> str:
        return f"training_step got {record.shown(batch)}. Check that trainer.train() runs."

    def _find_size_fields(self) -> SizeFields:
        return size_fields_of(self._setup)

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        self._trainer = self._setup.trainer
        adapt(self._trainer.args, self.precision, self.device.torch_type, self._folder)
        self._trainer.args.eval_on_start = False
        self._train = Train(self._setup, self._loaders.training.dataset, self._training_step)
        return super()._make_optimizers()

    def _training_step(self, own: Callable[..., Any], _: Any, *given: Any, **named: Any) -> Any:
        self.result = own(self._runner, *given, **named)
        return self.result

    def _run_loop(self) -> None:
        self._train.run(self._loop, self.batch_size, self.accumulation, self._length)

    def _loop_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self._trainer.optimizer.optimizer]

    def _accumulate(self, count: int) -> None:
        self._trainer.args.gradient_accumulation_steps = count


def _run_until(trainer: Any, method: str, start: Callable[[], object]) -> None:
    def stop(*_: object, **__: object) -> None:
        raise _Reached

    setattr(trainer, method, stop)
    with contextlib.suppress(_Reached):
        start()
    delattr(trainer, method)
