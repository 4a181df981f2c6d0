"""How an answer differs from the way that the user trains a model or runs a trainer today."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from batchfit._process.benches.step_trainer import TrainerPart
from batchfit._process.settings.base import (
    ACCUMULATION,
    DTYPE,
    LEARNING_RATE,
    SIZE,
    STEP_COUNT,
)
from batchfit._process.sources.text import Value
from batchfit._records.recommendation import Recommendation, SettingChange

IN_A_LOOP = {
    SIZE: "batch size",
    ACCUMULATION: "accumulation",
    DTYPE: "dtype",
    LEARNING_RATE: "learning rate",
}


class OwnValues(NamedTuple):
    """None where one is unknown."""

    size: int | None
    accumulation: int
    dtype: str | None
    learning_rate: float | None


def of_model(best: Recommendation, own: OwnValues) -> list[SettingChange]:
    return list(_changes(best, own, IN_A_LOOP))


def of_trainer(best: Recommendation, own: OwnValues, part: TrainerPart) -> list[SettingChange]:
    settings, rate = part.settings, own.learning_rate or 0
    fields = [place for place, value in settings.rates.items() if math.isclose(value, rate)]
    changes: list[SettingChange] = []
    for change in _changes(best, own, settings.places):
        places = fields if change.setting == LEARNING_RATE else []
        changes += [change._replace(where=place) for place in places] or [change]
    for place, value in part.counts(best.batch_size, best.accumulation_steps).items():
        before = part.own_count(place)
        changes.append(SettingChange(setting=STEP_COUNT, before=before, after=value, where=place))
    return changes


def _changes(
    best: Recommendation, own: OwnValues, places: Mapping[str, str]
) -> Iterator[SettingChange]:
    values: dict[str, tuple[Value | None, Value | None]] = {
        SIZE: (own.size, best.batch_size),
        ACCUMULATION: (own.accumulation, best.accumulation_steps),
        DTYPE: (own.dtype, best.dtype),
        LEARNING_RATE: (own.learning_rate, best.learning_rate),
        **{name: (None, value) for name, value in best.options.items()},
    }
    for name, (before, after) in values.items():
        if after is not None and after != before:
            where = places.get(name, name)
            yield SettingChange(setting=name, before=before, after=after, where=where)
