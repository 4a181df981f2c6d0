"""What the server would have answered to a stopped request, so that the script goes on."""

from __future__ import annotations

import json
import re
from typing import NamedTuple
from urllib.parse import urlencode

from batchfit_probe.guard.network.web.request import Request

# Marks a reply as made up, and says how to have the request sent.
STOPPED_HEADER = "X-Batchfit-Stopped"

_ETAG = '"00000000000000000000000000000000"'
_XML = {"Content-Type": "application/xml"}


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


def reply_to(request: Request, size: int) -> Reply:
    """`size` is the length of the whole body that the client tried to send."""
    if request.store in ("gcs", "azure") and _is_batch(request):
        reply = _batch(request)
    elif request.store == "gcs":
        reply = _gcs(request, size)
    else:
        reply = {"s3": _s3, "azure": _azure, None: _other}[request.store](request)
    added = {
        STOPPED_HEADER: request.place.remedy.encode("ascii", "replace").decode(),
        "Content-Length": str(len(reply.body)),
        "Connection": "close",
    }
    return reply._replace(headers=reply.headers | added)


def _json(content: object) -> Reply:
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(content).encode())


def _xml(root: str, content: str) -> Reply:
    return Reply(200, _XML, f"<{root}>{content}</{root}>".encode())


def _other(request: Request) -> Reply:
    if protocol := request.headers.get("smithy-protocol"):
        return Reply(200, {"smithy-protocol": protocol})
    if (operation := request.aws_operation) and "x-amz-target" not in request.headers:
        return _xml(f"{operation}Response", f"<{operation}Result/>")
    return _json({"ok": True})  # Slack's and Telegram's clients check this key


def _s3(request: Request) -> Reply:
    etag = f"<ETag>{_ETAG}</ETag>"
    if request.method == "DELETE":
        return Reply(204, {})
    if "uploads" in request.query:
        return _xml("InitiateMultipartUploadResult", "<UploadId>stopped</UploadId>")
    if "delete" in request.query:
        keys = re.findall(r"<Key>.*?</Key>", request.body)
        return _xml("DeleteResult", "".join(f"<Deleted>{key}</Deleted>" for key in keys))
    if "x-amz-copy-source" in request.headers:
        return _xml("CopyPartResult" if "uploadId" in request.query else "CopyObjectResult", etag)
    if request.method == "POST" and "uploadId" in request.query:
        return _xml("CompleteMultipartUploadResult", etag)
    # A client lists the checksums of the parts when it completes a multipart upload.
    algorithm = request.headers.get("x-amz-sdk-checksum-algorithm", "crc32").lower()
    return Reply(200, {"ETag": _ETAG, f"x-amz-checksum-{algorithm}": "AAAAAA=="})


def _azure(request: Request) -> Reply:
    headers = {"ETag": _ETAG, "Last-Modified": "Thu, 01 Jan 1970 00:00:00 GMT"}
    if request.method == "DELETE":
        return Reply(202, {})
    if "x-ms-copy-source" in request.headers and "comp" not in request.query:
        return Reply(202, headers | {"x-ms-copy-status": "success", "x-ms-copy-id": "stopped"})
    if request.query.get("comp") == "tags":
        return Reply(204, headers)
    updates = request.query.get("comp") in ("metadata", "properties", "tier")
    return Reply(200 if updates else 201, headers)


def _gcs(request: Request, size: int) -> Reply:
    if request.method == "DELETE":
        return Reply(204, {})
    name = request.object_name
    if request.query.get("uploadType") == "resumable" and "upload_id" not in request.query:
        query = urlencode({"uploadType": "resumable", "name": name, "upload_id": "stopped"})
        return Reply(200, {"Location": f"{request.url.partition('?')[0]}?{query}"})
    part = re.fullmatch(
        r"bytes (?:\d+-(\d+)|\*)/(\d+|\*)", request.headers.get("content-range", "")
    )
    if part and part[1] and (part[2] == "*" or int(part[1]) + 1 < int(part[2])):
        return Reply(308, {"Range": f"bytes=0-{part[1]}"})  # asks for the next part
    total = part[2] if part and part[2] != "*" else str(size)
    stored = {"name": name, "bucket": request.place.bucket, "size": total, "generation": "1"}
    for kind, checksum in re.findall(r"(\w+)=([^,]+)", request.headers.get("x-goog-hash", "")):
        stored["md5Hash" if kind == "md5" else kind] = checksum
    if "/rewriteTo/" in request.path:
        return _json({"done": True, "totalBytesRewritten": 0, "objectSize": 0, "resource": stored})
    return _json(stored)


def _is_batch(request: Request) -> bool:
    return request.path.startswith("/batch/") or request.query.get("comp") == "batch"


def _batch(request: Request) -> Reply:
    """One reply for each request inside, which in practice are deletions."""
    status = "202 Accepted" if request.store == "azure" else "204 No Content"
    count = len(re.findall(r"^[A-Z]+ \S+ HTTP/1", request.body, re.MULTILINE))
    names = re.findall(r"^Content-ID: *(\S+)", request.body, re.MULTILINE) or range(count)
    parts = [
        f"--batch\r\nContent-Type: application/http\r\nContent-ID: {name}\r\n\r\n"
        f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n\r\n"
        for name in names
    ]
    body = "".join(parts) + "--batch--\r\n"
    headers = {"Content-Type": "multipart/mixed; boundary=batch"}
    return Reply(202 if request.store == "azure" else 200, headers, body.encode())
