"""From the survey of sizes to the setup of the race."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import geometric_mean

from batchfit._descriptor.sections import Baseline
from batchfit._search.history import History
from batchfit._search.racing.race_setup import Batch, Candidate, RaceSetup, TrainingBench
from batchfit._search.racing_policy import RACE


def race_setup_for(bench: TrainingBench, survey: History, stated: Baseline) -> RaceSetup:
    """If the baseline's size cannot be an answer, the nearest that can takes its place."""
    question, accumulation = survey.question, stated.accumulation_steps or 1
    size = question.baseline.batch_size
    point = min(survey.candidates, key=lambda other: abs(math.log(other.batch_size / size)))
    if point != question.baseline:
        question = replace(question, baseline=point, baseline_source="assumed")
    dry_run = bench.dry_run(point, accumulation)
    usual = RACE.usual_sgd_rate if "sgd" in dry_run.optimizer.name.lower() else RACE.usual_rate
    known = stated.learning_rate or dry_run.optimizer.learning_rate
    baseline = Candidate(Batch(point.batch_size, accumulation), known or usual)
    rates = {
        other.batch_size: geometric_mean(t.samples_per_second or 0 for t in runs)
        for other in survey.candidates
        if (runs := survey.evidence(other))
    }
    batches = [Batch(size, 1 if dry_run.owns_loop else accumulation) for size in rates]
    if dry_run.owns_loop:
        # Beyond the largest that fits, a user who accumulates today may do so less, or more.
        counts = (2**power for power in range(1, (2 * accumulation).bit_length()))
        batches += [Batch(max(rates), count) for count in counts if accumulation > 1]
    most = (question.dataset_size or math.inf) / 2
    fitting = (batch for batch in batches if batch.samples <= most)
    raced = {batch: rates[batch.size] for batch in (*fitting, baseline.batch)}
    return RaceSetup(question, baseline, raced, dry_run, is_rate_assumed=not known)
