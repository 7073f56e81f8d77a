"""A managed host, its DPU and its tenant's instance."""

from __future__ import annotations

import base64
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal, get_args

from fleetmend.simulator.nico import health, states
from fleetmend.simulator.nico.conditions import Conditions
from fleetmend.simulator.nico.health import PREVENT_ALLOCATIONS, Alert, Reported
from fleetmend.simulator.nico.nvlink import Tray
from fleetmend.simulator.nico.records import IbPartition, LogicalPartition, Port, ValidationRun, new_id
from fleetmend.simulator.nico.states import Reason

Cure = Literal["reboot", "power_cycle", "repair"]
PASSING = {"CpuBenchmarkingFp": 0, "DcgmFullShort": 0}
FAILING = PASSING | {"DcgmFullShort": 226}


def machine_id(kind: str = "h") -> str:
    """A well-formed id that no site knows yet."""
    return f"fm100{kind}t" + base64.b32hexencode(os.urandom(32)).decode().lower().rstrip("=")


@dataclass(eq=False)
class Instance:
    host: Host
    tenant: str
    ib_partition: IbPartition | None
    ports: tuple[str, ...]
    """The GUIDs that it uses."""
    logical_partition: LogicalPartition | None
    provisioned: bool = True
    misconfigured: bool = False
    """Keeps a provisioning instance waiting for a DPU that is in good health. Set it to False to let it go on."""
    released: bool = False
    always_provisions: bool = False
    id: str = field(default_factory=new_id)

    @property
    def exists(self) -> bool:
        """False once NICo has deleted the record, which is long before the host is ready."""
        return self.host.instance is self


class Dpu(Reported):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self.id, self.host = machine_id("d"), host
        self.silent_since: float | None = None


