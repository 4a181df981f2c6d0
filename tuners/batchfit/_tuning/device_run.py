"""One job on one device: resolve, search, confirm, analyse, report."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence

from batchfit._analysis.analysis import Analysis, analyse
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process import devices
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.choosing import racer_on
from batchfit._process.clock import JobClock
from batchfit._process.git import Checkout, checkout_of
from batchfit._records.base import Message
from batchfit._records.fingerprint import fingerprint, question_key
from batchfit._records.trial import StopReason, Trial
from batchfit._render.remedies import reworded, with_values
from batchfit._reports.report import Report
from batchfit._search.bench import Stop
from batchfit._search.loop import Search, job_error
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.outlook import seconds_for_starts
from batchfit._search.policy import POLICY
from batchfit._search.question import Question
from batchfit._tuning.following import Placement
from batchfit._tuning.opening import Caller, OpenDevice, open_device
from batchfit._tuning.racing import Racing
from batchfit._units import format_duration
from batchfit_probe.devices.host_device import usable_cores
from batchfit_probe.options.base import Place
from batchfit_probe.protocol.messages import KILLED, Failure

_log = logging.getLogger("batchfit")


class DeviceRun:
    """Takes a descriptor to a report, within `seconds`. `earlier` are the trials of an attempt
    that was cut off, and those that the job goes on from."""

    def __init__(
        self,
        spec: Spec,
        device: str,
        seconds: float,
        caller: Caller,
        earlier: Sequence[Trial],
        on_trial: Callable[[Trial], None],
    ) -> None:
        self._spec = spec
        self._objective = spec._objective()
        self._placement = Placement(device)
        self._caller = caller
        self._earlier = earlier
        self._on_trial = on_trial
        self._clock = JobClock(seconds, caller.is_cancelled)
        self._opened: OpenDevice | None = None
        # On a service, a catalogue's model belongs to no project.
        has_project = caller.allowed is None or spec._names_files()
        self._checkout = checkout_of(spec.root) if has_project else Checkout()

    def run(self, kills_left: int = POLICY.max_kills) -> Report:
        try:
            return self._report(self._measure())
        except JobError as error:
            analysis = Analysis("failed", self._earlier, error)
        except Failure as failure:
            if moved := self._opened and self._placement.following(
                failure, self._spec, self._opened.bench.device
            ):
                self._placement = moved
                return self.run(kills_left)
            # The search repeats a killed trial itself; this is a kill before it began.
            if failure.status == KILLED and kills_left:
                return self.run(kills_left - 1)
            is_memory = failure.status in ("oom", "over_budget", KILLED)
            code = "nothing_fits" if is_memory else "model_error"
            analysis = Analysis("failed", self._earlier, job_error(failure, code))
        except (Stop, KeyboardInterrupt) as stop:
            reason: StopReason = stop.reason if isinstance(stop, Stop) else "cancelled"
            analysis = Analysis(reason, self._earlier)
        return self._report(analysis)

    def _measure(self) -> Analysis:
        with open_device(self._spec, self._placement, self._clock, self._caller) as self._opened:
            bench = self._opened.bench
            self._load(bench)
            if OBJECTIVES[self._objective].races:
                racer = racer_on(bench)
                question = self._resolve(bench, spec := racer.adapted(self._spec))
                race = Racing(self._opened, racer, spec, question, self._earlier, self._on_trial)
                return race.run()
            question = self._resolve(bench, spec := self._adapted(bench))
            _warn_of_slow_starts(question, self._clock.limit)

            def tell(trial: Trial) -> None:
                bench.hear(trial)
                self._on_trial(trial)

            with self._clock.until(question.deadline):
                search = Search(bench, question, tell, self._earlier, self._caller.on_outlook)
                explored = search.explore()
                outcome = search.confirm(explored)
            return analyse(outcome, bench, spec, self._opened.neighbours)

    def _load(self, bench: DeviceBench) -> None:
        device = bench.device
        bench.meters_every_trial = OBJECTIVES[self._objective].is_metered
        if bench.meters_every_trial and not bench.meter.has_energy():
            raise JobError(
                "no_energy_counter",
                f"{device.id} ({device.name}) has no energy counter that works; that takes "
                "an NVIDIA GPU from Volta on, or an AMD GPU with amdsmi. Use another objective.",
            )
        objective = OBJECTIVES[self._objective]
        bench.keeps_result, bench.varies_rate = objective.keeps_result, objective.chooses_rate
        bench.seeks_speed = bench.searches and objective.compares_speed
        bench.load()
        bench.recall(self._earlier)

    def _adapted(self, bench: DeviceBench) -> Spec:
        """The program has been loaded, so it is known what `auto` stands for."""
        assert bench.data is not None
        spec = bench.adapted(self._spec)
        self._objective = spec._objective(has_own_size=bool(bench.data.batch_size))
        return spec._with_objective(self._objective)

    def _resolve(self, bench: DeviceBench, spec: Spec) -> Question:
        device, data = bench.device, bench.data
        assert data is not None
        dtypes = devices.choose_dtypes(spec, device)
        if attempted := [trial for trial in self._earlier if not trial.resumed]:
            # The first attempt has paid for starting up.
            self._clock.set(sum(trial.elapsed_seconds for trial in attempted))
        runtime, trains = bench.session.opened.runtime, spec.mode == "train"
        host = runtime.threads, usable_cores(), bench.loader
        place = Place(runtime.framework, device.kind, trains, spec.compile, *host)
        return Question.resolve(
            spec,
            dtypes,
            min(filter(None, (data.size, spec.dataset.size)), default=None),
            data.batch_size,
            memory_budget=bench.memory_budget,
            deadline=self._clock.limit * (1 - POLICY.loader_share * bench.abilities.times_loader),
            device=device.id,
            device_name=device.name,
            emulated=frozenset(d for d in dtypes if devices.support(device, d) == "emulated"),
            names_dtypes=self._spec.dtypes != "auto",
            abilities=bench.abilities,
            place=place,
            ranks=bench.ranks,
            recipe=bench.recipe(spec) if OBJECTIVES[spec.objective].keeps_result else None,
        )

    def _report(self, analysis: Analysis) -> Report:
        opened, best, error = self._opened, analysis.recommendation, analysis.error
        if analysis.stop_reason == "time_limit" and not best:
            message = f"nothing ran in the {self._clock.limit:.3g} s it had; raise `limits.time`"
            if slow := next((t for t in analysis.trials if t.first_step_seconds), None):
                message += (
                    f" (a first step of {slow.batch_size} took {slow.first_step_seconds:.3g} s)"
                )
            error = JobError("time_limit", message)
        status = "failed" if error else "succeeded"
        asked = self._spec._with_objective(self._objective)
        key = opened and analysis.trials and question_key(asked, opened.environment.devices[0])
        report = Report(
            spec=self._spec,
            objective=self._objective,
            status="cancelled" if analysis.stop_reason == "cancelled" else status,
            error=error and Message(code=error.code, message=error.message),
            stop_reason=analysis.stop_reason,
            elapsed_seconds=self._clock.elapsed(),
            memory_budget_bytes=opened and opened.bench.memory_budget,
            fingerprint=fingerprint(key, analysis.workload) if key else None,
            git_commit=self._checkout.commit,
            git_dirty=self._checkout.is_dirty,
            workload=analysis.workload,
            environment=opened and opened.environment,
            recommendation=best,
            devices=[best] if best else [],
            trials=analysis.trials,
            warnings=analysis.warnings,
            advice=analysis.advice,
        )
        return reworded(report, lambda message: with_values(message, self._spec))


def _warn_of_slow_starts(question: Question, limit: float) -> None:
    """At once, so that the user need not wait for an answer that cannot come."""
    starts, seconds = seconds_for_starts(question.abilities, question.recipe is not None)
    if question.abilities.checking_starts and seconds > limit:
        _log.warning(
            "The script takes %s to start, and the job needs about %d starts, which %s cannot "
            "cover. Give it --time %dm.",
            format_duration(question.abilities.restart_seconds),
            starts,
            format_duration(limit),
            math.ceil(seconds / 60),
        )
