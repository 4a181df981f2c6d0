"""Which devices a queued run can use."""

from __future__ import annotations

from dataclasses import dataclass, replace

from batchfit._records.environment import Device


@dataclass(frozen=True)
class Need:
    """What a device must be for a run to use it."""

    kind: str
    name: str
    framework: str
    interpreter: str | None = None
    # Set when the descriptor asks for a GPU by its number.
    id: str | None = None
    # Set once there are trials, which hold only for hardware and software that are alike.
    likeness: str | None = None
    # How many such GPUs it holds on one node, with numbers that follow each other.
    count: int = 1

    @classmethod
    def of(cls, device: Device, interpreter: str | None = None, is_exact: bool = False) -> Need:
        return cls(
            device.kind, device.name, device.framework, interpreter, device.id if is_exact else None
        )

    def is_met_by(self, device: Device) -> bool:
        is_same_kind = (device.kind, device.name) == (self.kind, self.name)
        return (
            is_same_kind
            and self.id in (None, device.id)
            and self.likeness in (None, _likeness(device))
        )

    def tied_to(self, device: Device) -> Need:
        return replace(self, likeness=_likeness(device))

    @property
    def label(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.id or self.kind} ({self.name})"

    @property
    def absence(self) -> str:
        like = f" like the one it began on ({self.likeness})" if self.likeness else ""
        several = f"{self.count} of " if self.count > 1 else ""
        return (
            f"no node has {several}{self.id or self.kind} ({self.name}) with {self.framework}{like}"
        )


def _likeness(device: Device) -> str:
    size = f"{device.threads} threads"
    if device.kind != "cpu":
        size = f"{round((device.total_memory_bytes or 0) / 2**30)} GiB"
    return f"{device.framework} {device.framework_version}, {size}"
