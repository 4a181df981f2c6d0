"""The lines of a snippet that carry a raced learning rate and its warm-up."""

from __future__ import annotations

from batchfit._records.recommendation import Recommendation


def warmup_steps(best: Recommendation) -> int:
    return int((best.learning and best.learning.warmup_steps) or 1)


def torch_lines(best: Recommendation) -> list[str]:
    """They make `warmup`, which takes a step after each of the optimizer's."""
    if not best.learning_rate:
        return []
    return [
        'highest = max(group["lr"] for group in optimizer.param_groups)',
        "for group in optimizer.param_groups:",
        f'    group["lr"] = group["initial_lr"] = {best.learning_rate:g} * group["lr"] / highest',
        "warmup = torch.optim.lr_scheduler.LinearLR("
        f"optimizer, 0.05, total_iters={warmup_steps(best)})",
    ]


def lightning_lines(best: Recommendation) -> list[str]:
    if not best.learning_rate:
        return []
    return [
        "# Use these two in configure_optimizers.",
        f"learning_rate, warmup_steps = {best.learning_rate:g}, {warmup_steps(best)}",
    ]


def trainer_arguments(best: Recommendation) -> dict[str, object]:
    if not best.learning_rate:
        return {}
    return {"learning_rate": float(best.learning_rate), "warmup_steps": warmup_steps(best)}


def keras_lines(best: Recommendation) -> list[str]:
    if not best.learning_rate:
        return []
    rate, steps = best.learning_rate, warmup_steps(best)
    return [
        f"rate = tf.keras.optimizers.schedules.PolynomialDecay({rate / 20:g}, {steps}, {rate:g})"
        "  # a warm-up",
        'config = {**optimizer.get_config(), "learning_rate": rate}',
        "optimizer = type(optimizer).from_config(config)",
    ]