class Host(Tray):
    revision: int

    def __init__(
        self, conditions: Conditions, number: int, *, gpus: int, ib_ports: int, instance_type: str | None
    ) -> None:
        super().__init__(machine_id(), tuple(0xABCD_EF01_0000_0000 + number * 256 + index for index in range(gpus)))
        self._conditions, self.number = conditions, number
        self.dpu = Dpu(self)
        self.instance_type = instance_type
        self.sku: str | None = "gb200-tray"
        """Without one, `IbPortDown` covers only the ports that an instance uses."""
        self.ports: tuple[Port, ...] = ()
        self.pkeys_hidden = False
        """True makes the ports' keys unknown to NICo, though the ports are up."""
        self.has_nvlink_info = True
        self.instance: Instance | None = None
        self.on_tenant_network = False
        self.power_cycles = 0
        """Restarts and power cycles through the API."""
        self.powered_on = True
        self.validations = 0
        """On-demand validations that the API accepted."""
        self.validation_runs: list[ValidationRun] = []
        self.validation_scheduled = False
        self.faulty_until: Cure | None = None
        """It fails every validation until it has had that."""
        self.history: list[tuple[str, float]] = []
        """Every state so far, with the time at which it was entered."""
        self.symptoms: frozenset[str] = frozenset()
        self.encoded: tuple[object, bytes] | None = None
        self.enter(states.READY)
        for _ in range(ib_ports):
            self.add_port()

    def __setattr__(self, name: str, value: Any) -> None:
        # Counted after the change, so that a reply which was encoded meanwhile is not kept.
        self.__dict__[name] = value
        if name != "encoded":
            self.__dict__["revision"] = self.__dict__.get("revision", 0) + 1

    def __repr__(self) -> str:
        return f"<Host {self.id} {self.state}>"

    def enter(self, state: str) -> None:
        """For the state machine. A test calls `set_state`."""
        self.state = state
        self.history = [*self.history, (state, self._conditions.clock.stamp() if self.history else time.time())]
        self.reason: Reason | None = None
        self.obstructed = False
        self.pinned_above_sla = False

    def set_state(self, state: str, reason: str | None = None, above_sla: bool = False, *, error: bool = False) -> None:
        """Pins any state and text, and stops a release that is under way. `error` makes the text no wait."""
        with self._conditions.lock:
            self._conditions.timeline.cancel(self)
            self.enter(state)
            self.reason = None if reason is None else Reason(reason, "ERROR" if error else "WAIT")
            self.pinned_above_sla = above_sla

    @property
    def state_version(self) -> str:
        return f"V{len(self.history)}-T{round(self.history[-1][1] * 1e6)}"

    @property
    def sla(self) -> timedelta | None:
        return None if self.has_alert(health.NO_SLA) else states.sla(self.state)

    @property
    def above_sla(self) -> bool:
        sla = self.sla
        if self.has_alert(health.NO_SLA):
            return False
        if sla is None or self.pinned_above_sla:
            return self.pinned_above_sla
        # Only a blocked step runs late, however slow the machine that runs the simulator.
        return not sla or (self.obstructed and time.time() - self.history[-1][1] > self._conditions.clock.real(sla))

    @property
    def alerts(self) -> list[Alert]:
        """The aggregate, with the DPU's."""
        return health.aggregate(self, self.dpu)

    def has_alert(self, classification: str) -> bool:
        return any(classification in alert.classifications for alert in self.alerts)

    @property
    def allocatable(self) -> bool:
        return self.state == states.READY and self.instance is None and not self.has_alert(PREVENT_ALLOCATIONS)

    def set_maintenance(self, reference: str | None) -> None:
        """None ends it. It also turns the SLA off, and so hides a host that is stuck."""
        if reference is None:
            self.remove_report("maintenance")
        else:
            classes = [PREVENT_ALLOCATIONS, health.NO_PAGING, health.NO_SLA]
            self.add_report("maintenance", "Maintenance", classes, reference)

    def cure(self, by: Cure) -> None:
        cures = get_args(Cure)
        if self.faulty_until and cures.index(by) >= cures.index(self.faulty_until):
            self.faulty_until = None

    def add_validation(self, results: Mapping[str, int] = PASSING, context: str = "Cleanup") -> ValidationRun:
        """A finished run, with exit codes by test name. A failure raises its alert, and a pass clears it."""
        with self._conditions.lock:
            run = ValidationRun(context, started=self._conditions.clock.stamp())
            self.validation_runs.append(run)
            self.finish_validation(run, results)
            return run

    def finish_validation(self, run: ValidationRun, results: Mapping[str, int]) -> None:
        run.results, run.ended = dict(results), self._conditions.clock.stamp()
        text = "Failed validation test:\nName:{}\nCommand:dcgmi\nArgs:diag -r 1"
        failed = [name for name, code in results.items() if code]
        alerts = tuple(Alert("FailedValidationTest", (PREVENT_ALLOCATIONS,), text.format(n), n) for n in failed)
        if alerts:
            self.store(health.Report("machine-validation", alerts))
        else:
            self.remove_report("machine-validation")

    @property
    def pkeys(self) -> list[str]:
        """The P_Keys that its ports really hold, such as ["0x2a"]."""
        return sorted({key for port in self.ports for key in port.pkeys})

    def add_pkey(self, pkey: str = "0x7f0", port: int | None = None) -> None:
        """On one port, or on all. NICo never takes it away; the default belongs to no partition that it knows."""
        self._change_pkeys(port, add={pkey}, remove=set())

    def remove_pkey(self, pkey: str | None = None, port: int | None = None) -> None:
        """One key or all of them, from one port or from all. NICo never puts it back."""
        self._change_pkeys(port, add=set(), remove={pkey} if pkey else set(self.pkeys))

    def _change_pkeys(self, only: int | None, *, add: set[str], remove: set[str]) -> None:
        with self._conditions.lock:
            self.ports = tuple(
                replace(port, pkeys=(port.pkeys | add) - remove) if only in (None, index) else port
                for index, port in enumerate(self.ports)
            )

    def add_port(self, active: bool = True) -> Port:
        """With `active=False` on a host of eight ports, this is the ninth that was left in InfiniBand mode."""
        with self._conditions.lock:
            serial = self.number * 16 + len(self.ports)
            self.ports += (Port(f"946dae03{serial:08x}", serial % 49_000 + 1, active),)
            self.check_ports()
            return self.ports[-1]

    def set_port(self, port: int = 0, *, active: bool) -> None:
        with self._conditions.lock:
            self.ports = tuple(replace(p, active=active) if i == port else p for i, p in enumerate(self.ports))
            self.check_ports()

    @property
    def listed_by_ufm(self) -> bool:
        block = self._conditions.block_on("ufm", self)
        return block is None or (block.keys == "seen" and not self._conditions.ufm_is_down)

    @property
    def pkeys_visible(self) -> bool:
        block = self._conditions.block_on("ufm", self)
        return not self.pkeys_hidden and (block is None or block.keys == "seen")

    def check_ports(self) -> None:
        """Raises or clears `IbPortDown`, as the monitor's next pass would."""
        used = self.instance.ports if self.instance else ()
        listed = self.listed_by_ufm
        down = [p.guid for p in self.ports if (self.sku or p.guid in used) and not (p.active and listed)]
        if down:
            text = f"IB port(s) down: {len(down)} of {len(self.ports)} ports are not active. Down GUIDs: "
            self.add_report("ib-port-down-monitor", "IbPortDown", [PREVENT_ALLOCATIONS], text + ", ".join(down))
        else:
            self.remove_report("ib-port-down-monitor")
