"""What the API server says it was asked, which no client can misreport."""

import json
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from fleetmend.simulator.cluster.api import Json

ACCOUNTS_NAMESPACE = "kube-system"
WRITE_VERBS = frozenset({"create", "update", "patch", "delete", "deletecollection"})
ANSWER_SECONDS = 5


def policy(unrecorded: str) -> Json:
    marked = [{"group": "", "resources": ["nodes", "configmaps"]}]
    rules = [
        {"level": "None", "users": [unrecorded, "system:apiserver"]},
        {"level": "RequestResponse", "verbs": ["create", "update", "patch"], "resources": marked},
        {"level": "Metadata"},
    ]
    return {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}


@dataclass(frozen=True)
class AuditEntry:
    """What a request does not have, such as the name in a list, is empty."""

    user: str
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    uri: str
    code: int
    """0 while there is no answer."""
    time: float
    sent: Any = field(default=None, repr=False, compare=False)
    """The body of a write to a node or a ConfigMap."""
    result: Any = field(default=None, repr=False, compare=False)
    """That object after the write, or the Status that refused it."""


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._entries: dict[tuple[str, str], AuditEntry] = {}
        self._lock = threading.Lock()

    def entries(self, user: str) -> list[AuditEntry]:
        """In order of arrival."""
        with self._lock:
            self._read()
            # An arrival is logged before it is served, but a client can have its answer before that is logged.
            wanted = [key for key, entry in self._entries.items() if entry.user == user]
            deadline = time.monotonic() + ANSWER_SECONDS
            while not all(self._entries[key].code for key in wanted) and time.monotonic() < deadline:
                time.sleep(0.005)
                self._read()
            return [self._entries[key] for key in wanted]

    def forget(self) -> None:
        with self._lock:
            self._read()
            self._entries.clear()

    def _read(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                event = json.loads(line)
                # A client may choose the id, so a request that is delivered twice has it twice.
                key = event["auditID"], event["requestReceivedTimestamp"]
                if event["stage"] == "RequestReceived" or key in self._entries:
                    self._entries[key] = _entry(event)


def _entry(event: Json) -> AuditEntry:
    target = event.get("objectRef", {})
    return AuditEntry(
        user=event["user"].get("username", "").removeprefix(f"system:serviceaccount:{ACCOUNTS_NAMESPACE}:"),
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        code=event.get("responseStatus", {}).get("code", 0),
        time=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        sent=event.get("requestObject"),
        result=event.get("responseObject"),
    )
