"""What lists call the place where a result was measured."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from batchfit._records.recommendation import Recommendation
from batchfit._reports.resources import StoredRecommendation

_Label = Callable[[StoredRecommendation], str]


def device_labels(results: Iterable[StoredRecommendation]) -> _Label:
    """The device, with its machine where several of these have one of that name."""
    hosts = defaultdict(set)
    for result in results:
        hosts[_device(result)].add(result.host)

    def label(result: StoredRecommendation) -> str:
        is_shared = len(hosts[name := _device(result)]) > 1
        return f"{name} on {result.host}" if is_shared and result.host else name

    return label


def how_it_ran(result: StoredRecommendation) -> str:
    """What follows the device's label."""
    return rank_count(result) + ("" if result.runtime == "native" else f" with {result.runtime}")


def rank_count(result: Recommendation) -> str:
    """As a clause to append; nothing for one process."""
    return f", {len(result.ranks)} ranks" if len(result.ranks) > 1 else ""


def _device(result: StoredRecommendation) -> str:
    """A Mac's CPU and GPU have one name."""
    return result.device_name + (" (GPU)" if result.device in ("mps", "metal") else "")
