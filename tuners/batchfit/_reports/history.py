"""One name's results over time, in lines whose points can be compared."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from batchfit._descriptor.spec import Spec
from batchfit._records.fingerprint import work_keys
from batchfit._reports.comparison import is_sound
from batchfit._reports.places import device_labels, how_it_ran
from batchfit._reports.races import seeks_speed
from batchfit._reports.resources import StoredRecommendation
from batchfit._reports.values import flattened, shown

# As much as `check` and `diff` allow by default.
_SLOWDOWN = 0.1
_MOST_NAMED_KEYS = 3


@dataclass(frozen=True)
class Entry:
    """`rate` is with the user's loader as it was, where that was timed."""

    result: StoredRecommendation
    rate: float | None
    # Against the latest sound result before it.
    change: float | None
    is_slower: bool
    is_sound: bool


@dataclass(frozen=True)
class Line:
    """One work on one device, the newest first. The code may change along it."""

    label: str
    entries: list[Entry]


def lines_of(results: Sequence[StoredRecommendation], specs: Mapping[str, Spec]) -> list[Line]:
    """`results` come newest first, and `specs` are by job."""
    works = {job: flattened(work_keys(spec)) for job, spec in specs.items()}
    keys = sorted({key for work in works.values() for key in work} - {"mode", "model.source"})
    differing = [k for k in keys if len({json.dumps(w.get(k)) for w in works.values()}) > 1]
    has_other_models = len({result.model for result in results}) > 1
    # CI gives each run's machine a new name, so only those that recur are told apart.
    counts = Counter(result.host for result in results)
    lasting = [r if counts[r.host] > 1 else r._replace(host=None) for r in results]
    device = device_labels(lasting)
    groups = defaultdict(list)
    for result in lasting:
        work = works[result.job_id]
        parts = (
            result.model if has_other_models else "",
            device(result) + how_it_ran(result),
            result.mode if seeks_speed(result) else "learning",
            *(f"{key}: {shown(work.get(key))}" for key in differing[:_MOST_NAMED_KEYS]),
        )
        groups[", ".join(filter(None, parts)), json.dumps(work, sort_keys=True)].append(result)
    return [Line(label, list(_entries(own[::-1]))[::-1]) for (label, _), own in groups.items()]


def _entries(oldest_first: Sequence[StoredRecommendation]) -> Iterator[Entry]:
    earlier = None
    for result in oldest_first:
        fed = result.step and result.step.end_to_end_samples_per_second
        rate, change = fed or result.samples_per_second, None
        # A race's answer may run fewer samples a second on purpose.
        if earlier and rate and seeks_speed(result) and result.verdict != "inconclusive":
            was_fed = earlier.step and earlier.step.end_to_end_samples_per_second
            change = (fed / was_fed if fed and was_fed else result._rate / earlier._rate) - 1
        yield Entry(result, rate, change, (change or 0) < -_SLOWDOWN, is_sound(result))
        earlier = result if rate and is_sound(result) else earlier
