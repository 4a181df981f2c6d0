"""Pages that cost the same however deep they lie, and do not shift when rows arrive."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Select, func, or_, tuple_
from sqlalchemy.orm import Session

from batchfit import BatchfitError
from batchfit._reports.resources import Page
from batchfit_service._storage.tables import folded

_Item = TypeVar("_Item")
_SORT_KEYS = {"name": "title_key", "model": "model_sort_key"}
_BEYOND_ANY_RATE = 1e300


class CursorError(BatchfitError):
    """The cursor is not one that a page gave."""


@dataclass(frozen=True)
class Listing:
    """Which page of a list is wanted."""

    search: str | None = None
    # A column's name or `created`; with `-` in front, the largest comes first.
    sort: str = "-created"
    cursor: str | None = None
    limit: int = 50
    # Whether to count the rows of all pages.
    counts: bool = False
    # For a numbered page; a cursor takes its place.
    offset: int = 0


def page(
    session: Session,
    table: Any,
    query: Select[Any],
    listing: Listing,
    convert: Callable[[Any], _Item],
) -> Page[_Item]:
    for word in folded(listing.search).split():
        places = [table.search_key.contains(word, autoescape=True)]
        if re.fullmatch("[0-9a-f]{6,32}", word):
            places.append(_id(table).startswith(word))
        query = query.where(or_(*places))
    name, is_falling = listing.sort.lstrip("-"), listing.sort.startswith("-")
    name = _SORT_KEYS.get(name, name)
    total = None
    if listing.counts:
        total = session.scalar(query.with_only_columns(func.count(table.position)))
    keys = [table.position] if name == "created" else [getattr(table, name), table.position]
    # By code point, as SQLite does; a server's locale would pass over spaces and signs.
    is_worded = name in _SORT_KEYS.values() and session.get_bind().dialect.name != "sqlite"
    order = [keys[0].collate("C"), *keys[1:]] if is_worded else list(keys)
    # A row without a rate holds 0, and comes last in either direction.
    if is_rising_rate := listing.sort == "samples_per_second":
        order[0] = func.coalesce(func.nullif(keys[0], 0), _BEYOND_ANY_RATE)
    query = query.order_by(*(key.desc() if is_falling else key for key in order))
    if listing.cursor is None:
        query = query.offset(listing.offset)
    else:
        place, mark = tuple_(*order), tuple_(*_decode(listing.cursor, keys))
        query = query.where(place < mark if is_falling else place > mark)
    # One more than a page shows that another follows.
    rows = session.scalars(query.limit(listing.limit + 1)).all()
    cursor = None
    if len(rows) > listing.limit:
        values = [getattr(rows[listing.limit - 1], key.key) for key in keys]
        if is_rising_rate:
            values[0] = values[0] or _BEYOND_ANY_RATE
        cursor = _encode(values)
    result: Page[_Item] = Page(items=list(map(convert, rows[: listing.limit])), next_cursor=cursor)
    result._total = total
    return result


def _encode(values: list[Any]) -> str:
    return base64.urlsafe_b64encode(json.dumps(values).encode()).decode().rstrip("=")


def _id(table: Any) -> Any:
    return table.job_id if hasattr(table, "job_id") else table.id


def _decode(cursor: str, keys: list[Any]) -> list[Any]:
    try:
        values = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        if [type(value) for value in values] == [key.type.python_type for key in keys]:
            first, text = values[0], str(values[0])
            is_storable = "\0" not in text and text.encode() is not None
            if is_storable and 0 <= values[-1] < 2**31 and (first == text or math.isfinite(first)):
                return list(values)
    except (ValueError, TypeError, RecursionError):
        pass
    raise CursorError("cursor: pass a page's next_cursor as it is, with the same sort")
