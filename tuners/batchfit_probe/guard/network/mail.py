"""Stops mail sent with smtplib. Connecting and logging in still reach the server."""

from __future__ import annotations

from typing import Any

from batchfit_probe.guard.network.gate import Gate
from batchfit_probe.guard.network.hosts import named
from batchfit_probe.hooks import after_import, wrap


def guard_mail(gate: Gate) -> None:
    def data(original: Any, client: Any, *args: Any, **keys: Any) -> Any:
        if client.sock is None or not gate.stops("MAIL", named(client.sock.getpeername())):
            return original(client, *args, **keys)
        client.rset()  # the server forgets the sender and the recipients
        return 250, b"OK"

    after_import("smtplib", lambda smtplib: wrap(smtplib.SMTP, "data", data))
