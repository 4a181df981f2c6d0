"""A transformers `Trainer`, set up by its real `train()` and then advanced one batch at a time.

`train()` applies the precision and the checkpointing, and makes the optimizer. Its loop cannot be
paused, so `compute` and `update` make that loop's calls. The private names that this takes are
used here and in `reading`.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch
from transformers.trainer_callback import CallbackHandler, TrainerControl
from transformers.trainer_utils import TrainerMemoryTracker

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps
from batchfit_probe.backends.steps import Results, Steps
from batchfit_probe.data.structures import count_bytes, mapped


class _Reached(BaseException):
    """Leaves one of the trainer's methods with its set-up in place."""


class TransformersSteps(TrainerSteps):
    """Through the trainer's own `training_step`, `compute_loss`, optimizer and callbacks."""

    _is_checking = _is_within_update = False
    _read_ahead: list[Any] | None = None

    def compute(self, batch: Any) -> None:
        if self._is_checking:
            return super().compute(batch)
        trainer, device = self._trainer, self._trainer.args.device
        if self._read_ahead is None:
            # The trainer holds all of an update's batches on the device at once.
            count = trainer.current_gradient_accumulation_steps = self._batches_in_update()
            self._read_ahead = [t.clone() for _ in range(1, count) for t in batches.tensors(batch)]
        self._call("on_substep_end" if self._is_within_update else "on_step_begin")
        self._is_within_update = True
        # A `compute_loss` often pops the labels.
        (batch,), items = trainer.get_batch_samples(iter([copy.copy(batch)]), 1, device)
        self.result = loss = trainer.training_step(self._runner, batch, items)
        if trainer.args.logging_nan_inf_filter:
            bool(torch.isnan(loss) or torch.isinf(loss))  # the trainer waits for the device here
        trainer.floating_point_ops(batch)
        return None

    def update(self) -> None:
        trainer = self._trainer
        if (limit := trainer.args.max_grad_norm) and limit > 0:
            trainer.accelerator.clip_grad_norm_(self.model.parameters(), limit)
        self._call("on_pre_optimizer_step")
        trainer.optimizer.step()
        self._call("on_optimizer_step")
        self.model.zero_grad()
        trainer.state.global_step += 1
        self._call("on_step_end")
        self._is_within_update = False

    def evaluate(self, batch: Any, loss_scale: float) -> Results:
        """The check changes the precision, so it takes autocast and scaling from Accelerate."""
        if original := vars(self.model).pop("_original_forward", None):
            self.model.forward = original
        self._is_checking = True
        return super().evaluate(batch, loss_scale)

    def release(self) -> None:
        super().release()
        self._read_ahead, self._is_within_update = None, False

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

    def _batches_in_update(self) -> int:
        limits: Any = self._job["limits"]
        samples = (limits["effective_batch_size"] or 0) // self._job["world_size"]
        return max(1, samples // self.batch_size)

    def _call(self, event: str) -> None:
        trainer = self._trainer
        getattr(trainer.callback_handler, event)(trainer.args, trainer.state, trainer.control)

    def _loss(self, batch: Any) -> Any:
        return self._trainer.compute_loss(self._runner, copy.copy(batch), num_items_in_batch=None)

    def _called(self, batch: Any) -> dict[str, Any]:
        own = {"runner": "transformers", "loss": "the trainer's own"}
        return record.of_whole("training_step", batch) | own

    def _next_step(self, message: str, batch: Any) -> str:
        return Steps._next_step(self, message, batch)

    def _how_to_call(self, batch: Any) -> str:
        return f"training_step got {record.shown(batch)}. Check that trainer.train() runs."

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        self._trainer = trainer = self._setup.trainer
        self._adapt(trainer.args)
        trainer._memory_tracker = TrainerMemoryTracker(skip_memory_metrics=True)
        trainer.create_accelerator_and_postprocess()
        trainer.optimizer = self._setup.optimizer and self._setup.optimizer(self.model)
        trainer.callback_handler = CallbackHandler(
            trainer.callback_handler, self.model, trainer.processing_class, trainer.optimizer, None
        )
        trainer.control = TrainerControl()
        trainer.train_dataset = self._loaders.training.dataset
        trainer.get_train_dataloader = lambda: _Unread(self._loaders.training)
        _run_until(trainer, "get_batch_samples", trainer.train)
        trainer.accelerator.gradient_state._set_sync_gradients(True)
        return [trainer.optimizer.optimizer]

    def _adapt(self, args: Any) -> None:
        """To this probe's device and precision. Compiling is the job's `compile`."""
        half = self.precision.computes_in if self.precision.is_mixed else None
        args.bf16, args.fp16 = half == "bfloat16", half == "float16"
        args.mixed_precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "no"
        args.torch_compile, args.torch_compile_backend, args.torch_compile_mode = False, None, None
        args.use_cpu, args.output_dir = self.device.torch_type == "cpu", self._folder
        args.auto_find_batch_size = args.eval_on_start = args.push_to_hub = False
        args.report_to = []
        args._setup_devices  # noqa: B018


class _Unread:
    """The loader for `train()` to measure, without starting its workers."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self._loader = loader.dataset, loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Any:
        return iter(())


def _run_until(trainer: Any, method: str, start: Callable[[], object]) -> None:
    def stop(*_: object, **__: object) -> None:
        raise _Reached

    setattr(trainer, method, stop)
    with contextlib.suppress(_Reached):
        start()
    delattr(trainer, method)
