"""As much of Cloud Storage's JSON API as `gcloud storage` needs to copy, list and delete, in memory, on loopback.

It checks checksums and preconditions, and refuses any route or parameter that it does not know.
It has no versioning and no composite objects, and takes any token for a good one.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_PAGE = 5
_PARAMETERS = {
    *("alt", "delimiter", "fields", "generation", "ifGenerationMatch", "includeFoldersAsPrefixes"),
    *("maxBytesRewrittenPerCall", "sourceGeneration"),
    *("maxResults", "name", "pageToken", "prefix", "projection", "uploadType", "upload_id", "versions"),
}
_ROUTE = re.compile(
    r"(/upload|/download|/resumable/upload)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]+))?(?:/rewriteTo/b/\2/o/([^/]+))?"
)


@dataclass
class Bucket:
    objects: dict[str, bytes] = field(default_factory=dict)
    writes: list[str] = field(default_factory=list)
    """The name of each object that was written, in order."""
    read_only: bool = False
    public: bool = False
    """Whether it can be read with no token."""
    corrupt_next: int = 0
    """How many of the coming uploads are damaged after they have been acknowledged."""

    def generation(self, name: str) -> str:
        return str(self.writes.count(name) if name in self.objects else 0)


@dataclass
class _Request:
    method: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes


@dataclass
class _Reply:
    body: dict[str, Any] | bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = _Reply({"error": {"code": status, "message": message}}, status)


class Storage:
    def __init__(self) -> None:
        self.buckets: dict[str, Bucket] = {}
        self._uploads: dict[str, tuple[dict[str, Any], dict[str, str], bytearray]] = {}
        self._lock = threading.Lock()
        self._server = _Server(self)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True)
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def add_bucket(self, name: str) -> Bucket:
        return self.buckets.setdefault(name, Bucket())

    def environment(self, config_dir: Path) -> dict[str, str]:
        """Variables that keep a guest's gcloud on this server, and away from every other."""
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"http://{self.address}/storage/v1/",
            "CLOUDSDK_AUTH_ACCESS_TOKEN": "simulated",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "True",
            "CLOUDSDK_CONFIG": str(config_dir),
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "False",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "True",
            "GCE_METADATA_HOST": self.address,
            "GCE_METADATA_IP": self.address,
            "GCE_METADATA_ROOT": self.address,
        }

    def answer(self, path: str, request: _Request) -> _Reply:
        try:
            with self._lock:
                return self._route(path, request)
        except _Refusal as refusal:
            return refusal.reply

    def _route(self, path: str, request: _Request) -> _Reply:
        route = _ROUTE.fullmatch(path)
        if not route:
            raise _Refusal(404, "Not Found")
        if unknown := request.query.keys() - _PARAMETERS:
            raise _Refusal(400, f"Unknown parameters: {sorted(unknown)}")
        service, bucket, objects, name, copy = route.groups("")
        if bucket not in self.buckets:
            raise _Refusal(404, "The specified bucket does not exist.")
        state = self.buckets[bucket]
        if "authorization" not in request.headers and not (state.public and request.method == "GET"):
            raise _Refusal(401, "Anonymous caller does not have storage.objects.get access to the object.")
        if copy or request.method == "DELETE":
            return self._copy_or_delete(bucket, unquote(name), unquote(copy), request)
        if service.endswith("/upload") and request.method != "GET":
            return self._upload(bucket, request)
        if request.method != "GET" or (name and not objects):
            raise _Refusal(400, f"{request.method} {path} is not simulated.")
        if name:
            return self._get(bucket, unquote(name), request)
        return _Reply(self._list(bucket, request.query) if objects else {"name": bucket})

    def _get(self, bucket: str, name: str, request: _Request) -> _Reply:
        data = self.buckets[bucket].objects.get(name)
        if data is None:
            raise _Refusal(404, f"No such object: {bucket}/{name}")
        if request.query.get("alt") != "media":
            return _Reply(self._describe(bucket, name))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not wanted or not data:
            return _Reply(data)
        first, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
        return _Reply(data[first : last + 1], 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"})

    def _copy_or_delete(self, bucket: str, name: str, copy: str, request: _Request) -> _Reply:
        state = self.buckets[bucket]
        if state.read_only:
            raise _Refusal(403, "The caller does not have storage.objects.create access to the object.")
        if name not in state.objects:
            raise _Refusal(404, f"No such object: {bucket}/{name}")
        if not copy:
            del state.objects[name]
            return _Reply(status=204)
        size, stored = (
            str(len(state.objects[name])),
            self._store(bucket, {"name": copy}, request.query, state.objects[name]),
        )
        return _Reply({"done": True, "objectSize": size, "totalBytesRewritten": size, "resource": stored.body})

    def _list(self, bucket: str, query: dict[str, str]) -> dict[str, Any]:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        is_folder = {}
        for name in self.buckets[bucket].objects:
            if name.startswith(prefix):
                head, cut, _ = name[len(prefix) :].partition(delimiter or "\n")
                is_folder[prefix + head + cut] = bool(cut)
        names = sorted(name for name in is_folder if name > query.get("pageToken", ""))
        page = names[:_PAGE]
        return {
            "items": [self._describe(bucket, name) for name in page if not is_folder[name]],
            "prefixes": [name for name in page if is_folder[name]],
            **({"nextPageToken": page[-1]} if names[_PAGE:] else {}),
        }

    def _upload(self, bucket: str, request: _Request) -> _Reply:
        if self.buckets[bucket].read_only:
            raise _Refusal(403, "The caller does not have storage.objects.create access to the object.")
        if "upload_id" in request.query:
            return self._continue_upload(bucket, request)
        if request.query.get("uploadType") == "multipart":
            boundary = request.headers["content-type"].partition("boundary=")[2].strip("'\"").encode()
            parts = request.body.split(b"--" + boundary)[1:3]
            newline = b"\r\n" if parts[0].startswith(b"\r\n") else b"\n"
            metadata, data = (part.partition(newline * 2)[2].removesuffix(newline) for part in parts)
            return self._store(bucket, json.loads(metadata), request.query, data)
        if request.query.get("uploadType") != "resumable":
            raise _Refusal(400, "Only multipart and resumable uploads are simulated.")
        upload_id = str(len(self._uploads))
        self._uploads[upload_id] = (json.loads(request.body), request.query, bytearray())
        url = f"http://{self.address}/upload/storage/v1/b/{bucket}/o?upload_id={upload_id}"
        return _Reply(headers={"Location": url})

    def _continue_upload(self, bucket: str, request: _Request) -> _Reply:
        metadata, query, data = self._uploads[request.query["upload_id"]]
        part = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers.get("content-range", ""))
        if not part or int(part[1] or len(data)) != len(data):
            raise _Refusal(400, "Content-Range does not continue the upload.")
        data += request.body
        if part[2] == str(len(data)):
            return self._store(bucket, metadata, query, bytes(data))
        return _Reply(status=308, headers={"Range": f"bytes=0-{len(data) - 1}"} if data else {})

    def _store(self, bucket: str, metadata: dict[str, Any], query: dict[str, str], data: bytes) -> _Reply:
        name, state = query.get("name") or metadata["name"], self.buckets[bucket]
        if len(name.encode()) > 1024 or re.search(r"[\r\n]", name):
            raise _Refusal(400, "The specified object name is not valid.")
        if query.get("ifGenerationMatch") not in (None, state.generation(name)):
            raise _Refusal(412, "At least one of the pre-conditions you specified did not hold.")
        if metadata.get("md5Hash") not in (None, _md5(data)):
            raise _Refusal(400, "Provided MD5 hash doesn't match calculated MD5 hash.")
        state.objects[name] = data
        state.writes.append(name)
        reply = _Reply(self._describe(bucket, name))
        if state.corrupt_next and data:
            state.corrupt_next -= 1
            state.objects[name] = bytes([data[0] ^ 1]) + data[1:]
        return reply

    def _describe(self, bucket: str, name: str) -> dict[str, Any]:
        data = self.buckets[bucket].objects[name]
        url = f"http://{self.address}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        return {
            "kind": "storage#object",
            "bucket": bucket,
            "name": name,
            "generation": self.buckets[bucket].generation(name),
            "metageneration": "1",
            "size": str(len(data)),
            "md5Hash": _md5(data),
            "etag": _md5(data),
            "mediaLink": url,
        }


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, storage: Storage) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.storage = storage


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _serve(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = _Request(self.command, dict(parse_qsl(url.query)), headers, body)
        reply = self.server.storage.answer(url.path, request)
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        kind = "application/octet-stream" if isinstance(reply.body, bytes) else "application/json"
        self.send_response(reply.status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(data)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: object) -> None:
        pass
