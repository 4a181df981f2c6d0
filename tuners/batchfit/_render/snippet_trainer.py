"""The snippet for a live trainer: only what changes in the user's own settings."""

from __future__ import annotations

from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._render import snippet_learning_rate
from batchfit._render.snippet_changes import rate_places, step_counts
from batchfit_probe.protocol.job import is_trainer

LIGHTNING_PRECISIONS = {
    "fp16": "16-mixed",
    "bf16": "bf16-mixed",
    "fp16-true": "16-true",
    "bf16-true": "bf16-true",
    "fp64": "64-true",
}


def trainer_target(report: ReportRecord) -> str | None:
    """The library of the trainer that was tuned, if one was."""
    step = report.workload and report.workload.step
    is_known = step and step.runner in ("transformers", "lightning")
    return step.runner if step and is_known and is_trainer(report.spec.model.source) else None


def batch_size_lines(report: ReportRecord, best: Recommendation, *owners: str) -> list[str]:
    """They set the attributes of these objects that each trial set to its batch size."""
    step = report.workload and report.workload.step
    fields = step.batch_size_fields if step else []
    # The snippet's new `args` has that one.
    own = (field for field in fields if field != "trainer.args.per_device_train_batch_size")
    return [f"{field} = {best.batch_size}" for field in own if field.partition(".")[0] in owners]


def trainer_lines(
    report: ReportRecord, best: Recommendation, for_model: list[str], options: list[str]
) -> list[str]:
    """`for_model` are the lines that apply a new dtype to the model and the process, and `options`
    those that switch the options on."""
    is_new = best.dtype != report.spec.baseline.dtype
    changes = for_model * is_new + options
    before = ["import torch", "", *changes] if changes else []
    before += batch_size_lines(report, best, "model", "datamodule")
    if trainer_target(report) == "lightning":
        return _lightning(best, is_new, before)
    settings: dict[str, object] = {
        "per_device_train_batch_size": best.batch_size,
        "gradient_accumulation_steps": best.accumulation_steps,
        "per_device_eval_batch_size": best.eval_batch_size,
        **snippet_learning_rate.trainer_arguments(best),
        **step_counts(best, "args"),
    }
    if is_new:
        settings |= {name: best.dtype == name for name in ("bf16", "fp16")}
    needs, places = ["args", "model"] if before else ["args"], rate_places(best)
    if best.learning_rate and "optimizer" in places:
        needs.append("optimizer")
        before = [*(before or [""]), *snippet_learning_rate.group_lines(best.learning_rate)]
    elif best.learning_rate and "create_optimizer" in places:
        before.append(f"# Give the optimizer that you make a rate of {best.learning_rate:g} too.")
    return [
        f"# Needs your {', '.join(needs)}; make the Trainer afterwards.",
        "import dataclasses",
        *(before or [""]),
        "args = dataclasses.replace(",
        "    args,",
        *(f"    {name}={value!r}," for name, value in settings.items() if value is not None),
        ")",
        *(f"# Then: {line}" for line in batch_size_lines(report, best, "trainer")),
    ]


def _lightning(best: Recommendation, is_new: bool, before: list[str]) -> list[str]:
    settings: dict[str, object] = {"accumulate_grad_batches": best.accumulation_steps}
    if is_new:
        settings["precision"] = LIGHTNING_PRECISIONS.get(best.dtype, "32-true")
    settings |= step_counts(best, "trainer")
    fields = [place for place in rate_places(best) if place.startswith("model.")]
    rates = [f"{field} = {best.learning_rate:g}" for field in fields if best.learning_rate]
    saving = step_counts(best, "ModelCheckpoint").items()
    return [
        "# Make your loaders with these sizes, and your Trainer with **settings.",
        *before,
        f"batch_size = {best.batch_size}",
        *([f"eval_batch_size = {best.eval_batch_size}"] if best.eval_batch_size else []),
        *(rates or snippet_learning_rate.lightning_lines(best)),
        *(f"{name} = {value}  # for your ModelCheckpoint" for name, value in saving),
        f"settings = {settings!r}",
    ]
