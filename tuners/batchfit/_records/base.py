"""What all records share."""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

# Every number in a report lies below this, or the report is refused when it is read.
LARGEST_NUMBER = 1e30


class Record(BaseModel):
    """Immutable. The text under each field is its description in OpenAPI."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    def _replace(self, **changes: Any) -> Self:
        """A changed copy. Unlike `model_copy`, it validates."""
        return type(self)(**{**dict(self), **changes})


class Message(Record):
    """A warning, a piece of advice or an error."""

    code: str
    """For programs; docs/reference.md lists them."""
    message: str
    """For people: what was seen, and what to do."""
