"""From measurements to the bottleneck and the advice. Nothing is advised that was not measured."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from batchfit._analysis.bottleneck import LIMITING_SHARE, STEPS_PER_EXECUTION, Measurements
from batchfit._analysis.loader_search import WORTHWHILE, Choice
from batchfit._analysis.rule_of_thumb import Shape
from batchfit._records.recommendation import Flops, Loader, Recommendation, StepSplit
from batchfit._records.trial import Trial
from batchfit._search.question import Question
from batchfit._units import format_bytes, format_rate
from batchfit_probe.devices.host_device import usable_cores
from batchfit_probe.protocol.messages import Note

# Shares of a step that is fixed cost: from the first a larger batch still pays, and from the
# second that cost dominates.
_RISING, OVERHEAD_SHARE = 0.15, 0.5


def diagnose(
    best: Recommendation, trial: Trial, shape: Shape, found: Measurements
) -> Recommendation:
    split, several = split_of(best, trial, found), found.several_steps_speedup
    fields: dict[str, Any] = {
        "step": split,
        "bottleneck": bottleneck_of(best, split, shape, found),
        "loader": found.advised and _loader(found.advised),
        "steps_per_execution": STEPS_PER_EXECUTION if (several or 0) >= WORTHWHILE else None,
        "steps_per_execution_speedup": several,
    }
    if found.flops_per_sample:
        achieved, peak = found.flops_per_sample * best._rate, found.peak_flops
        fields["flops"] = Flops(
            per_second=achieved, peak_per_second=peak, share=peak and achieved / peak
        )
    return best._replace(**fields)


def _loader(choice: Choice) -> Loader:
    return Loader(**vars(choice.settings), samples_per_second=choice.feed.rate)


def split_of(best: Recommendation, trial: Trial, found: Measurements) -> StepSplit:
    seconds = sum(timing.seconds for timing in trial.timings)
    used = [timing.cpu_seconds for timing in trial.timings if timing.cpu_seconds is not None]
    busy = [timing.utilization for timing in trial.timings if timing.utilization is not None]
    feed = found.given and found.given.feed
    cores = feed.cores if feed else sum(used) / seconds if used else None
    return StepSplit(
        data_wait_ms=_milliseconds(found.wait_seconds),
        transfer_ms=_milliseconds(found.transfer_seconds),
        compute_ms=1000 * best.batch_size / best._rate,
        end_to_end_samples_per_second=feed.rate if feed else None,
        host_cpu_share=None if cores is None else min(1.0, cores / usable_cores()),
        device_utilization=feed.utilization if feed else sum(busy) / len(busy) if busy else None,
        overlap_speedup=found.overlap_speedup,
    )


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * seconds


def bottleneck_of(
    best: Recommendation, split: StepSplit, shape: Shape, found: Measurements
) -> str | None:
    outside = {"input": split.data_wait_ms or 0, "transfer": split.transfer_ms or 0}
    name = max(outside, key=outside.__getitem__)
    if outside[name] >= LIMITING_SHARE * (split.compute_ms + sum(outside.values())):
        return name
    fixed = shape.fixed_share(best.batch_size)
    is_largest_run = _is_largest_run(best, shape)
    if (
        is_largest_run
        and shape.is_at_memory_limit(best.batch_size)
        and (fixed is None or fixed >= _RISING)
    ):
        return "memory"
    if fixed is not None:
        return "overhead" if fixed >= OVERHEAD_SHARE else "compute"
    # With no smaller size to go by, only a larger one or the arithmetic can tell.
    if not is_largest_run:
        return "compute"
    achieved = (found.flops_per_sample or 0) * best._rate
    return "compute" if found.peak_flops and achieved > 0.25 * found.peak_flops else None


def _is_largest_run(best: Recommendation, shape: Shape) -> bool:
    return all(size < 1.5 * best.batch_size for size in shape.rates)


def advise(
    best: Recommendation, question: Question, shape: Shape, found: Measurements, framework: str
) -> Iterator[Note]:
    step = best.step
    assert step is not None
    whole = step.compute_ms + (step.data_wait_ms or 0) + (step.transfer_ms or 0)
    if (
        found.given
        and found.advised
        and (best.bottleneck == "input" or found.advised != found.given)
    ):
        yield _about_the_loader(best, found.given, found.advised, whole, framework)
    if (step.overlap_speedup or 0) >= WORTHWHILE:
        yield Note(
            "overlap_transfer",
            f"Copying a batch to {best.device} takes {(step.transfer_ms or 0) / whole:.0%} of a "
            "step, during which it computes nothing. Copy the next batch from pinned memory on a "
            f"second stream: that measured {step.overlap_speedup:.2f}x the speed.",
        )
    if best.steps_per_execution:
        yield Note(
            "steps_per_execution",
            "Most of a step is the fixed cost of starting it. Compile with "
            f"steps_per_execution={best.steps_per_execution}: that measured "
            f"{best.steps_per_execution_speedup:.2f}x the speed.",
        )
    if (smaller := shape.smaller(best.batch_size)) is None:
        return
    gain = shape.rates[best.batch_size] / shape.rates[smaller]
    rise = f"batch size {best.batch_size} measured {gain:.2f}x the speed of {smaller}"
    if best.bottleneck == "memory":
        is_ours = question.limits.memory == question.memory_budget
        room = "Raise `limits.memory`" if is_ours else "Use a device with more free memory"
        yield Note(
            "more_memory",
            f"Throughput was still rising when the {format_bytes(question.memory_budget)} budget "
            f"ran out: {rise}. {room}, or save some with gradient checkpointing.",
        )
    elif best.bottleneck == "overhead" and _is_largest_run(best, shape):
        yield Note(
            "larger_batch",
            f"{shape.fixed_share(best.batch_size):.0%} of a step is fixed cost, such as Python, "
            "kernel launches and the optimizer, which more samples would share. Allow a larger "
            f"batch if you can: {rise}.",
        )


def _about_the_loader(
    best: Recommendation, given: Choice, advised: Choice, whole_ms: float, framework: str
) -> Note:
    waited = (best.step.data_wait_ms or 0) / whole_ms if best.step else 0
    seen = (
        f"With your loader, {waited:.0%} of a step waits for data: "
        f"{format_rate(given.feed.rate)} samples/s, where the model alone takes "
        f"{format_rate(best._rate)}."
    )
    if advised == given:
        return Note(
            "slow_input",
            f"{seen} Other numbers of workers were no faster, or could not be tried for want of "
            "time, memory or a dataset that splits among them; make each sample cheaper to read, "
            "by resizing or decoding it ahead of time.",
        )
    settings = advised.settings
    change = f"num_workers={settings.workers}"
    change += f", prefetch_factor={settings.prefetch}" if settings.workers else ""
    change += ", pin_memory=True" if settings.pin_memory else ""
    if framework == "tensorflow":
        change = (
            f"num_parallel_calls={settings.workers} in each map that has fewer and no AUTOTUNE, "
            f"then prefetch({settings.prefetch})"
        )
    gain = f"{format_rate(advised.feed.rate)} samples/s, {advised.feed.rate / given.feed.rate:.2f}x"
    return Note("tune_loader", f"{seen} Use {change}: that measured {gain}.")


def cpu_warning(best: Recommendation, found: Measurements) -> Iterator[Note]:
    if found.cpu and found.cpu[1] > WORTHWHILE * best._rate:
        size, rate = found.cpu
        yield Note(
            "cpu_faster",
            f"In a brief check the CPU ran {format_rate(rate)} samples/s at batch size {size}, "
            f"{rate / best._rate:.2f}x the speed of {best.device}: these steps are "
            f"too small to pay for launching there. Tune with `device: [cpu, {best.device}]`.",
        )
