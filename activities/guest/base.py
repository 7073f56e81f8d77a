"""The part of a `Guest` that is the same however the agent gets there: its requests, and what its replies mean."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from fleetmend.activities.guest.agent.catalog import BACKUP
from fleetmend.activities.guest.agent.gpu_work import unpacked
from fleetmend.contracts.backups import Backup, BackupSpec, Progress, Restored, SourceCheck, Stored, Survey
from fleetmend.contracts.probes import EvidenceOrder, GpuResetOrder, GpuResetReport, GpuTest, GpuTestOutput, Probe

Move = Literal["set_aside", "put_back", "clear"]


def request_for(operation: str, spec: BackupSpec, **more: object) -> dict[str, Any]:
    return {"operation": operation, "spec": spec.model_dump(), **more}


def order_for(operation: str, check_id: str, **order: object) -> dict[str, Any]:
    return {"operation": operation, "check_id": check_id, "order": order}


class AgentGuest(ABC):
    async def survey(self, spec: BackupSpec, check_id: str, seconds: float | None = None) -> Survey | Progress:
        reply = await self._ask(request_for("survey", spec, check_id=check_id, write=True, seconds=seconds))
        return reply if isinstance(reply, Progress) else Survey(**reply)

    async def copy_early(self, spec: BackupSpec) -> Progress | None:
        reply = await self._ask(request_for("copy_early", spec))
        return reply if isinstance(reply, Progress) else None

    async def back_up(self, spec: BackupSpec) -> Backup | Progress:
        reply = await self._ask(request_for("back_up", spec))
        return reply if isinstance(reply, Progress) else Backup(spec=spec, **reply)

    async def check_source(self, backup: Backup, check_id: str) -> SourceCheck | Progress:
        sha256 = backup.manifest_sha256
        reply = await self._ask(request_for("check_source", backup.spec, manifest_sha256=sha256, check_id=check_id))
        return reply if isinstance(reply, Progress) else SourceCheck(**reply)

    async def describe(self, spec: BackupSpec, manifest_sha256: str | None) -> Backup | Progress:
        reply = await self._ask(request_for("describe", spec, manifest_sha256=manifest_sha256))
        if isinstance(reply, Progress):
            return reply
        return Backup(spec=spec.model_copy(update={"paths": tuple(reply["paths"])}), **reply)

    async def restore(self, spec: BackupSpec, manifest_sha256: str | None, check_id: str = "") -> Restored | Progress:
        reply = await self._ask(request_for("restore", spec, manifest_sha256=manifest_sha256, check_id=check_id))
        return reply if isinstance(reply, Progress) else Restored(**reply)

    async def move(self, move: Move, spec: BackupSpec, places: Mapping[str, str], check_id: str) -> bool | Progress:
        reply = await self._ask(request_for(move, spec, places=places, check_id=check_id))
        return reply if isinstance(reply, Progress) else bool(reply["kept"])

    async def list_backups(
        self, spec: BackupSpec, vm: str, after: str, check_id: str
    ) -> tuple[list[Stored], bool] | Progress:
        after = after.removeprefix(f"{spec.destination}/")
        reply = await self._ask(request_for("list", spec, vm=vm, after=after, check_id=check_id))
        if isinstance(reply, Progress):
            return reply
        return [_stored(spec.destination, *found) for found in reply["backups"]], reply.get("more", False)

    async def delete(self, spec: BackupSpec) -> Progress | None:
        reply = await self._ask(request_for("delete", spec))
        return reply if isinstance(reply, Progress) else None

    async def probe(self, check_id: str, seconds: float) -> Probe | Progress:
        reply = await self._ask(order_for("probe", check_id, seconds=seconds))
        return reply if isinstance(reply, Progress) else Probe(**unpacked(reply))

    async def save_evidence(self, order: EvidenceOrder, events: str = "") -> list[str] | Progress:
        given = order.model_dump(include={"case", "hangs", "seconds"}) | {"events": events}
        reply = await self._ask(request_for("evidence", order.spec, order=given))
        return reply if isinstance(reply, Progress) else list(reply["missing"])

    async def reset_gpus(self, order: GpuResetOrder, services: Sequence[str]) -> GpuResetReport | Progress:
        given = order.model_dump(include={"boot_id", "gpus", "persistent"})
        seconds = order.timeout.total_seconds()
        reply = await self._ask(order_for("reset_gpus", order.check_id, services=services, seconds=seconds, **given))
        return reply if isinstance(reply, Progress) else GpuResetReport(**unpacked(reply))

    async def test_gpus(self, test: GpuTest, nccl_program: str) -> GpuTestOutput | Progress:
        given = {"level": test.level, "gpus": test.gpus, "seconds": test.timeout.total_seconds()}
        reply = await self._ask(order_for("test_gpus", test.check_id, program=nccl_program, **given))
        return reply if isinstance(reply, Progress) else GpuTestOutput(**unpacked(reply))

    @abstractmethod
    async def _ask(self, request: dict[str, Any]) -> dict[str, Any] | Progress:
        """The agent's result, if it has one yet."""


def _stored(destination: str, name: str, size: int, finished: bool, restored: bool) -> Stored:
    parts = BACKUP.fullmatch(name)
    assert parts is not None
    return Stored(
        location=f"{destination}/{name}",
        machine=parts["vm"],
        started_at=datetime.strptime(parts["started"], "%Y%m%dT%H%M%S.%f").replace(tzinfo=UTC),
        bytes=size,
        finished=finished,
        restored=restored,
        empty_dirs=bool(parts["empty_dirs"]),
    )
