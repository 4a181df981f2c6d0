"""The phase after the search: the answer, what limits it, the advice and the warnings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from batchfit._analysis import diagnosis
from batchfit._analysis.bottleneck import BottleneckMeasurer
from batchfit._analysis.conclusion import explain_failure, main_run, recommend
from batchfit._analysis.options import advise_options, with_option_results
from batchfit._analysis.prices import delivered_rate, price_of, repriced
from batchfit._analysis.ranks import as_estimate, with_ranks
from batchfit._analysis.rule_of_thumb import Shape
from batchfit._analysis.validation import eval_batch_size
from batchfit._analysis.warnings import Findings, warnings_for
from batchfit._analysis.watched_steps import diagnose_watched
from batchfit._analysis.whole_run import advise_on_validation, with_whole_run
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.steps import StepBench
from batchfit._process.neighbours import Neighbours
from batchfit._records.base import Message
from batchfit._records.environment import Workload
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import StopReason, Trial
from batchfit._search.bench import Point
from batchfit._search.gain import gain_of
from batchfit._search.loop import Outcome
from batchfit._search.question import Question
from batchfit_probe.protocol.messages import Note


@dataclass(frozen=True)
class Analysis:
    """What a report says, apart from where it was measured."""

    stop_reason: StopReason
    trials: Sequence[Trial]
    error: JobError | None = None
    workload: Workload | None = None
    recommendation: Recommendation | None = None
    warnings: Sequence[Message] = ()
    advice: Sequence[Message] = ()


def analyse(outcome: Outcome, bench: DeviceBench, spec: Spec, neighbours: Neighbours) -> Analysis:
    """Ends the bench's last probe."""
    model, data, question = bench.model, bench.data, outcome.history.question
    assert data is not None
    best, error, reason = None, None, outcome.stop_reason
    advice: list[Message] = []
    if outcome.answer:
        best, advice = _explain(outcome, bench, spec, neighbours.processor_use() is None)
    elif reason in ("converged", "failed"):
        reason, error = "failed", outcome.error or explain_failure(outcome)
    bench.close()
    busy = neighbours.activity(bench.device)
    best = best and best._replace(quiet=busy is None)
    workload = None
    if model:
        workload = Workload(
            **vars(model),
            dataset_size=question.dataset_size,
            data_form=data.form,
            samples_scanned=data.scanned,
            samples_vary_in_size=data.varies if data.scanned else None,
        )
    warnings = warnings_for(Findings(spec, outcome, best, model, data, bench.notes, busy))
    if best and best.estimated and best.setting_counts:
        best, warnings = as_estimate(best, warnings, question)
        advice = []
    reason = "cancelled" if bench.clock.is_cancelled() and not error else reason
    return Analysis(reason, outcome.history.trials, error, workload, best, warnings, advice)


def _explain(
    outcome: Outcome, bench: DeviceBench, spec: Spec, is_quiet: bool
) -> tuple[Recommendation, list[Message]]:
    history, question, best = outcome.history, outcome.history.question, recommend(outcome)
    point = Point.of(best)
    best = with_ranks(with_option_results(best, history, spec), history)
    advice: list[Note] = []
    own = history.variants[point.variant].trials
    shape = Shape(own, question.memory_target, question.sizes.high, question.ranks)
    if isinstance(bench, StepBench) and bench.data and bench.data.has_validation:
        best = best._replace(eval_batch_size=eval_batch_size(bench, question, best))
    if isinstance(bench, StepBench) and bench.abilities.explains:
        gain = gain_of(history, point)
        fed_rate = gain.end_to_end.rate if gain and gain.end_to_end else None
        found = BottleneckMeasurer(bench, question, best, fed_rate).run(
            is_overhead_bound=(shape.fixed_share(best.batch_size) or 0) >= diagnosis.OVERHEAD_SHARE,
            checks_cpu=spec.device == "auto",
            is_quiet=is_quiet,
        )
        best = diagnosis.diagnose(best, main_run(history, point), shape, found)
        bench.notes += diagnosis.cpu_warning(best, found)
        framework = bench.session.opened.runtime.framework
        advice += diagnosis.advise(best, question, shape, found, framework)
    elif main_run(history, point).timings[0].left_out_seconds is not None:
        best, advice = diagnose_watched(best, history, shape, bench.why_no_workers())
    # The summary shows only the first, so the guess at options follows what was measured.
    if bench.abilities.explains:
        advice += advise_options(best, question, bench.model)
    best = best._replace(rule_of_thumb=shape.rule_of_thumb())
    if len({*(trial.code_digest for trial in history.trials), bench.code.digest} - {None}) > 1:
        best = best._replace(confirmed=False)
        cause = "The project's code changed between attempts, so the trials are of two versions."
        bench.notes.append(Note("code_changed", f"{cause} Tune again."))
    best = with_whole_run(bench.amended(best), history)
    advice += advise_on_validation(best, history)
    if samples := bench.epoch_samples(question.dataset_size):
        best = _with_epoch(best, samples, question, bool(bench.data and bench.data.drops_last))
    price = price_of(spec.price_per_hour, bench.device.id, bench.device.name)
    return repriced(best, price, spec.world_size), [Message(**vars(note)) for note in advice]


def _with_epoch(
    best: Recommendation, samples: int, question: Question, drops_last: bool
) -> Recommendation:
    samples = math.ceil(samples / question.world_size)
    samples -= samples % best.batch_size * drops_last
    steps = math.ceil(math.ceil(samples / best.batch_size) / best.accumulation_steps)
    seconds = samples * question.ranks / delivered_rate(best)
    return best._replace(steps_per_epoch=steps, seconds_per_epoch=seconds)
