"""The facts of an answer for several processes."""

from __future__ import annotations

from collections.abc import Iterator

from batchfit._records.recommendation import Recommendation
from batchfit._render.facts import Fact, as_milliseconds, shown
from batchfit._units import format_bytes


def answer_facts(best: Recommendation, world_size: int) -> Iterator[Fact]:
    if not best.setting_counts:
        return
    count = world_size if best.estimated else len(best.ranks)
    total = best.batch_size * count
    whose = f"the total of all ranks, {total}" if best.setting_counts == "all_ranks" else None
    yield Fact("Your setting is", whose or "one rank's batch", in_summary=True)
    steps = f" x {best.accumulation_steps} accumulation steps" * (best.accumulation_steps > 1)
    parts = f"{best.batch_size} x {count} ranks{steps}"
    yield Fact("Effective batch", str(total * best.accumulation_steps), parts, in_summary=True)
    for number, rank in enumerate(best.ranks):
        if rank.is_slowest:
            late = shown(
                1000 * (rank.behind_seconds or 0) or None, as_milliseconds, "{} behind in each pass"
            )
            yield Fact("Slowest rank", str(number), late, in_summary=True)


def each_rank(best: Recommendation) -> Iterator[Fact]:
    for number, rank in enumerate(best.ranks):
        rate = shown(rank.samples_per_second, form="{} samples/s")
        figures = ", ".join(filter(None, (rate, shown(rank.peak_memory_bytes, format_bytes))))
        yield Fact(f"Rank {number}", figures, f"on {rank.device}", in_summary=len(best.ranks) <= 4)
