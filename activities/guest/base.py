"""The part of a `Guest` that is the same however the agent gets there: its requests, and what its replies mean."""

from abc import ABC, abstractmethod
from typing import Any

from fleetmend.contracts.backups import Backup, BackupSpec, Progress, Restored, SourceCheck


def request_for(operation: str, spec: BackupSpec, **more: str | None) -> dict[str, Any]:
    return {"operation": operation, "spec": spec.model_dump(), **more}


class AgentGuest(ABC):
    async def back_up(self, spec: BackupSpec) -> Backup | Progress:
        reply = await self._ask(request_for("back_up", spec))
        return reply if isinstance(reply, Progress) else Backup(spec=spec, **reply)

    async def check_source(self, backup: Backup, check_id: str) -> SourceCheck | Progress:
        sha256 = backup.manifest_sha256
        reply = await self._ask(request_for("check_source", backup.spec, manifest_sha256=sha256, check_id=check_id))
        return reply if isinstance(reply, Progress) else SourceCheck(**reply)

    async def restore(self, spec: BackupSpec, manifest_sha256: str | None) -> Restored | Progress:
        reply = await self._ask(request_for("restore", spec, manifest_sha256=manifest_sha256))
        return reply if isinstance(reply, Progress) else Restored(**reply)

    @abstractmethod
    async def _ask(self, request: dict[str, Any]) -> dict[str, Any] | Progress:
        """The agent's result, if it has one yet."""
