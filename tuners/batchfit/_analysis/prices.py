"""What a result costs, and which of two is the better."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from batchfit._descriptor.names import DEVICE_KINDS, names_gpu
from batchfit._records.recommendation import Recommendation
from batchfit._search.objectives import OBJECTIVES
from batchfit._units import parse_price

Prices = float | Mapping[str, float] | None
HOURS_PER_YEAR = 8766
_Best = TypeVar("_Best", bound=Recommendation)


def price_of(prices: Prices, device: str, name: str) -> float | None:
    """The most specific entry wins: a GPU's name, then its id, then its kind."""
    if not isinstance(prices, Mapping):
        return prices
    kind = device.partition(":")[0]
    lowered = {key.strip().lower(): price for key, price in prices.items()}
    gpus = (key for key in lowered if key.partition(":")[0] not in ("gpu", *DEVICE_KINDS))
    named = sorted((key for key in gpus if names_gpu(key, name)), key=len)
    keys = [*reversed(named), device, kind, *(["gpu"] if kind != "cpu" else [])]
    return next((lowered[key] for key in keys if key in lowered), None)


def delivered_rate(best: Recommendation) -> float:
    """End to end where that was measured, since waiting for data is paid for too."""
    return (best.loader and best.loader.samples_per_second) or best._rate


def cost_per_million(price: float | None, rate: float) -> float | None:
    return None if price is None or not rate else price / 3600 * 1e6 / rate


def merit(best: Recommendation, objective: str) -> tuple[float, ...]:
    """Higher for the better of two devices' answers."""
    # Confirmation decides a near tie only.
    return OBJECTIVES[objective].merit(best), delivered_rate(best) * (1 if best.confirmed else 0.9)


def repriced(best: _Best, price: float | None, world_size: int) -> _Best:
    def cost_of(seconds: float | None) -> float | None:
        return None if price is None or seconds is None else price / 3600 * seconds * devices

    devices = best._devices if best.ranks else world_size
    baseline = best.baseline
    per_million = cost_per_million(price, delivered_rate(best) / best._devices)
    tokens = (best.tokens_per_second or 0) / (best._rate or 1) * delivered_rate(best)
    return best._replace(
        price_per_hour=price,
        cost_per_million_samples=per_million,
        cost_per_million_tokens=cost_per_million(price, tokens) if tokens else None,
        cost_per_epoch=cost_of(best.seconds_per_epoch),
        cost_per_run=cost_of(best.run_seconds),
        baseline=baseline and baseline._replace(cost_per_run=cost_of(baseline.run_seconds)),
    )


def hourly_prices(
    hourly: Iterable[str], purchases: Iterable[str], years: float
) -> dict[str, float]:
    """From `DEVICE=PRICE` texts. A purchase is spread over `years` of running without pause."""
    bought = {name: price / (years * HOURS_PER_YEAR) for name, price in map(_parse, purchases)}
    return bought | dict(map(_parse, hourly))


def _parse(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    if not name.strip():
        raise ValueError(f"expected DEVICE=PRICE, such as A100=1.20, got {text[:80]!r}")
    return name.strip(), parse_price(number)
