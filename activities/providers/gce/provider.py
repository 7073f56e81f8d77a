"""Compute Engine as a `Provider`. A GKE node's host is reported through its label, never through the API."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from fleetmend.activities.errors import OutcomeUnknown, Permanent, require_in_time
from fleetmend.activities.providers.gce.client import Compute
from fleetmend.activities.providers.protocol import Provider
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes.gke import require_no_rival
from fleetmend.contracts.acts import Act, Checkpoint, Inspection, Observation, Send, Trace
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Machine, Operation
from fleetmend.contracts.targets import VmName
from fleetmend.diagnosis.actions import id_of
from fleetmend.diagnosis.gce.gke import gke_has_report, gke_request_id
from fleetmend.diagnosis.gce.sending import find_trace
from fleetmend.diagnosis.gce.sub_blocks import who_is_unprepared


class GceProvider(Provider):
    def __init__(self, compute: Compute, schedulers: Schedulers) -> None:
        self._compute, self._schedulers = compute, schedulers

    async def find(self, target: str) -> list[Inspection]:
        name = VmName.parse(target)
        if "." in name.name:
            return []  # only a node has such a name
        return [await self._inspect(vm) for vm in await self._compute.find_vms(name)]

    async def _inspect(self, vm: Vm) -> Inspection:
        mode, operations = await asyncio.gather(self._compute.reservation_mode(vm), self._compute.operations(vm))
        return Inspection(vm=vm, reservation_mode=mode, operations=_latest_of_each_kind(operations))

    async def all_machines(self, targets: Sequence[str] = ()) -> Sequence[Machine]:
        return await self._compute.list_vms()

    async def count(self) -> int:
        return sum(bool(vm.accelerators) for vm in await self._compute.list_vms())

    async def refresh(self, machine: Machine) -> Machine | None:
        return await self._compute.refresh(Vm.of(machine))

    async def look_for(self, act: Act, earlier: Sequence[Checkpoint]) -> Observation:
        if shared := act.shared:
            operations = await self._compute.sub_block_reports(shared.path, shared.id, shared.request_id)
        else:
            operations = await self._compute.operations(Vm.of(act.vm))
        # The VM last, so that this check is the closest to a send.
        seen = find_trace(act, await self._compute.refresh(Vm.of(act.vm)), operations, earlier, datetime.now(UTC))
        if act.gke and seen.trace is not Trace.FOUND:
            node = await self._schedulers[act.pool].get_node(act.gke.node)
            if gke_has_report(node, gke_request_id(act)):
                return seen.model_copy(update={"trace": Trace.FOUND, "watch_until": None})
        return seen

    async def require_safe(self, act: Act) -> None:
        if act.gke_node:
            await require_no_rival(self._schedulers.kube_api(act.pool), act.gke_node)
        if shared := act.shared:
            now = await self._compute.sub_block(Vm.of(act.vm), shared.path)
            if objection := who_is_unprepared(now, shared.machines):
                raise Permanent(objection.reason, objection.summary, fix=objection.next_step)

    async def send(self, send: Send) -> Operation | None:
        act = send.act
        if act.shared:
            return await self._compute.report_sub_block(act.shared, act.reasons, send.not_after)
        if act.gke is None:
            return await self._compute.act(act.action, Vm.of(act.vm), id_of(act), act.reasons, send.not_after)
        require_in_time(send.not_after)
        try:
            # It reads before it writes, and must not do so for ever.
            async with asyncio.timeout((send.watch_until - datetime.now(UTC)).total_seconds() / 2):
                await self._schedulers.reporter(act.pool).report_host(act.gke, act.reasons, gke_request_id(act))
        except TimeoutError:
            raise OutcomeUnknown("scheduler_unreachable", "The API server did not answer in time.") from None
        return None

    async def get_operation(self, machine: Machine, name: str) -> Operation | None:
        return await self._compute.get_operation(Vm.of(machine), name)

    async def host_keys(self, machine: Machine) -> tuple[str, ...]:
        return await self._compute.host_keys(machine)


def _latest_of_each_kind(operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
    latest = {(op.type, op.failed, op.unfinished): op for op in operations}
    return tuple(op for op in operations if op in latest.values())
