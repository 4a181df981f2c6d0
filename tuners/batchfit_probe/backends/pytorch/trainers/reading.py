"""Reads a live trainer in the caller's process, and changes nothing there."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
from collections.abc import Iterator
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader

from batchfit_probe.backends.pytorch.live import OptimizerLike
from batchfit_probe.backends.pytorch.samplers import batch_size_of
from batchfit_probe.backends.pytorch.trainers import settings
from batchfit_probe.backends.pytorch.trainers.contents import Reading, Setup, TrainerData
from batchfit_probe.backends.pytorch.trainers.copying import (
    Copy,
    changed,
    left_out,
    without_weights,
)
from batchfit_probe.backends.pytorch.trainers.lightning_data import LightningData
from batchfit_probe.backends.pytorch.trainers.own_code import OwnCode
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.job import trainer_label
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.trainer_messages import TrainerSettings

_LIGHTNING_DTYPES = {
    "32-true": "fp32",
    "64-true": "fp64",
    "16-mixed": "fp16",
    "bf16-mixed": "bf16",
    "16-true": "fp16-true",
    "bf16-true": "bf16-true",
}
# What `train()` and `fit()` leave on a model.
_PREPARED = ("forward", "_original_forward", "_is_accelerate_prepared")
_COMPILED = ("forward", "training_step", "validation_step", "test_step", "predict_step")
_SHARDED = "shards the model over devices, which one device cannot stand for"
_HERE = __package__ or ""
_LIGHTNING_COURSE = (
    "max_epochs min_epochs max_steps min_steps limit_train_batches limit_val_batches "
    "check_val_every_n_epoch num_sanity_val_steps reload_dataloaders_every_n_epochs "
    "log_every_n_steps"
)


def read(trainer: Any, model: Any, dataset: Any) -> Reading:
    packages = {
        base.__module__.partition(".")[0]
        for base in type(trainer).__mro__
        if base.__name__ == "Trainer"
    }
    with _same_random_state():
        if "transformers" in packages:
            if model is not None or dataset is not None:
                raise _refuse("brings its own model and data; leave out `model` and `dataset`")
            return _read_transformers(trainer)
        if packages & {"lightning", "pytorch_lightning"}:
            return _read_lightning(trainer, model, dataset)
    raise _refuse(f"is a {type(trainer).__name__}; pass a transformers or Lightning Trainer")


def _read_transformers(trainer: Any) -> Reading:
    args, given = trainer.args, trainer.model
    model = getattr(given, "_orig_mod", given)
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or trainer.is_model_parallel:
        raise _refuse(f"{_SHARDED}; tune a Trainer without DeepSpeed, FSDP or a device map")
    if trainer.train_dataset is None:
        raise _refuse("has no train_dataset; give it one, or pass model= with mode='infer'")
    callbacks = [c for c in trainer.callback_handler.callbacks if not _is_the_librarys(c)]
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    changes = left_out(trainer.accelerator, trainer.optimizer, optimizer)
    changes |= changed(args, (*_cached_properties(args), "distributed_state"))
    # It would watch the memory of the caller's process.
    tracker = import_module("transformers.trainer_utils").TrainerMemoryTracker
    changes |= {id(v): (tracker, (True,)) for v in vars(trainer).values() if type(v) is tracker}
    changes |= changed(model, _PREPARED if "_original_forward" in vars(model) else _PREPARED[2:])
    changes |= changed(
        trainer,
        ("gather_function", "_eval_dataloaders"),
        callback_handler=callbacks,
        model=model,
        model_wrapped=model,
        model_init=None,
        lr_scheduler=None,
        train_dataset=None,
        eval_dataset=None,
    )
    dtype = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    setup = Setup(
        f"{_HERE}.transformers_steps:TransformersSteps",
        f"{_HERE}.transformers_run:TransformersRun",
        model,
        trainer,
        dtype,
        OwnCode.of([trainer, *callbacks]),
        optimizer and OptimizerLike(optimizer, model),
        # One that an earlier `train()` made is made anew by the next.
        trainer.lr_scheduler if optimizer and not trainer._created_lr_scheduler else None,
        gathered_gpus=args.n_gpu if args.n_gpu > 1 else 0,
    )
    loaders = _transformers_loaders(trainer, settings.of_transformers(trainer, optimizer))
    return Reading(
        Copy(trainer_label(type(model).__name__), setup, changes),
        Copy(type(trainer.train_dataset).__name__, loaders, changes | without_weights(model)),
        args.per_device_train_batch_size,
        args.gradient_accumulation_steps,
        args.world_size * max(1, args.n_gpu),
        _dtype_name(dtype, model, args.device),
        args.device,
        bool(args.torch_compile) or _is_compiled(given),
    )


def _cached_properties(value: object) -> list[str]:
    members = (item for kind in type(value).__mro__ for item in vars(kind).items())
    return [name for name, member in members if isinstance(member, functools.cached_property)]


def _transformers_loaders(trainer: Any, own: TrainerSettings) -> TrainerData:
    """From the trainer's own methods, before Accelerate spreads them over devices."""
    twin, args = copy.copy(trainer), copy.copy(trainer.args)
    args._n_gpu = min(1, args.n_gpu)
    twin.args, twin._train_batch_size = args, args.per_device_train_batch_size
    twin._eval_dataloaders = {}
    twin.accelerator = SimpleNamespace(prepare=lambda loader: loader, num_processes=1)
    found = trainer.eval_dataset
    names = [*found] if isinstance(found, dict) else [] if found is None else [None]
    training = twin.get_train_dataloader()
    return TrainerData(training, [twin.get_eval_dataloader(n) for n in names], own, tuple(names))


