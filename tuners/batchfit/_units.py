"""Reads quantities the way people type them, and writes them the way people read them."""

from __future__ import annotations

import math
import re
from decimal import Decimal

MIB = 2**20
GIB = 2**30

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_BYTES = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
    )
    for name in names.split()
}


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a number, got {_shorten(value)}")
    text = str(value).strip().lower()
    if len(text) > 64:
        raise ValueError(f"expected a number, got {_shorten(value)}")
    if "," in text:
        raise ValueError(
            f"a comma in {value!r} could mark thousands or decimals; "
            "leave out separators and use a point for decimals"
        )
    return re.sub(r"(?<=\d)_(?=\d)", "", text)


def _shorten(value: object) -> str:
    return text if len(text := repr(value)) <= 40 else text[:37] + "..."


def parse_number(value: object) -> float:
    text = _text(value)
    if not re.fullmatch(_NUMBER, text) or not math.isfinite(float(text)):
        raise ValueError(f"expected a number, got {value!r}")
    return float(text)


def parse_int(value: object) -> int:
    if type(value) is int:
        return value
    number = parse_number(value)
    if not number.is_integer():
        raise ValueError(f"expected a whole number, got {value!r}")
    return int(number)


def number_if_any(value: object) -> object:
    try:
        number = parse_number(value)
    except ValueError:
        return value
    return int(number) if number.is_integer() else number


def parse_share(value: object) -> float:
    """`0.1` or `10%`."""
    text = _text(value)
    share = parse_number(text[:-1]) / 100 if text.endswith("%") else parse_number(value)
    if not 0 <= share < 1:
        raise ValueError(f"expected a share from 0 to below 1, such as 0.1 or 10%; got {value!r}")
    return share


def parse_bytes(value: object) -> int:
    """`8GiB`, `8 GB` or a number of bytes."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", _text(value))
    if match and match[2] in set("kmgt"):
        unit = match[2].upper()
        raise ValueError(
            f"{value!r} could be decimal or binary; write {match[1]}{unit}B or {match[1]}{unit}iB"
        )
    if not match or match[2] not in _BYTES:
        raise ValueError(f"expected a size such as 8GiB or 500MB, got {value!r}")
    size = parse_number(match[1]) * _BYTES[match[2]]
    if not MIB <= size < 2**60:
        raise ValueError(f"{value!r} is {size:.6g} bytes; give a size with its unit, such as 8GiB")
    return round(size)


def parse_seconds(value: object) -> float:
    """`90`, `90s`, `2m` or `1h 30m`."""
    text = _text(value)
    if re.fullmatch(_NUMBER, text):
        return parse_number(text)
    part = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
    parts = re.findall(part, text)
    if not re.fullmatch(f"(?:{part})+", text) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"expected a duration such as 90s, 2m or 1h30m, got {value!r}")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def parse_milliseconds(value: object) -> float:
    """`50`, `50ms` or `0.05s`."""
    text = _text(value)
    return parse_number(text) if re.fullmatch(_NUMBER, text) else 1000 * parse_seconds(value)


def parse_price(value: object) -> float:
    """`1.20` or `$1.20`, in any one currency."""
    price = parse_number(value.strip().strip("$€£") if isinstance(value, str) else value)
    if not 0 <= price < 1e12:
        raise ValueError(f"expected a price such as 1.20, got {value!r}")
    return price


def parse_shape(value: object) -> list[int]:
    """`[3, 224, 224]`, `3x224x224`, `(3, 224, 224)` or one number."""
    if isinstance(value, str | list | tuple) and len(value) > 200:
        raise ValueError(f"expected a shape such as 3x224x224, got {_shorten(value)}")
    if isinstance(value, str):
        parts = re.split(r"\s*[xX\u00d7*,]\s*|\s+", value.strip().strip("[]()").strip(" ,"))
        value = [] if parts == [""] else parts
    return [parse_int(part) for part in (value if isinstance(value, list | tuple) else [value])]


def format_bytes(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.2f} GiB"
    return f"{size / MIB:.0f} MiB" if size >= 10 * MIB else f"{format_rate(size / 1024)} KiB"


def format_rate(rate: float) -> str:
    """Three figures or the whole number, and never an exponent."""
    return f"{rate:,.0f}" if rate >= 99.95 else f"{Decimal(f'{rate:.3g}'):f}"


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{format_rate(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def format_time_limit(seconds: float) -> str:
    """As it is typed, rounded up."""
    return f"{math.ceil(seconds / 60)}m" if seconds >= 60 else f"{math.ceil(seconds)}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_loss(loss: float) -> str:
    return f"{loss:.3g}" if abs(loss) < 1 else f"{loss:.4g}"
