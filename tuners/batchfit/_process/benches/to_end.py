"""Taking a program to its end, whichever bench starts it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from batchfit._process.benches.base import DeviceBench
from batchfit._records.whole_run import Bound, Ending, WholeRun
from batchfit._search.bench import Point, RunToEnd
from batchfit_probe.fast_forward.messages import FastForwardPlan, RunSummary

# The shares of a run's time for epochs that may hold nothing new, and for scanning one dataset.
_SPARE_SHARE, _SCAN_SHARE = 0.15, 0.1
_MOST_SPARE_SECONDS, _MOST_SCAN_SECONDS = 15.0, 10.0


def summary_of(
    bench: DeviceBench,
    point: Point,
    seconds: float,
    run: Callable[[FastForwardPlan, float], RunSummary],
) -> RunSummary:
    """`run` starts the program anew, and gives it so many seconds."""
    deadline = time.monotonic() + seconds
    plan = FastForwardPlan(
        point.batch_size,
        bench.timeouts.step_seconds.get(point, 0.0),
        min(_SPARE_SHARE * seconds, _MOST_SPARE_SECONDS),
        min(_SCAN_SHARE * seconds, _MOST_SCAN_SECONDS),
        tries_short_batches=point.batch_size != (bench.data and bench.data.batch_size),
    )
    summary = run(plan, seconds)
    if summary.needs_whole_evaluations and (left := deadline - time.monotonic()) > seconds / 2:
        # It may compare its predictions with all of the labels.
        summary = run(replace(plan, shortens_evaluations=False), left)
    return summary


def recorded(bench: DeviceBench, summary: RunSummary, start_seconds: float) -> RunToEnd:
    """`start_seconds` is what the real run spends before the probe's clock began."""
    peak = bench.total_memory(summary.peak_memory_bytes)
    whole_run = WholeRun(
        total_samples=summary.samples,
        total_updates=summary.updates,
        other_seconds=start_seconds + summary.other_seconds,
        step_factor=summary.step_factor,
        bound=cast(Bound | None, summary.bound if summary.samples else "unknown"),
        covers=summary.covers,
        ending=cast(Ending, summary.ending),
        unreached=summary.unreached,
        later_bytes=summary.later_bytes + summary.gathered_bytes,
        gathered_bytes=summary.gathered_bytes,
        peaks_in_validation=summary.peaks_in_validation or bool(summary.gathered_bytes),
        batches_run=summary.batches_run,
        learning_rates=summary.rates,
        rate_curves=[[(share, rate) for share, rate in curve] for curve in summary.rate_curves],
        optimizer_updates=summary.optimizer_updates,
        averages_weights=summary.averages_weights,
        evaluated_samples=summary.evaluated_samples,
        rank_peaks=bench.session.watchdog.totals(summary.rank_peaks),
    )
    return RunToEnd(whole_run, peak and peak + summary.gathered_bytes)
