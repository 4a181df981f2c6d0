"""Finds a stored answer that still holds, or says why there is none. It runs no code."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from batchfit import Spec
from batchfit._analysis.prices import merit, price_of, repriced
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.script_processes import EVERY_GPU, gpus_wanted
from batchfit._process.devices import requested_devices
from batchfit._records.environment import Device
from batchfit._records.fingerprint import question, question_key
from batchfit._reports import validity
from batchfit._reports.resources import Reason, StoredRecommendation
from batchfit._reports.values import flattened, shown_apart
from batchfit._units import format_bytes
from batchfit_service._api.context import Dependencies
from batchfit_service._storage.results import StoredAnswer

# Of the latest so many results, the nearest so many are explained.
_EXPLAINED, _NEAREST = 50, 3


@dataclass(frozen=True)
class Lookup:
    """One descriptor, asked of the stored answers."""

    service: Dependencies
    spec: Spec
    accept_busy: bool = False
    # Considers this job's answers alone.
    job_id: str | None = None
    _changes: dict[Hashable, list[Reason]] = field(default_factory=dict)

    @functools.cached_property
    def answer(self) -> StoredRecommendation | None:
        """With several devices, each must have its answer; the best is returned."""
        found = [answer for _, answer in self._by_device if answer]
        if not found or len(found) < len(self._by_device):
            return None
        spec = self.spec
        best = max(found, key=lambda answer: merit(answer, spec._objective()))
        price = price_of(spec.price_per_hour, best.device, best.device_name)
        return repriced(best, price, spec.world_size)

    def reasons(self) -> list[Reason]:
        """For the nearest stored results, the nearest first. Empty if there is an answer."""
        if not self._by_device:
            message = "The service learns of this interpreter's devices only by running a job."
            return [Reason(code="interpreter_unknown", key="interpreter", message=message)]
        missed = (device for device, answer in self._by_device if answer is None)
        return list(dict.fromkeys(reason for device in missed for reason in self._misses(device)))

    @functools.cached_property
    def _by_device(self) -> list[tuple[Device, StoredRecommendation | None]]:
        spec = self.spec
        # Asking another interpreter for its devices would run its code; a submission does that.
        devices = self.service.executor.devices(
            framework_for(spec), spec.interpreter, may_ask=not spec.interpreter
        )
        requested = requested_devices(spec, devices) if devices else []
        return [
            (device, self._answer_on(device) or self._followed(devices)) for _, device in requested
        ]

    def _followed(self, devices: list[Device]) -> StoredRecommendation | None:
        """An answer on the device that a script chose for itself."""
        found = (
            candidate.answer
            for device in (devices[1:] if self.spec._follows_program() else ())
            for candidate in self._same_question(device)
            if candidate.spec.device == "auto" and not any(self._failures(candidate, device))
        )
        return next(found, None)

    def _answer_on(self, device: Device) -> StoredRecommendation | None:
        same = self._same_question(device)
        return next((c.answer for c in same if not any(self._failures(c, device))), None)

    def _same_question(self, device: Device) -> Iterator[StoredAnswer]:
        """Only running a job settles what `auto` stands for, so that is read from the answers."""
        spec = self.spec
        objectives = (spec._objective(has_own_size=True), "throughput")
        for objective in (
            dict.fromkeys(objectives) if spec.objective == "auto" else [spec.objective]
        ):
            key = question_key(spec._with_objective(objective), device)
            for candidate in self._candidates(question_key=key):
                baseline = candidate.answer.baseline
                has_own_size = baseline is None or baseline.source == "observed"
                if candidate.spec.objective == "auto" or spec._objective(has_own_size) == objective:
                    yield candidate

    def _candidates(self, **filters: str) -> Iterator[StoredAnswer]:
        return self.service.results.candidates(job_id=self.job_id, **filters)

    def _latest(self, **filters: str) -> list[StoredAnswer]:
        return list(itertools.islice(self._candidates(**filters), _EXPLAINED))

    def _misses(self, device: Device) -> list[Reason]:
        if same := list(itertools.islice(self._same_question(device), _EXPLAINED)):
            found = [(c, list(self._failures(c, device))) for c in same]
        else:
            others = self._latest(model=self.spec.model.source)
            found = [(c, list(self._differences(c, device))) for c in others]
        # Newest first among equals, and jobs that miss alike are told of once.
        nearest: dict[tuple[tuple[str, str | None], ...], list[Reason]] = {}
        for candidate, reasons in sorted(found, key=lambda pair: len(pair[1])):
            job_id = candidate.answer.job_id
            kinds = tuple((reason.code, reason.key) for reason in reasons)
            nearest.setdefault(kinds, [reason._replace(job_id=job_id) for reason in reasons])
        message = f"No result is stored for {self.spec.model.source} on {device.name}."
        listed = [reason for reasons in list(nearest.values())[:_NEAREST] for reason in reasons]
        return listed or [Reason(code="not_tuned", key="model.source", message=message)]

    def _differences(self, candidate: StoredAnswer, device: Device) -> Iterator[Reason]:
        """Of a result that answers another question."""
        source = candidate.answer.baseline and candidate.answer.baseline.source
        specs = [
            spec._with_objective(spec._objective(has_own_size=source == "observed"))
            for spec in (candidate.spec, self.spec)
        ]
        then, now = (flattened(question(spec)) for spec in specs)
        values = [flattened(spec._masked().model_dump(mode="json")) for spec in specs]
        for key in then | now:
            if repr(then.get(key)) != repr(now.get(key)):
                yield _difference(key, *(value.get(key) for value in values))
        if candidate.device:
            yield from validity.device_changes(candidate.device, device)

    def _failures(self, candidate: StoredAnswer, device: Device) -> Iterator[Reason]:
        """Of a result that answers this question. The costly checks come last."""
        answer, spec, sources = candidate.answer, self.spec, candidate.sources
        if answer.verdict == "inconclusive":
            message = (
                "Its search was cut short before it had an answer; resume the job with more time."
            )
            yield Reason(code="inconclusive", message=message)
        elif not answer.confirmed:
            message = "Its answer was not confirmed in a new process; resume the job."
            yield Reason(code="unconfirmed", message=message)
        if not (answer.quiet or self.accept_busy):
            message = (
                "Other processes used the device while it was measured; tune when it is idle, or "
                "accept this answer (accept_busy, --accept-busy)."
            )
            yield Reason(code="busy", message=message)
        yield from budget_failures(answer, spec, _free_memory(device, answer))
        yield from self._other_ranks(answer, device)
        yield from self._source_changes(candidate, device)
        if not sources or not candidate.device:
            yield Reason(code="unrecorded", message="Its report does not say what was measured.")
            return
        changes = validity.device_changes(candidate.device, device)
        yield from (reason for reason in changes if reason.code == "threads")

    def _other_ranks(self, answer: StoredRecommendation, device: Device) -> Iterator[Reason]:
        """A script may start as many ranks as its machine has GPUs."""
        if device.shares_host_memory or answer.estimated or gpus_wanted(self.spec) != EVERY_GPU:
            return
        devices = self.service.executor.devices(device.framework, self.spec.interpreter, False)
        count = sum((other.node, other.name) == (device.node, device.name) for other in devices)
        if count != answer._devices:
            message = f"It was measured on {answer._devices} GPU(s), and this machine has {count}."
            yield Reason(code="ranks_differ", message=message)

    def _source_changes(self, candidate: StoredAnswer, device: Device) -> list[Reason]:
        """Found once for all the results that rest on the same files and packages."""
        answer, sources, spec = candidate.answer, candidate.sources, self.spec
        packages, folders = sources.get("packages", {}), sources.get("package_folders", {})
        key = (answer.fingerprint, answer.origin, device.node, *packages.items(), *folders.items())
        if key not in self._changes:
            allowed = validity.readable(answer.origin, self.service.settings.allowed)
            on_node = self.service.executor.packages(device)
            self._changes[key] = [
                *validity.file_changes(Path(spec.root), sources.get("files", {}), allowed),
                *validity.revision_changes(
                    spec, sources.get("repository"), sources.get("revision")
                ),
                *validity.package_changes(spec, packages, folders, on_node),
            ]
        return self._changes[key]


def _difference(key: str, then: object, now: object) -> Reason:
    before, after = shown_apart(then, now)
    message = f"It was tuned with {key} {before}, not {after}."
    return Reason(code="differs", key=key, message=message)


def _free_memory(device: Device, answer: StoredRecommendation) -> int:
    """A GPU's figure is from when it was listed, and a job may have been filling it then."""
    free = device.free_memory_bytes or 0
    if device.shares_host_memory:
        return free // (len(answer.ranks) or 1)
    return max(free, answer.memory_budget_bytes)


def budget_failures(answer: StoredRecommendation, spec: Spec, free: int) -> Iterator[Reason]:
    budget, peak = spec.limits.memory or free, answer.peak_memory_bytes or 0
    if peak > (usable := budget * (1 - spec.limits.headroom)):
        message = (
            f"Its answer needs {format_bytes(peak)}, and the budget less its headroom is now "
            f"{format_bytes(usable)}."
        )
        yield Reason(code="over_budget", key="limits.memory", message=message)
    then, room = answer.memory_budget_bytes, min(budget, free)
    # An answer that was held back by memory is no longer the best once much more is free.
    if peak > then / 2 and room > 1.2 * then:
        message = (
            f"Its answer was held back by a budget of {format_bytes(then)}, and "
            f"{format_bytes(room)} can be used now; tune again."
        )
        yield Reason(code="more_memory", key="limits.memory", message=message)
