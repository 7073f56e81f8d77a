"""What Compute Engine does after a host is reported, or a pending repair is started early."""

import time
from dataclasses import replace
from datetime import timedelta

from fleetmend.simulator.gce import power
from fleetmend.simulator.gce.errors import ApiError, documented
from fleetmend.simulator.gce.power import MOMENT
from fleetmend.simulator.gce.vm import Maintenance, Vm
from fleetmend.simulator.gce.world import SYSTEM, Operation, World
from fleetmend.simulator.timeline import Steps, until

REPORTABLE_MACHINE_TYPES = (
    "a3-highgpu-8g",
    "a3-megagpu-8g",
    "a3-ultragpu-8g",
    "a4-highgpu-8g",
    "a4x-highgpu-4g",
    "a4x-maxgpu-4g-metal",
)
CUSTOMER_REPORTED = "FAILURE_CUSTOMER_REPORTED"
PENDING_SHARE = 0.2
"""How much of a report's time passes before it is RUNNING."""


def pending_repair(reason: str, can_reschedule: bool) -> Maintenance:
    """A fault that Google found first. Its window is a real week away, so it never begins unasked."""
    start = time.time() + timedelta(days=7).total_seconds()
    return Maintenance((reason,), start, start + timedelta(hours=4).total_seconds(), can_reschedule)


def report(world: World, vm: Vm, user: str, request_id: str | None = None) -> Operation:
    if vm.status != "RUNNING":
        raise documented("INSTANCE_SHOULD_BE_RUNNING")
    if vm.machine_type not in REPORTABLE_MACHINE_TYPES:
        raise documented("MACHINE_TYPE_NOT_SUPPORTED")
    if vm.reservation is None or vm.provisioning_model == "SPOT":
        raise documented("INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED")
    operation = world.begin(vm, "reportHostAsFaulty", user, request_id)
    operation.status = "PENDING"
    vm.reported_hosts.append(vm.host)
    if vm.under_repair:
        world.timeline.begin(vm, _turn_down(world, vm, operation))
    else:
        _Chain(world, vm, operation, (CUSTOMER_REPORTED,)).begin()
    return operation


def report_together(world: World, vms: list[Vm], operation: Operation) -> None:
    """Google says only that all are disrupted. Here each goes as after its own report, unless the first fails."""
    up = [vm for vm in vms if vm.status == "RUNNING" and not vm.under_repair]
    if not up:
        world.finish(vms[0], operation)
    for vm in up[:1] if up and up[0].repair.operation_error else up:
        own = operation if vm is up[0] else replace(operation)
        _Chain(world, vm, own, ("FAILURE_GPU_MULTIPLE_FAULTY_HOSTS_CUSTOMER_REPORTED",)).begin()


def perform(world: World, vm: Vm, user: str, request_id: str | None) -> Operation:
    notice = vm.maintenance
    startable = notice and notice.can_reschedule and (not vm.under_repair or CUSTOMER_REPORTED in notice.reasons)
    if vm.status != "RUNNING" or not notice or not startable:
        raise ApiError(400, "badRequest", f"'{vm.path}' has no pending maintenance that can be started now.")
    operation = world.begin(vm, "performMaintenance", user, request_id)
    if vm.under_repair:  # a report has scheduled it, and its chain waits for the window
        notice.window_start, notice.can_reschedule = time.time(), False
        world.finish(vm, operation)
    else:
        operation.status = "PENDING"
        _Chain(world, vm, operation, notice.reasons).begin()
    return operation


def migrate(world: World, vm: Vm) -> None:
    world.record(vm, "compute.instances.migrateOnHostMaintenance")
    vm.change_host()


def _turn_down(world: World, vm: Vm, operation: Operation) -> Steps:
    yield world.timeline.after(MOMENT)
    world.finish(vm, operation, "FAILED_WITH_UNEXPECTED_STATUS")


