"""Where a trainer keeps what an answer may change: its sizes, its rate and its counts of steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfit_probe.protocol.trainer_messages import TrainerSettings

CHECKPOINT_INTERVAL = "ModelCheckpoint.every_n_train_steps"
_RATE_NAMES = ("lr", "learning_rate")


def of_transformers(trainer: Any, optimizer: Any) -> TrainerSettings:
    args = trainer.args
    is_used = {
        "max_steps": True,
        "warmup_steps": True,
        "eval_steps": args.eval_strategy == "steps",
        "eval_delay": args.eval_strategy == "steps",
        "save_steps": args.save_strategy == "steps",
        "logging_steps": args.logging_strategy == "steps",
    }
    values = {f"args.{name}": getattr(args, name) for name in is_used if is_used[name]}
    # A value below 1 is a share of the run.
    updates = {place: int(value) for place, value in values.items() if (value or 0) >= 1}
    # The best model can be loaded only if each checkpoint has an evaluation.
    save, evaluate = updates.get("args.save_steps"), updates.get("args.eval_steps")
    is_in_step = save and evaluate and not save % evaluate
    # After `train()` it holds an optimizer of its own making.
    is_given = optimizer is not None and not trainer.state.global_step
    return TrainerSettings(
        {
            "batch_size": "args.per_device_train_batch_size",
            "accumulation_steps": "args.gradient_accumulation_steps",
            "dtype": "args.bf16, args.fp16",
            "learning_rate": "optimizer" if is_given else "create_optimizer",
        },
        args.gradient_accumulation_steps,
        rates={} if is_given else {"args.learning_rate": args.learning_rate},
        updates=updates,
        multiples={"args.save_steps": "args.eval_steps"} if is_in_step else {},
        bound="updates" if args.max_steps > 0 else "epochs",
        may_stop_early=any(
            "EarlyStopping" in type(own).__name__ for own in trainer.callback_handler.callbacks
        ),
    )


def of_lightning(trainer: Any, model: Any, kinds: Any) -> TrainerSettings:
    """`kinds` is the library's module of callbacks."""

    def callbacks(kind: type) -> list[Any]:
        return [callback for callback in trainer.callbacks if isinstance(callback, kind)]

    intervals = (saver._every_n_train_steps for saver in callbacks(kinds.ModelCheckpoint))
    updates = {
        "trainer.max_steps": trainer.max_steps,
        "trainer.min_steps": trainer.min_steps,
        CHECKPOINT_INTERVAL: next(filter(None, intervals), None),
    }
    # A float is a share of the epoch.
    batches = {
        f"trainer.{name}": getattr(trainer, name)
        for name in ("val_check_interval", "limit_train_batches")
    }
    why = None
    if not model.automatic_optimization:
        why = "manual optimization has no one loss to compare"
    elif callbacks(kinds.GradientAccumulationScheduler):
        why = "its accumulation follows a schedule, which no test does"
    is_timed = any(timer.time_remaining() is not None for timer in callbacks(kinds.Timer))
    return TrainerSettings(
        {
            "batch_size": "DataLoader.batch_size",
            "accumulation_steps": "trainer.accumulate_grad_batches",
            "dtype": "trainer.precision",
            "learning_rate": "configure_optimizers",
        },
        trainer.accumulate_grad_batches if model.automatic_optimization else None,
        rates=_rate_fields(model),
        updates=_counts(updates),
        batches=_counts(batches),
        bound=_lightning_bound(trainer, is_timed),
        why_untestable=why,
        may_stop_early=is_timed or bool(callbacks(kinds.EarlyStopping)),
    )


def named_in(owner: str, counts: Mapping[str, int]) -> dict[str, int]:
    """The counts of `args` or of `trainer`, by their names there."""
    own = (place for place in counts if place.startswith(f"{owner}."))
    return {place.partition(".")[2]: counts[place] for place in own}


def _lightning_bound(trainer: Any, is_timed: bool) -> str | None:
    has_epochs = (trainer.max_epochs or 0) > 0
    if trainer.max_steps > 0:
        return None if has_epochs else "updates"
    if is_timed and not has_epochs:
        return "unknown"
    return "steps_per_epoch" if type(trainer.limit_train_batches) is int else "epochs"


def _counts(values: Mapping[str, object]) -> dict[str, int]:
    return {place: value for place, value in values.items() if type(value) is int and value > 0}


def _rate_fields(model: Any) -> dict[str, float]:
    # Reading `hparams` would make them.
    holders = {"model": vars(model), "model.hparams": vars(model).get("_hparams")}
    return {
        f"{place}.{name}": value
        for place, holder in holders.items()
        for name in _RATE_NAMES
        if isinstance(holder, Mapping) and isinstance(value := holder.get(name), float)
    }
