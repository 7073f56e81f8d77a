"""A VM's life cycle: what stopping, starting, deleting and recreating do to it, and how long they take.

Each change sets `status` last, because tests read it without the lock and then look at the rest.
"""

import time
from datetime import timedelta

from fleetmend.simulator.gce.vm import DELETED, Vm, new_id
from fleetmend.simulator.gce.world import SYSTEM, Operation, World
from fleetmend.simulator.timeline import Steps, until

MOMENT = timedelta(seconds=15)
NOTICE_LINGERS = timedelta(hours=3)


def power_off(world: World, vm: Vm, status: str) -> None:
    vm.guest.halt()
    vm.guest.wipe_ssd()
    vm.last_stop = world.clock.stamp()
    vm.status = status


def power_on(world: World, vm: Vm) -> None:
    if vm.host_withdrawn:
        vm.change_host()
    vm.host_withdrawn = vm.host_in_repair = False
    vm.guest.boot()
    vm.restarts += 1
    vm.last_start = world.clock.stamp()
    end_maintenance(world, vm)
    vm.status = "RUNNING"


def end_maintenance(world: World, vm: Vm) -> None:
    if vm.maintenance and vm.maintenance.ongoing and vm.maintenance.clears_at is None:
        vm.maintenance.clears_at = time.time() + world.clock.real(NOTICE_LINGERS)
        if vm.repair.hide_host_after:
            vm.show_host = False


def delete(world: World, vm: Vm, user: str) -> None:
    world.timeline.cancel(vm)
    for operation in world.operations:
        if operation.target_id == vm.id and operation.ended is None:
            world.finish(vm, operation, "INTERNAL_ERROR")
    world.record(vm, "delete", user)
    vm.maintenance = None
    vm.under_repair = vm.host_in_repair = False
    vm.guest.halt()
    vm.guest.wipe_boot_disk()
    power_off(world, vm, DELETED)


def insert(world: World, vm: Vm, user: str) -> None:
    """Make a new VM under a deleted one's name."""
    vm.id, vm.zone = new_id(), vm.repair.recreate_zone or vm.zone
    vm.created, vm.last_stop, vm.host_withdrawn = world.clock.stamp(), None, True
    world.record(vm, "insert", user)
    power_on(world, vm)


def recreate(world: World, vm: Vm) -> None:
    """What an instance group does to a member that has stopped."""

    def steps() -> Steps:
        yield world.timeline.after(lambda: vm.repair_takes)
        yield until(lambda: not vm.repair.depleted)
        if vm.repair.hide_host_after:
            vm.show_host = False
        insert(world, vm, SYSTEM)

    world.record(vm, "compute.instances.repair.recreateInstance")
    delete(world, vm, SYSTEM)
    world.timeline.begin(vm, steps())


def group_notices_stop(world: World, vm: Vm) -> Steps:
    yield world.timeline.after(MOMENT)
    if vm.instance_group and vm.status == "TERMINATED":
        recreate(world, vm)


def stop(world: World, vm: Vm, operation: Operation) -> None:
    def steps() -> Steps:
        yield world.timeline.after(2 * MOMENT)
        if vm.status == "STOPPING":
            vm.status = "TERMINATED"
        world.finish(vm, operation)
        yield from group_notices_stop(world, vm)

    if vm.status != "TERMINATED":
        power_off(world, vm, "STOPPING")
    world.timeline.begin(vm, steps())


def lacks_host(vm: Vm) -> bool:
    return vm.repair.depleted or vm.host_in_repair


def start(world: World, vm: Vm, operation: Operation) -> Steps:
    yield world.timeline.after(MOMENT)
    error = _start_error(vm) if vm.status in ("TERMINATED", "STOPPED", "REPAIRING") else None
    if not error and vm.status in ("TERMINATED", "STOPPED"):
        yield from boot(world, vm)
    world.finish(vm, operation, error)


def boot(world: World, vm: Vm) -> Steps:
    for status in ("PROVISIONING", "STAGING"):
        vm.status = status
        yield world.timeline.after(MOMENT)
        if vm.status != status:  # someone stopped or started it meanwhile
            return
    power_on(world, vm)


def _start_error(vm: Vm) -> str | None:
    if vm.repair.start_error:
        return vm.repair.start_error
    if vm.repair.stockouts > 0:
        vm.repair.stockouts -= 1
        # Google uses both spellings.
        return "ZONE_RESOURCE_POOL_EXHAUSTED" + ("_WITH_DETAILS" if vm.repair.stockouts % 2 else "")
    return "ZONE_RESOURCE_POOL_EXHAUSTED" if lacks_host(vm) else None


def reset(world: World, vm: Vm, operation: Operation) -> Steps:
    vm.guest.halt()
    yield world.timeline.after(MOMENT)
    vm.restarts += 1
    world.finish(vm, operation)
