"""Stops writes over FTP (ftplib) and SFTP (paramiko), which fsspec also uses for these."""

from __future__ import annotations

import functools
from typing import Any

from batchfit_probe.guard.network.discarding import DiscardingFile, discarding_socket
from batchfit_probe.guard.network.gate import Destination, Gate
from batchfit_probe.guard.network.hosts import named
from batchfit_probe.hooks import after_import, wrap

_FTP_UPLOADS = ("STOR", "STOU", "APPE")
_FTP_REPLIES = {
    **dict.fromkeys(("DELE", "RMD", "XRMD", "RNTO", "SITE", "MFMT"), "250 OK"),
    **dict.fromkeys(("MKD", "XMKD"), "257 OK"),
    "RNFR": "350 OK",
}
_SFTP_CHANGES = (
    *("remove", "unlink", "rename", "posix_rename", "mkdir", "rmdir", "symlink"),
    *("chmod", "chown", "utime", "truncate"),
)


def guard_ftp(gate: Gate) -> None:
    after_import("ftplib", functools.partial(_guard_ftplib, gate))
    after_import("paramiko", functools.partial(_guard_paramiko, gate))


def _guard_ftplib(gate: Gate, ftplib: Any) -> None:
    def verb(command: str) -> str:
        return command.partition(" ")[0].upper()

    def stops(client: Any, command: str) -> bool:
        return gate.stops(verb(command), Destination(client.host, client.port))

    def send(original: Any, client: Any, cmd: str) -> Any:
        if verb(cmd) in _FTP_REPLIES and stops(client, cmd):
            return _FTP_REPLIES[verb(cmd)]
        return original(client, cmd)

    def transfer(original: Any, client: Any, cmd: str, rest: object = None) -> Any:
        if verb(cmd) not in _FTP_UPLOADS or not stops(client, cmd):
            return original(client, cmd, rest)
        client.putcmd("NOOP")  # the caller takes its reply for the end of the transfer
        return discarding_socket(), None

    wrap(ftplib.FTP, "sendcmd", send)
    wrap(ftplib.FTP, "voidcmd", send)
    wrap(ftplib.FTP, "ntransfercmd", transfer)
    wrap(ftplib.FTP_TLS, "ntransfercmd", transfer)


class _SftpFile(DiscardingFile):
    def set_pipelined(self, pipelined: bool = True) -> None:
        """Part of paramiko's file interface. There are no replies to wait for here."""


def _guard_paramiko(gate: Gate, paramiko: Any) -> None:
    def stops(client: Any) -> bool:
        return gate.stops("SFTP", named(client.get_channel().getpeername()))

    def change(original: Any, client: Any, *args: Any, **keys: Any) -> Any:
        return None if stops(client) else original(client, *args, **keys)

    def put(original: Any, client: Any, *args: Any, **keys: Any) -> Any:
        return paramiko.SFTPAttributes() if stops(client) else original(client, *args, **keys)

    def open_file(
        original: Any, client: Any, filename: Any, mode: str = "r", bufsize: int = -1
    ) -> Any:
        if set(mode) & set("wax+") and stops(client):
            return _SftpFile()
        return original(client, filename, mode, bufsize)

    for name in _SFTP_CHANGES:
        wrap(paramiko.SFTPClient, name, change)
    wrap(paramiko.SFTPClient, "putfo", put)
    wrap(paramiko.SFTPClient, "open", open_file)
    wrap(paramiko.SFTPClient, "file", open_file)
