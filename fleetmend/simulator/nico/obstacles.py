"""What keeps a host in its state, in NICo's words. Each check gives None when nothing does."""

from datetime import UTC, datetime, timedelta

from fleetmend.simulator.nico.conditions import Dependency
from fleetmend.simulator.nico.health import PREVENT_STATE_CHANGES
from fleetmend.simulator.nico.host import Host, Instance
from fleetmend.simulator.nico.states import Reason
from fleetmend.simulator.nico.world import World

DPU = "Waiting for DPU agent(s) to apply network config and report healthy network"
DPA = "Waiting for DPA agent(s) to apply network config and report healthy network"
NO_ANSWER = "error sending request: connection timed out"


class Obstacles:
    def __init__(self, world: World, host: Host) -> None:
        self._world, self._host = world, host

    def wait_for(self, dependency: Dependency, step: int | None, text: str) -> Reason | None:
        return Reason(text) if self._world.block_on(dependency, self._host, step) else None

    def bmc(self, step: int, operation: str = "restart") -> Reason | None:
        if not self._world.block_on("bmc", self._host, step):
            return None
        return self._error(f"Failed redfish operation: {operation}. Details: {NO_ANSWER}")

    def next_reboot(self) -> str:
        """Also what a healthy boot or wipe says."""
        due = datetime.fromtimestamp(self._host.history[-1][1], UTC) + timedelta(minutes=90) / self._world.clock.speedup
        return f"Will attempt next reboot at {due:%Y-%m-%d %H:%M:%S.%f} UTC"

    def scout(self, step: int) -> Reason | None:
        return self.wait_for("scout", step, self.next_reboot())

    def leaving_tenant_network(self, instance: Instance) -> Reason | None:
        dpus = "required DPUs" if self._world.newer else "DPUs"
        return (
            self.wait_for("dpu", 6, DPU)
            or self.wait_for("dpu_services", 6, f"Waiting for extension services to be terminated on all {dpus}.")
            or self.wait_for("dpa", 6, DPA)
            or self._health()
            or self._pkeys_left(instance)
            or self.bmc(6)
        )

    def provisioning(self, instance: Instance) -> Reason | None:
        dpu = f"Waiting for DPU agent to apply most recent network config for DPUs: {self._host.dpu.id}"
        nvlink = "Waiting for NvLink config to be applied: Due to missing NvLink status observation"
        return (
            (Reason(dpu) if instance.misconfigured else self.wait_for("dpu", None, dpu))
            or self.wait_for("dpa", None, DPA)
            or self._health()
            or self._pkeys_missing(instance)
            or (self.wait_for("nmx", None, nvlink) if instance.logical_partition else None)
        )

    def _error(self, text: str) -> Reason:
        return Reason(self._world.error_text(text), "ERROR")

    def _health(self) -> Reason | None:
        if not self._host.has_alert(PREVENT_STATE_CHANGES):
            return None
        return self._error("State will not be advanced due to health probe alert")

    def _pkeys_left(self, instance: Instance) -> Reason | None:
        bound = [port.guid for port in self._host.ports if port.pkeys and port.guid in instance.ports]
        if not (bound and self._host.pkeys_visible):
            return None
        return Reason(f"Waiting for IB config to be removed (Reason: {_mismatch(bound, '')})")

    def _pkeys_missing(self, instance: Instance) -> Reason | None:
        if not (instance.ib_partition and self._world.block_on("ufm", self._host)):
            return None
        if self._host.pkeys_visible:
            detail = _mismatch(list(instance.ports), f'"{instance.ib_partition.id}"')
        else:
            detail = (
                f"Port state unobservable: IB status observation for interface with GUIDs {','.join(instance.ports)} "
                "is missing or incomplete. Ports may be down/unreachable."
            )
        return Reason(f"Waiting for IB config to be applied: {detail}")


def _mismatch(guids: list[str], wanted: str) -> str:
    lines = [f"Interface with GUID {guid} should be assigned to partition IDs [{wanted}]" for guid in guids]
    return "Configuration mismatch: " + "\n".join(lines)
