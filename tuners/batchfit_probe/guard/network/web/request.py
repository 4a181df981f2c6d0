"""An HTTP request as any client makes it, and the object store that it is meant for."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from batchfit_probe.guard.network.gate import Destination, server_of

# Enough for a list of a thousand objects to delete. Only files are longer.
BODY_LIMIT = 1 << 20

_GCS_PATH = re.compile(
    r"(?:/upload|/batch|/resumable/upload)?/storage/v1(?:/b/([^/]+))?(?:/o/(.+))?"
)
_GCS_COPY_SOURCE = re.compile(r"/b/[^/]+/o/.+/(?:copyTo|rewriteTo)(?=/b/)")
_BUCKET_HOST = re.compile(
    r"(.+?)\.(?:(?:s3|oss|cos|obs)[.-].+\..+|s3express-.+|storage\.googleapis\.com"
    r"|\w+\.digitaloceanspaces\.com|\w+\.r2\.cloudflarestorage\.com)"
)
_S3_SIGNATURES = {"X-Amz-Signature", "AWSAccessKeyId", "X-Goog-Signature", "GoogleAccessId"}


class Request:
    """`body` is the start of the body, or empty if reading it would use it up."""

    def __init__(self, method: str, url: str, headers: Mapping[Any, Any], body: object) -> None:
        parts = urlsplit(url)
        self.method = method.upper()
        self.url = url
        self.server = server_of(url)
        self.path = parts.path
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.headers = {_text(name).lower(): _text(value) for name, value in headers.items()}
        self.body = _text(body.getvalue() if isinstance(body, io.BytesIO) else body)

    @property
    def store(self) -> Literal["s3", "gcs", "azure"] | None:
        """Told from the request itself, because any host can serve these protocols."""
        if _GCS_PATH.match(self.path):
            return "gcs"
        if "x-ms-version" in self.headers or {"sv", "sig"} <= self.query.keys():
            return "azure"
        signature = self.headers.get("authorization", "")
        if signature.startswith("AWS4"):
            return "s3" if re.search(r"/s3[\w-]*/aws4_request", signature) else None
        unsigned = "amz-sdk-invocation-id" in self.headers and (
            self.method != "POST" or self.query.keys() & {"uploads", "uploadId", "delete", "select"}
        )
        if (
            unsigned
            or signature.startswith("AWS ")
            or self.query.keys() & _S3_SIGNATURES
            or self.server.host == "storage.googleapis.com"
            or _BUCKET_HOST.fullmatch(self.server.host)
        ):
            return "s3"
        return None

    @property
    def place(self) -> Destination:
        """Has a path only in an object store. A webhook's path is its password."""
        if self.store is None:
            return self.server
        path = unquote(self.path)
        if found := _GCS_PATH.match(_GCS_COPY_SOURCE.sub("", self.path)):
            # A batch names its bucket only in the requests that it holds.
            inside = set(re.findall(r"/b/([^/\s]+)/o/", self.body))
            bucket = found[1] or (inside.pop() if len(inside) == 1 else "")
            path = f"/{bucket}/{unquote(found[2] or '') or self.object_name}"
        elif found := _BUCKET_HOST.fullmatch(self.server.host):
            bucket = found[1]
        else:
            bucket = path.lstrip("/").partition("/")[0]
        return self.server._replace(path=path, bucket=bucket or None)

    @property
    def object_name(self) -> str:
        """Of an upload to Google Cloud Storage."""
        found = re.search(r'"name": ?"([^"]*)"', self.body[:4096])
        return self.query.get("name") or (found[1] if found else "")

    @property
    def aws_operation(self) -> str | None:
        """For the AWS services that take every call as a POST."""
        if target := self.headers.get("x-amz-target"):
            return target.rpartition(".")[2]
        if "smithy-protocol" in self.headers:
            return self.path.rpartition("/")[2]
        found = re.match(r"Action=(\w+)&Version=", self.body)
        return found[1] if found else None


def _text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value[:BODY_LIMIT].decode(errors="replace")
    return str(value)[:BODY_LIMIT] if isinstance(value, str | int) else ""
