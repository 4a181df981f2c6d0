"""Servers of the tests' own on loopback, and a guarded process that talks to them."""

import contextlib
import os
import socketserver
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import batchfit_probe
from batchfit_probe.guard.journal import Journal

REAL = b"the real checkpoint"
_DATE = "2020-01-01T00:00:00.000Z"


class _Store(BaseHTTPRequestHandler):
    """A stand-in for an object store or a web server: enough of S3 to read, put and delete."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    @property
    def key(self):
        return unquote(urlsplit(self.path).path)

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        headers |= {"Content_Length": len(body), "ETag": '"1"'}
        headers |= {"Last_Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        objects = self.server.objects
        if self.key.strip("/") == "bucket":
            prefix = parse_qs(urlsplit(self.path).query).get("prefix", [""])[0]
            entries = "".join(
                f"<Contents><Key>{key.removeprefix('/bucket/')}</Key><Size>{len(body)}</Size>"
                f"<LastModified>{_DATE}</LastModified></Contents>"
                for key, body in objects.items()
                if key.startswith(f"/bucket/{prefix}")
            )
            return self.answer(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())
        if (body := objects.get(self.key)) is None:
            return self.answer(404)
        if wanted := self.headers["Range"] or self.headers["x-ms-range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            part = body[int(first) : int(last or len(body)) + 1]
            span = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
            return self.answer(206, part, Content_Range=span)
        return self.answer(200, body)

    def change(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.received.append(f"{self.command} {self.key}")
        if self.command == "PUT":
            self.server.objects[self.key] = body
        elif self.command == "DELETE":
            self.server.objects.pop(self.key, None)
        reply = self.server.replies.get(self.key, b'{"from": "the server"}')
        self.answer(200, reply if self.command == "POST" else b"", Content_Type="application/json")

    do_HEAD = do_GET
    do_PUT = do_POST = do_PATCH = do_DELETE = change


class _Mail(socketserver.StreamRequestHandler):
    """A stand-in for a mail server, which keeps the messages that it is given."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb = line[:4].upper()
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                self.server.received.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 bye\r\n" if verb == b"QUIT" else b"250 OK\r\n")


@contextlib.contextmanager
def _serving(server):
    server.received = []
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


@contextlib.contextmanager
def object_store():
    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), _Store)) as server:
        server.objects, server.replies = {"/bucket/last.pt": REAL}, {}
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        yield server


def unix_socket_server(path):
    server = socketserver.ThreadingUnixStreamServer(str(path), _Store)
    server.objects, server.replies = {}, {}
    return _serving(server)


def mail_server():
    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Mail))


def run_guarded(folder, code, *, allowed=(), before="", path=None, **names):
    """Runs `code` in a guarded process, with `names` as its globals. Returns the journal.

    The process has dummy credentials and none of the user's, and never asks a metadata service.
    """
    (folder / "scratch").mkdir(exist_ok=True)
    script = [
        "from pathlib import Path",
        "from batchfit_probe.guard.journal import Journal",
        "from batchfit_probe.guard.network import guard_network",
        f"globals().update({names | {'REAL': REAL}!r})",
        before,
        f"guard_network({list(allowed)!r}, Journal(Path.cwd() / 'journal'), Path('scratch'))",
        textwrap.dedent(code),
    ]
    (folder / "script.py").write_text("\n".join(script))
    environment = {
        "PATH": os.pathsep.join(map(str, filter(None, [path, os.environ["PATH"]]))),
        "HOME": str(folder),
        "PYTHONPATH": str(Path(batchfit_probe.__file__).parents[1]),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_ENDPOINT": names.get("URL", "http://127.0.0.1:9"),
    }
    command = [sys.executable, "script.py"]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 180}
    result = subprocess.run(command, cwd=folder, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return Journal(folder / "journal")
