"""The lines of a snippet that carry a learning rate, and a race's warm-up."""

from __future__ import annotations

from batchfit._records.recommendation import Recommendation


def warmup_steps(best: Recommendation) -> int | None:
    """A race warms its rate up. A test of training has only the user's own schedule."""
    if not best.learning_rate or best.same_result:
        return None
    return int((best.learning and best.learning.warmup_steps) or 1)


def group_lines(rate: float) -> list[str]:
    """The optimizer's groups keep the ratios of their rates."""
    return [
        'rates = [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups]',
        "for group, rate in zip(optimizer.param_groups, rates):",
        f'    group["lr"] = group["initial_lr"] = {rate:g} * rate / max(rates)',
    ]


def torch_lines(best: Recommendation) -> list[str]:
    """After a race they make `warmup`, which takes a step after each of the optimizer's."""
    lines = group_lines(best.learning_rate) if best.learning_rate else []
    if steps := warmup_steps(best):
        lines.append(
            f"warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.05, total_iters={steps})"
        )
    return lines


def lightning_lines(best: Recommendation) -> list[str]:
    if not best.learning_rate:
        return []
    if not (steps := warmup_steps(best)):
        return [
            "# Use it in configure_optimizers. Any lower rates there change in proportion.",
            f"learning_rate = {best.learning_rate:g}",
        ]
    return [
        "# Use these two in configure_optimizers.",
        f"learning_rate, warmup_steps = {best.learning_rate:g}, {steps}",
    ]


def trainer_arguments(best: Recommendation) -> dict[str, object]:
    if not best.learning_rate:
        return {}
    return {"learning_rate": float(best.learning_rate), "warmup_steps": warmup_steps(best)}


def keras_lines(best: Recommendation) -> list[str]:
    if not (rate := best.learning_rate):
        return []
    first = f"rate = {rate:g}"
    if steps := warmup_steps(best):
        schedule = f"PolynomialDecay({rate / 20:g}, {steps}, {rate:g})"
        first = f"rate = tf.keras.optimizers.schedules.{schedule}  # a warm-up"
    return [
        first,
        'config = {**optimizer.get_config(), "learning_rate": rate}',
        "optimizer = type(optimizer).from_config(config)",
    ]
