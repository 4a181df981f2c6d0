"""A race in words: its facts, and a small table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from batchfit._records.learning import Learning, LossCurve
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._units import counted, format_duration, format_loss

_ROLES = {"answer": "recommended", "baseline": "baseline", "tuned_baseline": "baseline's best rate"}
_OUTCOMES = {"behind": "stopped, far behind", "diverged": "diverged", "failed": "failed"}
_Fact = tuple[str, str | None, str | None]


def label(curve: LossCurve) -> str:
    return f"{_batch(curve)} at {curve.learning_rate:g}"


def remark(curve: LossCurve) -> str:
    """The baseline's own rate need not be called its best."""
    roles = (r for r in curve.roles if r != "tuned_baseline" or len(curve.roles) == 1)
    words = (*(_ROLES.get(role, role) for role in roles), _OUTCOMES.get(curve.outcome))
    return ", ".join(filter(None, words))


def trial_words(trial: Trial) -> str | None:
    if not (run := trial.training) or trial.learning_rate is None:
        return None
    words = f"race at learning rate {trial.learning_rate:g}"
    words += f", {run.accumulation_steps} accumulation steps" if run.accumulation_steps > 1 else ""
    words += f", repeat {run.repeat}" if run.repeat else ""
    if run.points and not run.diverged:
        last = run.points[-1]
        words += f": loss {format_loss(last.loss)} after {format_duration(last.seconds)}"
    return words


def answer_facts(best: Recommendation, race: Learning) -> Iterator[_Fact]:
    rate = best.learning_rate
    warmup = (
        f"after a warm-up of {counted(race.warmup_steps, 'step')}" if race.warmup_steps else None
    )
    yield "Learning rate", f"{rate:g}" if rate else None, warmup
    if race.target_loss is None or race.seconds_to_target is None:
        return
    before = race.baseline_seconds_to_target
    note = f"the baseline takes {format_duration(before)}" if before else "the baseline fell short"
    seconds = format_duration(race.seconds_to_target)
    yield f"Time to loss {format_loss(race.target_loss)}", seconds, note * (best.verdict == "use")
    yield _gain("Learns sooner by", race.speedup, race.speedup_interval)
    yield _gain("From the batch size", race.batch_size_speedup, race.batch_size_speedup_interval)


def race_facts(race: Learning) -> Iterator[_Fact]:
    yield "Each run trained", format_duration(race.race_seconds), "from the same weights"
    count = race.held_out_samples
    yield "Judged on", f"{count:,} held-out samples" if count else "the script's own losses", None
    yield (
        "Loss at the start",
        None if race.start_loss is None else format_loss(race.start_loss),
        None,
    )
    yield "The baseline's learning rate", f"{race.baseline_learning_rate:g}", None


def earlier_rival(race: Learning) -> str | None:
    """Why a setting that reached the target before the answer is not the answer."""

    def first_there(curve: LossCurve) -> float:
        seen = (point.seconds for point in curve.points if point.loss <= (race.target_loss or 0))
        return min(next(seen, math.inf), curve.seconds_to_target or math.inf)

    answer = next((curve for curve in race.curves if "answer" in curve.roles), None)
    if race.target_loss is None or answer is None:
        return None
    first = min([answer, *race.curves], key=first_there)
    if first is answer:
        return None
    why = (
        "its lead is not proven" if first.seconds_to_target else "not in every run, or not to stay"
    )
    return f"{label(first)} got there first, but {why}."


def table(race: Learning, most: int | None) -> list[tuple[str, LossCurve | None]]:
    """Aligned lines, each with its curve."""
    rows, curves = cells(race, most)
    widths = [max(len(row[index]) for row in rows) for index in range(5)]
    lines = (
        "  ".join([*(c.rjust(w) for c, w in zip(row, widths, strict=False) if w), row[-1]]).rstrip()
        for row in rows
    )
    return list(zip(lines, [None, *curves], strict=True)) if curves else []


def cells(race: Learning, most: int | None) -> tuple[list[tuple[str, ...]], list[LossCurve]]:
    """The headings and a row for each curve. With `most`, the roles and each batch's best rate."""
    curves = _few(race.curves, most) if most else race.curves
    curves = sorted(curves, key=lambda c: (c.batch_size * c.accumulation_steps, c.learning_rate))
    target = "" if race.target_loss is None else f"to {format_loss(race.target_loss)}"
    end = f"loss at {format_duration(race.race_seconds)}"
    rows: list[tuple[str, ...]] = [("batch", "learning rate", end, target, "runs", "")]
    for curve in curves:
        loss = curve.final_loss if curve.outcome == "finished" else None
        seconds = format_duration(curve.seconds_to_target) if curve.seconds_to_target else "-"
        figures = "-" if loss is None else format_loss(loss), seconds * bool(target)
        rows.append(
            (_batch(curve), f"{curve.learning_rate:g}", *figures, str(curve.runs), remark(curve))
        )
    return rows, curves


def _few(curves: Sequence[LossCurve], most: int) -> list[LossCurve]:
    def order(curve: LossCurve) -> tuple[bool, bool, float]:
        loss = math.inf if curve.final_loss is None else curve.final_loss
        return not curve.roles, curve.runs == 1, loss

    kept: list[LossCurve] = []
    for curve in sorted(curves, key=order):
        if curve.roles or all(_batch(curve) != _batch(other) for other in kept):
            kept.append(curve)
    # Where only one batch raced, its other rates are all that there is to show.
    others = [c for c in sorted(curves, key=order) if c not in kept] if len(kept) < 3 else []
    return [*kept, *others][:most]


def _batch(curve: LossCurve) -> str:
    return f"{curve.batch_size}" + (
        f" x {curve.accumulation_steps}" if curve.accumulation_steps > 1 else ""
    )


def _gain(name: str, ratio: float | None, interval: tuple[float, float] | None) -> _Fact:
    bounds = "between {:.2f}x and {:.2f}x".format(*interval) if interval else None
    return name, f"{ratio:.2f}x" if ratio else None, bounds