class _Chain:
    """One repair, from the operation that asked for it until the platform has nothing more to do."""

    def __init__(self, world: World, vm: Vm, operation: Operation, reasons: tuple[str, ...]) -> None:
        self.world, self.vm, self.operation, self.reasons = world, vm, operation, reasons
        self.after = world.timeline.after
        self.earlier_notice = vm.maintenance
        self.earlier_restarts = vm.restarts
        self.error = self._take_error()
        self.put_off = vm.repair.scheduled_in if operation.type == "reportHostAsFaulty" else None

    def begin(self) -> None:
        self.vm.under_repair = True
        self.world.timeline.begin(self.vm, self._steps())

    def _steps(self) -> Steps:
        world, vm = self.world, self.vm
        yield from self._mark_host()
        if self.put_off and not self.error and vm.repair_path != "nothing":
            yield from self._await_window()
        if self.error or vm.repair_path == "nothing":
            vm.maintenance = self.earlier_notice
            world.finish(vm, self.operation, self.error)
        elif vm.repair_path == "deleted":
            power.delete(world, vm, SYSTEM)
        elif vm.repair_path == "migrate":
            yield from self._migrate()
        else:
            yield from self._stop()
            if vm.repair_path == "recreate":
                power.recreate(world, vm)
            else:
                yield from self._bring_back()
        vm.under_repair = False

    def _await_window(self) -> Steps:
        notice = self.vm.maintenance
        assert notice
        notice.can_reschedule = self.vm.repair.can_start_early
        self._finish()
        yield lambda: notice.window_start - time.time()

    def _finish(self) -> None:
        if self.operation.status != "DONE":
            self.world.finish(self.vm, self.operation)

    def _take_error(self) -> str | None:
        error, self.vm.repair.operation_error = self.vm.repair.operation_error, None
        return error

    def _mark_host(self) -> Steps:
        vm = self.vm
        marked = self.after(lambda: vm.repair.report_takes)
        yield self.after(lambda: vm.repair.report_takes * PENDING_SHARE)
        if not self.error and vm.repair_path != "nothing":
            self._give_notice()
        self.operation.status = "RUNNING"
        yield marked
        yield until(self._may_go_on)
        self.error = self.error or self._take_error()

    def _may_go_on(self) -> bool:
        repair = self.vm.repair
        stuck = repair.stuck and self.vm.restarts == self.earlier_restarts
        return not (stuck or repair.stuck_for_good or repair.paused)

    def _give_notice(self) -> None:
        vm, clock, earlier = self.vm, self.world.clock, self.earlier_notice
        still_pending = earlier.reasons if earlier and not earlier.ongoing else ()
        reasons = tuple(dict.fromkeys(still_pending + self.reasons))
        start = time.time() + clock.real(self.put_off or vm.repair.report_takes * (1 - PENDING_SHARE))
        vm.maintenance = Maintenance(reasons, start, start + clock.real(vm.repair_takes))
        self.world.record(vm, "compute.instances.upcomingMaintenance")

    def _begin_maintenance(self) -> None:
        if self.vm.maintenance:
            self.vm.maintenance.ongoing = True
            self.vm.maintenance.can_reschedule = False

    def _migrate(self) -> Steps:
        self._finish()
        self._begin_maintenance()
        yield self.after(lambda: self.vm.repair_takes)
        yield until(lambda: not self.vm.repair.depleted)
        power.end_maintenance(self.world, self.vm)
        migrate(self.world, self.vm)

    def _stop(self) -> Steps:
        if self.vm.repair.stop_before_done:
            self._terminate()
            yield self.after(MOMENT)
            self._finish()
        else:
            self._finish()
            yield self.after(2 * MOMENT)
            self._terminate()

    def _terminate(self) -> None:
        vm = self.vm
        self._begin_maintenance()
        vm.host_in_repair = vm.repair_path == "in_place"
        vm.host_withdrawn = not vm.host_in_repair
        if vm.status not in ("STOPPING", "TERMINATED"):  # a VM that someone has stopped stays stopped
            self.world.record(vm, "compute.instances.terminateOnHostMaintenance")
            power.power_off(self.world, vm, "TERMINATED" if vm.automatic_restart is False else "REPAIRING")
        vm.xid = 0
        if vm.guest.gpus:
            vm.guest.gpus.repair(new_host=False)

    def _bring_back(self) -> Steps:
        vm = self.vm
        repaired = self.after(lambda: vm.repair_takes)
        yield lambda: repaired() if vm.status == "REPAIRING" or vm.host_in_repair else 0
        vm.host_in_repair = False
        yield until(lambda: vm.status != "REPAIRING" or vm.repair.ends_terminated or not vm.repair.depleted)
        if vm.status != "REPAIRING":  # a stop cancels the automatic restart
            return
        if vm.repair.ends_terminated:
            vm.status = "TERMINATED"
        else:
            self.world.record(vm, "compute.instances.automaticRestart")
            power.power_on(self.world, vm)
