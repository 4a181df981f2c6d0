"""Pages that cost the same however deep they lie, and do not shift when rows arrive."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Select, or_, tuple_
from sqlalchemy.orm import Session

from batchfit import BatchfitError
from batchfit._reports.resources import Page

_Item = TypeVar("_Item")


class CursorError(BatchfitError):
    pass


@dataclass(frozen=True)
class Listing:
    search: str | None = None
    # A column's name or `created`; with `-` in front, the largest comes first.
    sort: str = "-created"
    cursor: str | None = None
    limit: int = 50


def page(
    session: Session,
    table: Any,
    query: Select[Any],
    listing: Listing,
    convert: Callable[[Any], _Item],
) -> Page[_Item]:
    for word in (listing.search or "").split():
        columns = (table.name, table.model, table.device, getattr(table, "device_name", None))
        places = [c.icontains(word, autoescape=True) for c in columns if c is not None]
        if re.fullmatch("[0-9a-f]{6,32}", word):
            places.append(_id(table).startswith(word))
        query = query.where(or_(*places))
    name, is_falling = listing.sort.lstrip("-"), listing.sort.startswith("-")
    keys = [table.position] if name == "created" else [getattr(table, name), table.position]
    if listing.cursor is not None:
        last = tuple_(*_decode(listing.cursor, keys))
        query = query.where(tuple_(*keys) < last if is_falling else tuple_(*keys) > last)
    query = query.order_by(*(key.desc() if is_falling else key for key in keys))
    rows = session.scalars(query.limit(listing.limit + 1)).all()
    cursor = None
    if len(rows) > listing.limit:
        values = [getattr(rows[listing.limit - 1], key.key) for key in keys]
        cursor = base64.urlsafe_b64encode(json.dumps(values).encode()).decode().rstrip("=")
    return Page(items=[convert(row) for row in rows[: listing.limit]], next_cursor=cursor)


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
