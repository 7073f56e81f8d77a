"""Following a VM through Google's repair, and starting it afterwards."""

from datetime import UTC, datetime

from temporalio import activity

from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.kinds import read, write
from fleetmend.activities.providers.gce.client import Compute, ComputeClients
from fleetmend.activities.providers.gce.lookout import Followed, RepairLookouts, can_be_left_to_the_lookout
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.contracts.durations import moment
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import MOST_IN_A_POOL, Action, Operation
from fleetmend.contracts.repairs import Repair, Start
from fleetmend.contracts.sub_blocks import SubBlock, SubBlockQuery
from fleetmend.diagnosis.actions import request_id
from fleetmend.diagnosis.gce.gke import gke_failure
from fleetmend.diagnosis.gce.google_errors import STOCKOUT, meaning_of
from fleetmend.diagnosis.gce.maintenance import is_pending, soonest_first
from fleetmend.diagnosis.gce.repair_progress import advance, has_news, is_successor, stop_in_force


class GceActivities:
    def __init__(self, clients: ComputeClients, lookouts: RepairLookouts, schedulers: Schedulers) -> None:
        self._clients, self._lookouts = clients, lookouts
        self._schedulers = schedulers

    @read
    async def look_at_repair(self, repair: Repair) -> Repair:
        compute = self._clients[repair.pool]
        operations = list(await compute.operations(repair.before))
        leading = repair.operation
        if leading and leading.unfinished and all(op.name != leading.name for op in operations):
            # Either the list lags, or the operation finished and expired while nobody looked.
            expired = leading.model_copy(update={"status": "EXPIRED"})
            owner = {"project": repair.sub_block.split("/")[1]} if repair.sub_block else {}
            found = await compute.get_operation(repair.before.model_copy(update=owner), leading.name)
            operations.append(found or expired)
        if (
            repair.gke_node
            and leading is None
            and not any(op.type == Action.REPORT and op.since(repair.since) for op in operations)
        ):
            # GKE may turn a report down without ever calling Compute Engine.
            failure = gke_failure(await self._schedulers[repair.pool].get_node(repair.gke_node))
            repair = repair.model_copy(update={"operation": failure})
        # The VM last, so that it is never older than the operation that explains it.
        vm = await _find_again(compute, repair)
        if vm is not None and not vm.is_same_boot_as(repair.vm or repair.before):
            # Nor may the operations be older than a change in the VM: a person's stop would pass for Google's.
            operations += [op for op in await compute.operations(repair.before) if op.type != repair.action]
        if vm is not None and is_successor(vm, repair.before):
            operations += await compute.operations(vm)
        return advance(repair, vm, operations, datetime.now(UTC))

    @read
    async def watch_repair(self, repair: Repair) -> Repair:
        """The repair, once there is something new to keep."""
        seen = await self.look_at_repair(repair)
        if not has_news(repair, seen):
            self._wait_for_news(seen)
        return seen

    def _wait_for_news(self, seen: Repair) -> None:
        operation = f", operation {seen.operation.status}" if seen.operation else ""
        progress, lookout = f"VM {seen.vm.status if seen.vm else 'not found'}{operation}", self._lookouts[seen.pool]
        if not can_be_left_to_the_lookout(seen):
            raise NotYet(progress)
        with lookout.bell(Followed(seen, activity.info().scheduled_time)) as bell:
            lookout.not_yet(bell, progress)

    @read
    async def find_maintenance(self, pool: str) -> list[Vm]:
        """Those with the nearest windows. A later sweep comes to the rest."""
        pending = [vm for vm in await self._clients[pool].list_vms() if is_pending(vm) and not vm.opted_out]
        return soonest_first(pending)[:MOST_IN_A_POOL]

    @read
    async def inspect_sub_block(self, query: SubBlockQuery) -> SubBlock:
        assert query.vm.sub_block is not None
        return await self._clients[query.pool].sub_block(query.vm, query.vm.sub_block)

    @write
    async def start_vm(self, start: Start) -> None:
        """Returns once the VM no longer needs starting."""
        compute = self._clients[start.pool]
        operations = [op for op in await compute.operations(start.vm) if op.since(start.since)]
        vm = await compute.refresh(start.vm)
        if vm is None or vm.id != start.vm.id or vm.status in ("RUNNING", "REPAIRING"):
            return
        if stop_in_force(operations, vm):
            return  # a person stopped it meanwhile
        starts = [op for op in operations if op.type == "start"]
        if not vm.stopped or any(op.unfinished for op in starts):
            raise NotYet(f"starting, VM {vm.status}", after=start.first_backoff)
        failures = [op for op in starts if op.failed]
        # A refusal from before this step is one that a person has seen to, since the run is being retried.
        if failures and (failures[-1].since(activity.info().scheduled_time) or _is_a_stockout(failures[-1])):
            _wait_out(failures, start)
        sent = await compute.start(vm, request_id("start", vm, failures[-1] if failures else None))
        if sent.failed:
            _wait_out([*failures, sent], start)
        raise NotYet("start requested", after=start.first_backoff)


def _is_a_stockout(start: Operation) -> bool:
    return meaning_of(start.error) is STOCKOUT


def _wait_out(failures: list[Operation], start: Start) -> None:
    """Raises unless the next start is due."""
    last = failures[-1]
    if not _is_a_stockout(last):
        fix = meaning_of(last.error).fix
        raise Permanent("start_failed", f"Google could not start {start.vm.name}: {last.error}", fix=fix)
    backoff = min(start.first_backoff * 2 ** min(len(failures), 20), start.longest_backoff)
    now = datetime.now(UTC)
    due = (last.ended_at or now - backoff) + backoff
    if now < due:
        raise NotYet(f"{last.error_code}; next start at {moment(due)}", after=min(due - now, backoff))


async def _find_again(compute: Compute, repair: Repair) -> Vm | None:
    before = repair.before
    vm = await compute.refresh(repair.vm or before)
    if vm is None and "/regions/" in (before.instance_group or ""):
        # A regional group may rebuild a member in another zone.
        found = await compute.search_vms(before.project, before.name)
        return next((vm for vm in found if vm.instance_group == before.instance_group), None)
    return vm
