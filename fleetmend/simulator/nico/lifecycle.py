"""The machine controller: the states that a host goes through, numbered as in docs/reference/nico-simulator.md."""

import math
from collections.abc import Callable

from fleetmend.simulator.nico import monitors, states
from fleetmend.simulator.nico.health import PREVENT_ALLOCATIONS
from fleetmend.simulator.nico.host import FAILING, PASSING, Host, Instance
from fleetmend.simulator.nico.obstacles import Obstacles
from fleetmend.simulator.nico.records import ValidationRun
from fleetmend.simulator.nico.states import Reason
from fleetmend.simulator.nico.world import World
from fleetmend.simulator.timeline import Steps, Wait, until

Check = Callable[[], Reason | None]

_PLATFORM = "Assigned/HostPlatformConfiguration {{ platform_config_state: {} }}"
_BOM = (
    'BomValidating/{}(BomValidatingContext {{ machine_validation_context: Some("Cleanup"), reboot_retry_count: None }})'
)
_VALIDATION = "MachineValidation {{ machine_validation: {} }}"


class Lifecycle:
    def __init__(self, world: World, host: Host) -> None:
        self._world, self._host, self._obstacles = world, host, Obstacles(world, host)

    def assign(self, tenant: str, *, provisioning: bool) -> Instance:
        world, host = self._world, self._host
        instance = Instance(
            host,
            tenant,
            ib_partition=world.ib_partition_of(tenant) if host.ports else None,
            ports=tuple(port.guid for port in host.ports),
            logical_partition=world.logical_partition_of(tenant) if host.domain else None,
            provisioned=not provisioning,
        )
        host.instance = world.instances[instance.id] = instance
        host.on_tenant_network = True
        host.set_state(states.PROVISIONING if provisioning else states.ASSIGNED)
        host.check_ports()
        self._connect(instance)
        if provisioning:
            instance.misconfigured = self._obstacles.provisioning(instance) is None
            host.reason = self._obstacles.provisioning(instance)
            world.timeline.begin(host, self._provision(instance))
        return instance

    def release(self, instance: Instance) -> None:
        """The request is noted in any state, and acted on only in Assigned/Ready."""
        instance.released = True
        if self._host.state == states.ASSIGNED:
            self._world.timeline.cancel(self._host)
            self._world.timeline.begin(self._host, self._release(instance))

    def validate_on_demand(self) -> ValidationRun:
        host = self._host
        run = ValidationRun("OnDemand", started=self._world.clock.stamp())
        host.validation_runs.append(run)
        host.validations += 1
        host.validation_scheduled = True
        # Any other failure accepts the request and never acts on it.
        if host.state in (states.READY, states.FAILED_VALIDATION):
            self._world.timeline.cancel(host)
            self._world.timeline.begin(host, self._validate(run))
        return run

    def _connect(self, instance: Instance) -> None:
        world, host = self._world, self._host
        if instance.ib_partition and (instance.provisioned or not world.block_on("ufm", host)):
            host.add_pkey(instance.ib_partition.pkey)
        if host.domain and instance.logical_partition and (instance.provisioned or host.domain.reachable):
            host.domain.attach(host, instance.logical_partition)

    def _visit(self, state: str | None, minutes: float, check: Check = lambda: None, usual: str = "") -> Wait:
        """Enters the state, if one is given, and stays for that long and for as long as `check` objects."""
        host = self._host
        if state is not None:
            host.enter(state)
        rest = self._world.after(minutes)

        def wait() -> float:
            obstacle = check()
            host.reason, host.obstructed = obstacle or (Reason(usual) if usual else None), obstacle is not None
            return math.inf if obstacle else rest()

        return wait

    def _provision(self, instance: Instance) -> Steps:
        yield self._visit(None, 1, lambda: self._obstacles.provisioning(instance))
        self._connect(instance)
        yield self._visit("Assigned/WaitingForRebootToReady", 1, lambda: self._obstacles.bmc(1))
        instance.provisioned = True
        self._host.enter(states.ASSIGNED)
        if instance.released:
            yield from self._release(instance)

    def _release(self, instance: Instance) -> Steps:
        yield from self._take_back(instance)
        yield from self._attest()
        yield from self._wipe()
        yield from self._verify_sku()
        run = ValidationRun("Cleanup", started=self._world.clock.stamp())
        self._host.validation_runs.append(run)
        yield from self._validate(run)

    def _take_back(self, instance: Instance) -> Steps:
        world, host, obstacles = self._world, self._host, self._obstacles
        yield self._visit(None, 0.5, lambda: obstacles.bmc(1))
        power_cycle = "PowerCycle { power_on: false, power_on_retry_count: 0 }"
        powering_off = f"waiting for {host.id} to power OFF; current power state: On"
        yield self._visit(_PLATFORM.format(power_cycle), 2, lambda: obstacles.bmc(2), powering_off)
        for inner in ("CheckHostConfig", "LockHost"):
            yield self._visit(_PLATFORM.format(inner), 0.5, lambda: obstacles.bmc(2, "lockdown"))
        dpus = "Waiting for DPUs to come up."
        yield self._visit("Assigned/WaitingForDpusToUp", 2, lambda: obstacles.wait_for("dpu", 3, dpus), dpus)
        yield self._visit(
            "Assigned/BootingWithDiscoveryImage { retry: RetryInfo { count: 0 } }",
            5,
            lambda: obstacles.bmc(4) or obstacles.scout(4),
            obstacles.next_reboot(),
        )
        yield self._visit("Assigned/SwitchToAdminNetwork", 0.5)
        host.on_tenant_network = False
        world.timeline.begin(instance, monitors.unbind(world, instance))
        yield self._visit("Assigned/WaitingForNetworkReconfig", 2, lambda: obstacles.leaving_tenant_network(instance))
        if instance.ports and not host.pkeys_visible:
            monitors.flag_unseen_ports(world, instance)
        del world.instances[instance.id]
        host.instance = None
        host.check_ports()
        world.timeline.begin(instance, monitors.detach(world, instance))

    def _attest(self) -> Steps:
        wait_for = self._obstacles.wait_for
        report = "Waiting for machine to send measurement report"
        bundle = "Waiting for matching measurement bundle for machine profile"
        measuring = "PostAssignedMeasuring/MeasuredBoot/"
        yield self._visit(measuring + "WaitingForMeasurements", 2, lambda: wait_for("scout", 7, report), report)
        if self._world.block_on("attestation", self._host):
            yield self._visit(measuring + "PendingBundle", 0.5, lambda: wait_for("attestation", 7, bundle))
        for inner in ("TriggerMeasurements", "PollResult"):
            yield self._visit(f"PostAssignedMeasuring/SpdmAttestation/{inner}", 0.5)

    def _wipe(self) -> Steps:
        world, host, obstacles = self._world, self._host, self._obstacles

        def unfinished() -> Reason | None:
            block = world.block_on("wipe", host)
            return Reason(obstacles.next_reboot()) if block and not block.fails else obstacles.scout(11)

        while True:
            yield self._visit("WaitingForCleanup/Init", 0.5, lambda: obstacles.bmc(9, "get_boss_controller"))
            wiping = "WaitingForCleanup/HostCleanup { boss_controller_id: None }"
            yield self._visit(wiping, 5, unfinished, obstacles.next_reboot())
            if not world.block_on("wipe", host):
                return
            yield self._visit("Failed/NVMECleanFailed", 0.5)
            yield until(lambda: not world.block_on("wipe", host))

    def _verify_sku(self) -> Steps:
        world, host = self._world, self._host
        while True:
            yield self._visit(_BOM.format("UpdatingInventory"), 1, lambda: self._obstacles.scout(13))
            yield self._visit(_BOM.format("VerifyingSku"), 0.5)
            if not world.block_on("sku", host):
                return
            count = len(host.gpu_guids)
            text = f"Expected gpu count ({count + 1}) does not match actual ({count}) for gpu model (NVIDIA GB200)"
            host.add_report("sku-validation", "SkuValidation", [PREVENT_ALLOCATIONS], text)
            yield self._visit(_BOM.format("SkuVerificationFailed"), 0.5)
            yield until(lambda: not world.block_on("sku", host))
            host.remove_report("sku-validation")

    def _validate(self, run: ValidationRun) -> Steps:
        host, obstacles = self._host, self._obstacles
        if run.context == "OnDemand":
            yield self._world.after(0.5)  # until the controller's next visit
        run_id = f"MachineValidationId {{ uuid: {run.id} }}"
        rebooting = f"RebootHost {{ validation_id: {run_id} }}"
        yield self._visit(_VALIDATION.format(rebooting), 1, lambda: obstacles.bmc(14))
        host.validation_scheduled = False
        testing = (
            f'MachineValidating {{ context: "{run.context}", id: {run_id}, completed: 1, total: 1, is_enabled: true }}'
        )
        yield self._visit(_VALIDATION.format(testing), 5, lambda: obstacles.scout(14), obstacles.next_reboot())
        block = self._world.block_on("validation", host)
        if block and run.context == "OnDemand" and block.passes_on_demand:
            block.mended.add(host.id)
        elif block or host.faulty_until:
            host.finish_validation(run, FAILING)
            host.enter(states.FAILED_VALIDATION)
            return
        run.skipped = self._world.skips_validation
        host.finish_validation(run, {} if run.skipped else PASSING)
        booting = f"Waiting for scout to call RebootCompleted grpc. {obstacles.next_reboot()}"
        discovered = "HostInitializing/Discovered { skip_reboot_wait: false }"
        yield self._visit(discovered, 2, lambda: obstacles.wait_for("scout", 15, booting), booting)
        host.enter(states.READY)
