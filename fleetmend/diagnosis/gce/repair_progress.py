"""How far a repair has come. The VM decides; operations come in any order or not at all, and are evidence."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, Operation
from fleetmend.contracts.repairs import Repair, Stage
from fleetmend.diagnosis.gce.eligibility import customer_reported, is_put_off, pending_repair
from fleetmend.diagnosis.gce.google_errors import SECOND_REPORT, meaning_of

MOST_OPERATIONS = 30

_BACKUPS_AT = (-360, -60, -10, 0, 15, 30, 60, 120, 180, 240)
"""In minutes from the opening of its window. Each copies only if a file has changed."""


def in_order(operations: Sequence[Operation]) -> tuple[Operation, ...]:
    unknown = datetime.min.replace(tzinfo=UTC)
    return tuple(sorted(operations, key=lambda op: (op.inserted_at or unknown, op.name)))


def is_successor(vm: Vm, before: Vm) -> bool:
    """Whether its instance group has recreated it. A group with no host makes and drops VMs for days, none started."""
    return vm.id != before.id and before.instance_group is not None and (vm.running or vm.last_start is not None)


def advance(repair: Repair, vm: Vm | None, operations: Sequence[Operation], now: datetime | None = None) -> Repair:
    """The repair after one more look."""
    if vm is not None and vm.id != repair.before.id and not is_successor(vm, repair.before):
        vm = None
    known = {op.name: op for op in (*filter(None, [repair.operation]), *repair.operations)}
    known |= {op.name: op for op in operations if op.name in known or op.since(repair.since)}
    chain = in_order(list(known.values()))
    seen = repair.model_copy(
        update={
            "vm": vm,
            "operation": _leading(repair, chain),
            # Days of stockouts leave hundreds of failed starts; the first and the last tell the story.
            "operations": chain[: MOST_OPERATIONS // 2] + chain[MOST_OPERATIONS // 2 :][-MOST_OPERATIONS // 2 :],
            "went_down": repair.went_down or vm is None or not vm.running,
            "seen_stopped": repair.seen_stopped or (vm is not None and vm.stopped),
            "seen_repairing": repair.seen_repairing or (vm is not None and vm.status == "REPAIRING"),
        }
    )
    stage = _stage(seen)
    if stage is Stage.MARKED and _is_scheduled(seen, now or repair.since):
        stage = Stage.SCHEDULED
    signs = seen.operation or seen.seen_repairing or seen.saw("upcomingMaintenance")
    forestalled = bool(repair.gke_node and vm and vm.id != repair.before.id and not signs)
    return seen.model_copy(update={"stage": stage, "forestalled": forestalled})


def _is_scheduled(repair: Repair, now: datetime) -> bool:
    """It stays so as its window draws near."""
    vm = repair.vm
    if vm is None or pending_repair(vm) is None or not (repair.operation or customer_reported(vm.maintenance)):
        return False
    return repair.stage is Stage.SCHEDULED or is_put_off(vm, now + repair.soon)


def has_news(before: Repair, now: Repair) -> bool:
    if now.stage is Stage.SCHEDULED and before.vm and now.vm and before.vm.maintenance != now.vm.maintenance:
        return True
    return (now.stage, now.operations) != (before.stage, before.operations)


def awaits_a_host(repair: Repair, *, in_place: bool) -> bool:
    """Whether a VM that is gone is one that its group cannot recreate yet, rather than one that it has dropped."""
    if repair.before.instance_group is None or (repair.operation is not None and repair.operation.failed):
        return False
    return in_place or repair.seen_repairing or repair.saw("repair.recreateInstance") is not None


def _leading(repair: Repair, chain: Sequence[Operation]) -> Operation | None:
    """Ours, unless it failed and another of its kind did not."""
    ours = [op for op in chain if repair.operation and op.name == repair.operation.name]
    others = [op for op in chain if op.type == repair.action and not op.failed]
    return next(iter([op for op in ours if not op.failed] + others + ours), None)


def _stage(repair: Repair) -> Stage:
    vm, op = repair.vm, repair.operation
    if vm is None:
        return Stage.MISSING
    if vm.stopped:
        return Stage.STOPPED_BY_PERSON if stop_in_force(repair.operations, vm) else Stage.STOPPED
    if not vm.running:
        return Stage.REPAIRING if vm.status == "REPAIRING" else Stage.IN_TRANSITION
    unfinished = op is not None and op.unfinished
    if has_moved(repair) or (not unfinished and _came_back(repair, vm)):
        return Stage.SETTLING if unfinished or (repair.before.host and not vm.host) else Stage.BACK
    if op is not None and op.failed and meaning_of(op.error) is not SECOND_REPORT:
        return Stage.FAILED
    return Stage.REQUESTED if unfinished else Stage.MARKED


def stop_in_force(operations: Sequence[Operation], vm: Vm) -> Operation | None:
    """Someone's stop that no start has undone."""
    stops = (op for op in reversed(operations) if op.type == Action.STOP and not op.failed)
    return next((op for op in stops if op.since(vm.last_start)), None)


