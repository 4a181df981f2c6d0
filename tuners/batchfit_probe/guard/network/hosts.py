"""Records the servers that a process connects to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchfit_probe.guard.network.gate import Destination, Gate, server_of
from batchfit_probe.hooks import after_import, wrap

_names: dict[str, str] = {}  # the name that each IP address was last looked up by


def named(address: object) -> Destination:
    """A socket's address, by name if it has one. A Unix socket counts as `localhost`."""
    if not isinstance(address, tuple):
        return Destination("localhost")
    host = _text(address[0])
    return Destination(_names.get(host, host), address[1])


def note_hosts(gate: Gate) -> None:
    # An audit hook would see the same connections, but Python also calls it for `id()`, frame
    # look-ups and other events that happen in every training step.
    after_import("socket", lambda socket: _watch_sockets(socket, gate))
    _watch_native_drivers(gate)


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _watch_sockets(socket: Any, gate: Gate) -> None:
    def getaddrinfo(original: Any, host: Any, *args: Any, **keys: Any) -> Any:
        found = original(host, *args, **keys)
        if host:
            _names.update({entry[4][0]: _text(host) for entry in found})
        return found

    def note(own: Any, address: object) -> None:
        if own.family in (socket.AF_INET, socket.AF_INET6):
            gate.note_host(named(address))

    def connect(original: Any, own: Any, address: object) -> Any:
        # Connecting a UDP socket sends nothing. Programs do it to learn their own address.
        if own.type == socket.SOCK_STREAM:
            note(own, address)
        return original(own, address)

    def sendto(original: Any, own: Any, *args: Any) -> Any:
        note(own, args[-1])
        return original(own, *args)

    wrap(socket, "getaddrinfo", getaddrinfo)
    wrap(socket.socket, "connect", connect)
    wrap(socket.socket, "connect_ex", connect)
    wrap(socket.socket, "sendto", sendto)


def _watch_native_drivers(gate: Gate) -> None:
    """These open their sockets in C."""

    def watch(module: str, owner: str, name: str, server: Callable[..., Destination]) -> None:
        def around(original: Any, *args: Any, **keys: Any) -> Any:
            result = original(*args, **keys)
            gate.note_host(server(result, *args, **keys))
            return result

        after_import(module, lambda found: wrap(getattr(found, owner, found), name, around))

    def postgres(info: Any) -> Destination:
        return Destination("localhost" if info.host.startswith("/") else info.host, info.port)

    def mysqlclient(_: None, own: Any, /, host: str = "", *__: Any, **___: Any) -> Destination:
        return Destination(host or "localhost", own.port)

    def mysql_connector(_: None, own: Any, /, **__: Any) -> Destination:
        return Destination(own.server_host, own.server_port)

    def grpc(_: object, /, target: str, *__: Any, **___: Any) -> Destination:
        return server_of("localhost" if target.startswith("unix") else target.rpartition("/")[2])

    watch("psycopg", "BaseConnection", "__init__", lambda _, own, *a, **k: postgres(own.info))
    watch("psycopg2", "", "_connect", lambda made, *a, **k: postgres(made.info))
    watch("MySQLdb.connections", "Connection", "__init__", mysqlclient)
    watch("mysql.connector.abstracts", "MySQLConnectionAbstract", "connect", mysql_connector)
    watch("grpc", "", "insecure_channel", grpc)
    watch("grpc", "", "secure_channel", grpc)
