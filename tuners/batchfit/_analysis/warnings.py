"""Warnings: what was seen, the likely cause, what to do. docs/reference.md lists them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from batchfit._analysis.conclusion import main_run
from batchfit._analysis.generation import warn_of_few_answers
from batchfit._analysis.options import warn_of_compiling
from batchfit._analysis.recipe import recipe_change
from batchfit._analysis.whole_run import warn_of_unreached
from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point
from batchfit._search.intervals import seen_half_width
from batchfit._search.loop import Outcome
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.policy import POLICY
from batchfit._units import counted, format_bytes, format_duration, format_rate
from batchfit_probe.protocol.messages import DataInfo, ModelInfo, Note

_DROP_LAST = "Drop it, with drop_last=True in a DataLoader or drop_remainder=True in tf.data."
_FEW_UPDATES = 10


@dataclass(frozen=True)
class Findings:
    """All that a warning can be about."""

    spec: Spec
    outcome: Outcome
    recommendation: Recommendation | None
    model: ModelInfo | None
    data: DataInfo
    # What the probes remarked on.
    notes: list[Note]
    # What other processes did on the device.
    neighbours: str | None


def warnings_for(findings: Findings) -> list[Message]:
    trials, best = findings.outcome.history.trials, findings.recommendation
    # What was said of another point's confirmation does not concern the answer.
    own = (t for t in trials if t.purpose != "confirm" or not best or Point.of(t) == Point.of(best))
    notes = [Note(**dict(warning)) for trial in own for warning in trial.warnings]
    if best and "longest_samples" in (best.memory_covers or ()):
        notes = [note for note in notes if note.code != "partial_scan"]
    notes += [Note(*note) for note in findings.data.notes.items()]
    notes += [*findings.notes, *_about_the_search(findings), *_about_the_machine(findings)]
    if best:
        notes += [*_about_the_answer(findings, best), *_about_the_data(findings, best)]
    return [Message(code=note.code, message=note.message) for note in dict.fromkeys(notes)]


def _about_the_search(findings: Findings) -> Iterator[Note]:
    history = findings.outcome.history
    for variant, (times, faster) in history.slow_variants.items():
        cause = "this device has no hardware for it and emulates it"
        if variant.dtype not in history.question.emulated:
            cause = "it is probably emulated here"
        yield Note(
            "dtype_slow",
            f"{variant} was {times:.1f}x slower than {faster.dtype} at batch size "
            f"{faster.batch_size}, so it was dropped: {cause}. Leave it out of dtypes.",
        )
    is_random = findings.model and findings.model.weights == "random"
    if is_random and any(trial.status == "numerics" for trial in history.trials):
        yield Note(
            "random_weights",
            "The numerics check saw random weights, which can overflow where trained ones do not. "
            "Set `model.args.pretrained: true` to check the real ones.",
        )
    if not findings.recommendation:
        return
    yield from warn_of_unreached(history)
    for variant, own in history.variants.items():
        if not own.failures_to_report(Point.of(findings.recommendation).variant):
            continue
        # That a dtype needs an option to fit is no warning.
        if not own.working and variant.dtype == findings.recommendation.dtype:
            continue
        last = min(own.ceilings or own.failures, key=lambda trial: trial.batch_size)
        where = f"batch size {last.batch_size} in {variant}".removesuffix(" in as-is")
        if not own.working:
            cause = (last.message or last.status).rstrip(".")
            yield Note("dtype_failed", f"{variant} does not work for this model: {cause}.")
        elif last.purpose == "confirm":
            yield Note(
                "fell_back",
                f"A longer run at {where} failed ({last.message}), so the next candidate was "
                "taken. Do not go above the recommended size.",
            )
        elif not own.ceilings and last.status not in ("oom", "over_budget"):
            yield Note(
                "size_failed",
                f"Larger batches work, but {where} does not ({last.status}: {last.message}). "
                f"An epoch's last batch may fail too. {_DROP_LAST}",
            )
        elif last.status not in ("oom", "over_budget") and not last.data_ended:
            yield Note(
                "ceiling",
                f"Smaller batches work, but {where} does not ({last.status}: {last.message}). "
                "The search stayed below it; so should you.",
            )
    variant = Point.of(findings.recommendation).variant
    if history.variants[variant].floor > history.question.sizes.values[0]:
        at_one = (t for t in history.trials if t.batch_size == 1 and t.status != "interrupted")
        cause = next(trial.message for trial in at_one if trial.message)
        yield Note(
            "batch_of_one",
            f"A batch of one sample fails ({cause}), as it does with BatchNorm. "
            f"An epoch's last batch may hold one sample too. {_DROP_LAST}",
        )
    leaks = [trial.memory_growth_bytes_per_step or 0 for trial in history.trials]
    if growth := max(leaks):
        yield Note(
            "memory_leak",
            f"Memory grew by {growth:,} bytes per step ({format_bytes(growth)}), so a long run "
            "will run out. Look for tensors kept in a list or cache, or a loss that is summed "
            "as a tensor.",
        )


def _about_the_machine(findings: Findings) -> Iterator[Note]:
    question = findings.outcome.history.question
    if (asked := question.limits.memory or 0) > question.memory_budget:
        yield Note(
            "budget_reduced",
            f"`limits.memory` is {format_bytes(asked)}, but only "
            f"{format_bytes(question.memory_budget)} was free, so that was the budget. "
            "Free the rest and tune again to use it.",
        )
    if findings.neighbours:
        yield Note(
            "device_busy",
            f"Other processes {findings.neighbours} during the job, which distorts the figures. "
            "Tune again when the device is idle.",
        )
    if findings.recommendation and findings.recommendation.peak_memory_bytes is None:
        yield Note(
            "memory_unknown",
            "This device has no memory counter, so `limits.memory` and headroom were not applied, "
            "and only failures bounded the batch. Watch memory in the first real run.",
        )
    if findings.model and findings.model.cast_from:
        yield Note(
            "weights_cast",
            f"The model's weights were {findings.model.cast_from} and were cast to float32. "
            "Use `dtypes: [as-is]` to measure it untouched.",
        )
    yield from warn_of_compiling(findings.spec, question, findings.model)


def _about_the_answer(findings: Findings, best: Recommendation) -> Iterator[Note]:
    outcome, spec = findings.outcome, findings.spec
    if outcome.stop_reason == "time_limit":
        yield Note(
            "time_limit",
            "The time ran out with more to measure, so "
            "this is the best answer so far. Raise `limits.time` for a better one.",
        )
    if not best.confirmed:
        yield Note(
            "unconfirmed",
            "The answer was measured briefly, but not confirmed by a longer run in a new process. "
            "Raise `limits.time` and let the job finish before you rely on it.",
        )
    if best.estimated:
        yield Note(
            "estimated",
            "The rates are estimates from a few tokens: a full call takes about "
            f"{format_duration(best.batch_size / best._rate)}, which did not fit in "
            "the time left. Raise `limits.time` to confirm them.",
        )
    yield from warn_of_few_answers(best, outcome.history)
    compares_speed = OBJECTIVES[outcome.history.question.objective].compares_speed
    interval = compares_speed and best.samples_per_second_interval
    doubt = math.log(interval[1] / best._rate) if interval else 0
    if interval and doubt > POLICY.noisy_half_width and not _stands_out(outcome, best):
        low, high = map(format_rate, interval)
        spread = f"another run may give {low} to {high} samples/s"
        if doubt > math.log(2):
            spread = "the rate may be off by more than a factor of two"
        cause = "Other work or throttling is the usual cause; try a quieter machine."
        if findings.data.varies:
            cause = "Batches differ in size, and the machine may be busy too."
        yield Note(
            "noisy",
            f"Timings varied: {spread}, and a nearby size may be as fast. {cause}",
        )
    wanted = outcome.history.question.policy.latency_calls[1]
    is_limited = spec.limits.latency_ms and spec._mode().needs_many_calls
    if is_limited and best.latency_ms and best.latency_ms.calls < wanted:
        yield Note(
            "few_latency_calls",
            f"The p95 latency rests on {best.latency_ms.calls} calls, not {wanted}. "
            "Raise `limits.time` for more.",
        )
    if spec.world_size > outcome.history.question.ranks:
        reserved = main_run(outcome.history, Point.of(best)).reserved_memory_bytes
        memory = "some speed and memory, so keep some headroom"
        if reserved:
            memory = f"some speed. {format_bytes(reserved)} was kept free for what they exchange"
        yield Note(
            "one_device_measured",
            f"One device was measured; world_size {spec.world_size} is arithmetic only. "
            f"Communication will cost {memory}.",
        )
    before = outcome.history.question.baseline.batch_size
    changes_recipe = outcome.history.question.trains and not spec.limits.effective_batch_size
    changes_recipe &= best.same_result is None and best.batch_size != before
    if changes_recipe and best.verdict != "inconclusive":
        yield recipe_change(spec, best, before)


def _stands_out(outcome: Outcome, best: Recommendation) -> bool:
    """Whether the gain is proven and no other setting came near, so that noise changed nothing."""
    doubt = seen_half_width(outcome.history, outcome.history.evidence(Point.of(best))) or 0
    rivals = (trial for trial in outcome.history.timed if Point.of(trial) != Point.of(best))
    fastest = max((trial.samples_per_second or 0 for trial in rivals), default=math.inf)
    is_proven = best.speedup_interval is not None and best.speedup_interval[0] > 1
    # A rival's reading is as doubtful as the answer's.
    return is_proven and fastest * math.exp(2 * doubt) < best._rate


def _about_the_data(findings: Findings, best: Recommendation) -> Iterator[Note]:
    spec, question = findings.spec, findings.outcome.history.question
    data = replace(findings.data, size=question.dataset_size)
    if data.scanned and data.scanned < (data.size or math.inf) and data.varies:
        share = f" ({data.scanned / data.size:.1%} of {data.size:,})" if data.size else ""
        yield Note(
            "partial_scan",
            f"Samples vary in size, and memory was sized on the largest of {data.scanned:,}"
            f"{share}. A larger one may exist; cap their size, or raise `limits.headroom`.",
        )
    if spec.dataset.source and not data.loader and spec._mode().times_loader:
        fix = "name it as a python: source" if "live:" in spec.dataset.source else "time an epoch"
        yield Note(
            "input_not_measured",
            "Your data pipeline was not timed, so the bottleneck, the epoch's time and the costs "
            f"assume that it keeps up. To be sure, {fix}.",
        )
    if not question.trains or not data.size:
        return
    per_device = math.ceil(data.size / spec.world_size)
    if best.batch_size > 1 and per_device % best.batch_size == 1 and not data.drops_last:
        has_norm = findings.model and findings.model.has_batch_norm
        risk = (
            "this model's BatchNorm cannot normalise" if has_norm else "gives a very noisy update"
        )
        yield Note(
            "last_batch_of_one",
            f"With {data.size:,} samples, each epoch ends on a batch of one, which {risk}. "
            f"{_DROP_LAST}",
        )
    if best.steps_per_epoch and best.steps_per_epoch < _FEW_UPDATES and not best.same_result:
        yield Note(
            "few_updates",
            f"An epoch has only {counted(best.steps_per_epoch, 'update')} at this size, so "
            "training may need more epochs. Set `limits.max_batch_size` to keep more.",
        )
