"""What all records share."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), allow_inf_nan=False)


class Message(Record):
    """A warning, a piece of advice or an error. docs/codes.md lists the codes."""

    code: str
    message: str