def has_moved(repair: Repair) -> bool:
    return repair.vm is not None and repair.vm.is_on_another_host_than(repair.before)


def may_be_wiped(repair: Repair) -> bool:
    """False if the VM has run throughout, as it does in a live migration."""
    before, vm = repair.before, repair.vm
    # Google does not promise that an automatic restart changes the last start time.
    restart = repair.saw("automaticRestart")
    restarted = restart is not None and not restart.unfinished
    return vm is None or repair.went_down or restarted or vm.id != before.id or vm.last_start != before.last_start


def _came_back(repair: Repair, vm: Vm) -> bool:
    """Whether a VM that shows no new host has been through the repair, rather than a crash or someone's restart."""
    # GKE's auto-repair or an upgrade, for one, can recreate it on a host whose repair is still to come.
    if pending_repair(vm) is not None:
        return False
    if not may_be_wiped(repair):
        migration = repair.saw("migrateOnHostMaintenance")
        return migration is not None and not migration.unfinished and not (vm.host and repair.before.host)
    if vm.id != repair.before.id:
        return True
    restarted_at = vm.last_start if vm.last_start != repair.before.last_start else None
    if terminate := repair.saw("terminateOnHostMaintenance"):
        return _not_before(restarted_at, terminate.inserted_at)
    if repair.saw("hostError"):
        return False
    # Judged only now, since a person's stop may be listed long after the VM was seen stopped.
    if repair.seen_repairing or (repair.seen_stopped and not repair.saw(Action.STOP)):
        return True
    # Nobody saw it down, so the restart counts only if it followed a report and nothing else explains it.
    if repair.operation is None or repair.saw(Action.STOP) or repair.saw(Action.RESET):
        return False
    return _not_before(restarted_at, repair.operation.ended_at)


def _not_before(time: datetime | None, other: datetime | None) -> bool:
    return time is None or other is None or time >= other


def logging_query(repair: Repair) -> str:
    ids = dict.fromkeys([repair.before.id, (repair.vm or repair.before).id])
    instances = " OR ".join(f'resource.labels.instance_id="{instance_id}"' for instance_id in ids)
    return (
        f'resource.type="gce_instance" AND ({instances}) AND protoPayload.methodName=~"compute\\.instances\\.'
        "(reportHostAsFaulty|performMaintenance|upcomingMaintenance|terminateOnHostMaintenance|"
        'migrateOnHostMaintenance|automaticRestart|hostError|repair|start|stop|reset)" '
        f'AND timestamp>="{repair.since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"'
    )


def next_backup(window_opens: datetime, last: datetime, speedup: float) -> datetime | None:
    """When to renew the backup of a VM whose repair is only scheduled. Google may stop it at any time in the window."""
    return next(
        (at for minutes in _BACKUPS_AT if (at := window_opens + timedelta(minutes=minutes) / speedup) > last), None
    )