def _read_lightning(trainer: Any, given: Any, dataset: Any) -> Reading:
    given = trainer.lightning_module if given is None else given
    model = getattr(given, "_orig_mod", given)
    if not hasattr(model, "training_step") or not isinstance(model, torch.nn.Module):
        raise _refuse("needs its LightningModule; pass that as model=")
    strategy = type(trainer.strategy).__name__
    if any(word in strategy for word in ("FSDP", "DeepSpeed", "ModelParallel", "XLA")):
        raise _refuse(f"has {strategy}, which {_SHARDED}; tune a Trainer without it")
    if not (dtype := _LIGHTNING_DTYPES.get(trainer.precision)):
        raise _refuse(f"has precision {trainer.precision}; use {', '.join(_LIGHTNING_DTYPES)}")
    was_compiled = bool(getattr(model, "_compiler_ctx", None))
    changes = left_out(trainer)
    changes |= changed(model, _COMPILED, _compiler_ctx=None) if was_compiled else {}
    kind = _trainer_class(trainer)
    kinds = import_module(kind.__module__.replace("trainer.trainer", "callbacks"))
    callbacks, own = (
        _training_callbacks(trainer, kinds),
        settings.of_lightning(trainer, model, kinds),
    )
    arguments = {
        "callbacks": callbacks,
        "gradient_clip_val": trainer.gradient_clip_val,
        "gradient_clip_algorithm": getattr(trainer.gradient_clip_algorithm, "value", None),
        "detect_anomaly": trainer._detect_anomaly,
        "benchmark": torch.backends.cudnn.benchmark,
        "deterministic": torch.are_deterministic_algorithms_enabled() or None,
    }
    course = {name: getattr(trainer, name) for name in _LIGHTNING_COURSE.split()}
    # An interval of time means nothing where steps are skipped.
    if isinstance(trainer.val_check_interval, int | float):
        course["val_check_interval"] = trainer.val_check_interval
    setup = Setup(
        f"{_HERE}.lightning_steps:LightningSteps",
        f"{_HERE}.lightning_run:LightningRun",
        model,
        arguments,
        dtype,
        OwnCode.of([model, *callbacks]),
        course=course,
        checkpoints=[c for c in trainer.callbacks if isinstance(c, kinds.ModelCheckpoint)],
    )
    source = next(
        s for s in (dataset, getattr(trainer, "datamodule", None), model) if s is not None
    )
    is_loader = isinstance(source, DataLoader)
    data = (
        TrainerData(source, [], own)
        if is_loader
        else LightningData.of(source, model, trainer, kind, own)
    )
    device = trainer.strategy.root_device
    return Reading(
        Copy(trainer_label(type(model).__name__), setup, changes),
        Copy(type(source).__name__, data, changes | without_weights(model)),
        batch_size_of(source) if is_loader else None,
        own.accumulation,
        trainer.num_devices * trainer.num_nodes,
        _dtype_name(dtype, model, device),
        device,
        was_compiled or _is_compiled(given),
        needs_preparing=not is_loader,
    )


def _trainer_class(trainer: Any) -> type:
    """The library's own, below any subclass."""
    return next(kind for kind in reversed(type(trainer).__mro__) if kind.__name__ == "Trainer")


def _training_callbacks(trainer: Any, kinds: Any) -> list[Any]:
    """Without those that print, save, stop or tune."""
    names = (
        "BatchSizeFinder Checkpoint DeviceStatsMonitor EarlyStopping GradientAccumulationScheduler "
        "LearningRateFinder LearningRateMonitor ModelSummary ProgressBar Timer"
    )
    idle = tuple(getattr(kinds, name) for name in names.split())
    return [callback for callback in trainer.callbacks if not isinstance(callback, idle)]


def _dtype_name(dtype: str, model: torch.nn.Module, device: torch.device) -> str:
    """Any name but `as-is` casts the weights, which these trainers do only for a true precision."""
    types = {weight.dtype for weight in model.parameters()}
    if PRECISIONS[dtype].weights == "float32" and not types <= {torch.float32, torch.complex64}:
        return "as-is"
    matmul: Any = torch.backends.cuda.matmul
    is_new = hasattr(torch.backends.cudnn, "conv")
    has_tf32 = matmul.fp32_precision == "tf32" if is_new else matmul.allow_tf32
    return "tf32" if dtype == "fp32" and device.type == "cuda" and has_tf32 else dtype


def _is_compiled(model: torch.nn.Module) -> bool:
    return hasattr(model, "_orig_mod") or any(m._compiled_call_impl for m in model.modules())


def _is_the_librarys(callback: object) -> bool:
    """Such callbacks print, report, save and stop, and so do their subclasses."""
    bases = (k for k in type(callback).__mro__ if k.__module__.startswith("transformers."))
    return any(base.__name__ not in ("TrainerCallback", "ExportableState") for base in bases)


@contextlib.contextmanager
def _same_random_state() -> Iterator[None]:
    """Reading data may draw random numbers, which would change the run that follows."""
    python, arrays = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        numpy.random.set_state(arrays)


def _refuse(message: str) -> Exception:
    return refusal("bad_model", message)
