"""A bucket that the guests reach with the real gcloud. The gate is at the write that makes a backup count."""

import io
import re
import tarfile
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from fleetmend.simulator.gce.storage import Storage
from tests.chaos.evidence import Backup
from tests.chaos.gate import AGAIN, DROP
from tests.chaos.plan import AFTER, BEFORE

_COMMIT = re.compile(r"/rewriteTo/b/backups/o/(?P<location>ssd/(?P<vm>[^/]+)-\d+/[^/]+)/manifest\.json$")


class GatedBucket(Storage):
    url = "gs://backups/ssd"

    def __init__(self, gate):
        super().__init__()
        self._gate, self._bucket, self._committed = gate, self.add_bucket("backups"), {}
        self._server.handle_error = lambda *_: None  # connections are dropped on purpose

    def answer(self, path, request):
        if not (commit := _COMMIT.search(unquote(path))):
            return super().answer(path, request)
        if (verdict := self._gate.meet(commit["vm"], "commit", BEFORE)) is None:
            if (reply := super().answer(path, request)).status >= 300:
                return reply
            self._committed[commit["vm"], commit["location"]] = time.time()
            verdict = self._gate.meet(commit["vm"], "commit", AFTER)
        if verdict == DROP:
            raise ConnectionAbortedError
        if isinstance(verdict, int):
            error = {"error": {"code": verdict, "message": "injected failure"}}
            return replace(super().answer("/", request), body=error, status=verdict)
        return super().answer(path, request) if verdict == AGAIN else reply

    def backups_of(self, vm):
        for (name, location), at in self._committed.items():
            if name == vm.name:
                yield Backup(at, dict(self._files_in(location)))

    def _files_in(self, location):
        for name, piece in self._bucket.objects.items():
            if name.startswith(f"{location}/data/files-"):
                with tarfile.open(fileobj=io.BytesIO(piece)) as archive:
                    yield from ((str(Path("/", each.name)), archive.extractfile(each).read()) for each in archive)
