"""Which of the free devices a queued run gets. It gets all that it needs at once, or none."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from batchfit._records.environment import Device
from batchfit_service._running.executor import lane_of
from batchfit_service._storage.needs import Need
from batchfit_service._storage.queue import Run


def lanes_from(first: str, count: int) -> list[str]:
    start, _, number = first.rpartition(":")
    return [first, *(f"{start}:{int(number) + step}" for step in range(1, count))]


def held_lanes(runs: Iterable[Run]) -> dict[str, str]:
    """The job that holds each."""
    running = (run for run in runs if run.slot)
    return {
        lane: run.job_id for run in running for lane in lanes_from(str(run.slot), run.need.count)
    }


def places_for(need: Need, devices: Sequence[Device]) -> list[tuple[Device, list[str]]]:
    """Each device that could be the run's first, with all the lanes that it would then hold."""
    alike = {lane_of(device) for device in devices if replace(need, id=None).is_met_by(device)}
    places = ((d, lanes_from(lane_of(d), need.count)) for d in devices if need.is_met_by(d))
    return [(device, lanes) for device, lanes in places if alike.issuperset(lanes)]
