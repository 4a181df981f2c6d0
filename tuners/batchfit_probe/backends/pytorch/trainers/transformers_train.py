"""What a real `Trainer.train` is given so that it trains on a trial's batches."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from transformers.trainer_callback import CallbackHandler, TrainerCallback, TrainerControl

from batchfit_probe.backends.pytorch.paused.loop import PausedLoop
from batchfit_probe.backends.pytorch.paused.steps import past_its_end
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.trainers.contents import Setup
from batchfit_probe.backends.pytorch.trainers.settings import named_in
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.race_messages import RunLength

# More than a trial takes, in one epoch.
_PLANNED_UPDATES = 10**7


def adapt(args: Any, precision: Precision, device_type: str, folder: str) -> None:
    """To this probe's device and precision, without trackers. Compiling is the job's `compile`."""
    half = precision.computes_in if precision.is_mixed else None
    args.bf16, args.fp16 = half == "bfloat16", half == "float16"
    args.mixed_precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "no"
    args.torch_compile, args.torch_compile_backend, args.torch_compile_mode = False, None, None
    args.use_cpu, args.output_dir = device_type == "cpu", folder
    args.auto_find_batch_size = args.push_to_hub = False
    args.report_to = []
    args.device  # noqa: B018  (the first use sets the device up)


def size_fields_of(setup: Setup) -> SizeFields:
    owners = {"model": setup.model, "trainer": setup.trainer}
    return SizeFields(owners, setup.trainer.args.per_device_train_batch_size)


class Train:
    """Readies a copied trainer for this process. Each `run` is one call of its `train()`."""

    def __init__(self, setup: Setup, dataset: Any, around_step: Callable[..., Any]) -> None:
        """`around_step` is called in the place of `training_step`, with that and its arguments."""
        self._setup = setup
        self._trainer = trainer = setup.trainer
        trainer.create_accelerator_and_postprocess()
        callbacks = [*trainer.callback_handler, _OnlyTraining()]
        trainer.callback_handler = CallbackHandler(
            callbacks, setup.model, trainer.processing_class, None, None
        )
        trainer.train_dataset, self._own_updates = dataset, trainer.args.max_steps
        trainer.training_step = partial(around_step, trainer.training_step)
        self._own_batch_samples = trainer.get_batch_samples

    def run(
        self, loop: PausedLoop, batch_size: int, accumulation: int, length: RunLength | None
    ) -> None:
        """With a `length`, the schedule is that of the user's real run."""
        trainer, setup = self._trainer, self._setup
        trainer.args.max_steps = _PLANNED_UPDATES
        if length:
            self._use_length(length, accumulation)
        trainer._train_batch_size = batch_size
        trainer.args.gradient_accumulation_steps = accumulation
        trainer.control = TrainerControl()
        trainer.optimizer = setup.optimizer and setup.optimizer(setup.model)
        trainer.lr_scheduler = None
        if setup.scheduler:
            trainer.create_scheduler = lambda *_, **__: self._use_own_scheduler()
        loader = _Unread(trainer.train_dataset, _PLANNED_UPDATES * accumulation)
        trainer.get_train_dataloader = lambda: loader
        trainer.get_batch_samples = lambda _, __, device: self._batches_of_update(loop, device)
        try:
            trainer.train()
        finally:
            if noise := getattr(trainer, "neftune_hook_handle", None):
                noise.remove()

    def _use_length(self, length: RunLength, accumulation: int) -> None:
        args = self._trainer.args
        vars(args).update({"max_steps": self._own_updates} | named_in("args", length.counts))
        if args.max_steps <= 0:
            epoch = math.ceil((length.epoch_batches or _PLANNED_UPDATES) / accumulation)
            args.max_steps = math.ceil(args.num_train_epochs * epoch)

    def _use_own_scheduler(self) -> Any:
        trainer = self._trainer
        trainer.lr_scheduler = for_optimizer(self._setup.scheduler, trainer.optimizer.optimizer)
        trainer.lr_scheduler.step = past_its_end(trainer.lr_scheduler.step)
        return trainer.lr_scheduler

    def _batches_of_update(self, loop: PausedLoop, device: Any) -> tuple[list[Any], Any]:
        """The trainer fetches them all at once, to count their labels. The latest stands for those
        that have not been given yet, until their turn comes."""
        loop.wait()
        accumulation = self._trainer.args.gradient_accumulation_steps
        count = accumulation - loop.taken % accumulation
        fetched = loop.peek(count)
        fetched += fetched[-1:] * (count - len(fetched))
        # A `compute_loss` often pops the labels.
        samples, items = self._own_batch_samples(map(copy.copy, fetched), count, device)

        def in_turn() -> Iterator[Any]:
            for expected, sample in zip(fetched, samples, strict=False):
                if (batch := loop.next_batch()) is expected:
                    yield sample
                else:
                    yield self._own_batch_samples(iter([copy.copy(batch)]), 1, device)[0][0]

        return _Update(samples, in_turn()), items


class _Update(list[Any]):
    """An update's batches, which pause the loop that goes through them."""

    def __init__(self, samples: list[Any], in_turn: Iterator[Any]) -> None:
        super().__init__(samples)
        self._in_turn = in_turn

    def __iter__(self) -> Iterator[Any]:
        return self._in_turn


class _Unread:
    """The loader that `train()` takes the run's length from."""

    def __init__(self, dataset: Any, length: int) -> None:
        self.dataset, self._length = dataset, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return iter(())


class _OnlyTraining(TrainerCallback):  # type: ignore[misc]
    """The last callback: it takes back what the others asked for besides training."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = control.should_epoch_stop = False
        control.should_save = control.should_evaluate = False

    on_substep_end = on_step_end


def for_optimizer(scheduler: Any, optimizer: Any) -> Any:
    """A copy of the scheduler, and of those that it chains."""
    twin = copy.copy(scheduler)
    for name, value in vars(scheduler).items():
        if hasattr(value, "optimizer"):
            setattr(twin, name, for_optimizer(value, optimizer))
        elif isinstance(value, list | tuple) and all(hasattr(v, "optimizer") for v in value):
            setattr(twin, name, [for_optimizer(part, optimizer) for part in value])
    twin.optimizer = optimizer
    return twin
