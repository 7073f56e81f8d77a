"""Everything that exists in the simulated project: VMs and operations. Hold `lock` to touch any of it."""

import secrets
import time
from dataclasses import dataclass, field
from datetime import timedelta

from fleetmend.simulator.clock import Clock
from fleetmend.simulator.gce.errors import Json, in_operation
from fleetmend.simulator.gce.vm import DELETED, Vm, new_id
from fleetmend.simulator.timeline import Timeline

CALLER = "fleetmend@example.com"
SOMEONE_ELSE = "colleague@example.com"
SYSTEM = "system"


@dataclass(eq=False, kw_only=True)
class Operation:
    name: str
    type: str
    zone: str
    target_id: str
    target_path: str
    user: str
    request_id: str | None
    inserted: float
    id: str = field(default_factory=new_id)
    status: str = "RUNNING"
    ended: float | None = None
    failure: Json = field(default_factory=dict)


class Settings:
    """How the API treats operations and lists. Any field can be changed at any time."""

    ignore_request_id: bool = False
    operation_list_lag: float = 0.0
    """Real seconds before a new operation is listed."""
    operation_retention: timedelta = timedelta(days=14)
    """Simulated time for which a DONE operation, and its requestId, is remembered."""
    other_projects_vms: int = 0
    """How many more run in each sub-block, as where a reservation is shared."""
    page_size: int | None = None
    """The most items on a page. When set, every list also begins with an empty page that has a token."""


class World:
    def __init__(self, project: str, speedup: float, settings: Settings) -> None:
        self.project = project
        self.settings = settings
        self.clock = Clock(speedup)
        self.timeline = Timeline(self.clock)
        self.lock = self.timeline.lock
        self.vms: dict[str, Vm] = {}
        self.operations: list[Operation] = []

    def existing_vms(self, zone: str | None = None) -> list[Vm]:
        return [vm for vm in self.vms.values() if vm.status != DELETED and zone in (None, vm.zone)]

    def remembered_operations(self, zone: str) -> list[Operation]:
        oldest = time.time() - self.clock.real(self.settings.operation_retention)
        return [op for op in self.operations if op.zone == zone and (op.ended is None or op.ended > oldest)]

    def begin(self, vm: Vm, type: str, user: str, request_id: str | None = None) -> Operation:
        now = self.clock.stamp()
        prefix = "systemevent" if user == SYSTEM else "operation"
        suffix = f"{secrets.randbits(52):013x}-{secrets.token_hex(4)}-{secrets.token_hex(4)}"
        operation = Operation(
            name=f"{prefix}-{round(now * 1000)}-{suffix}",
            type=type,
            zone=vm.zone,
            target_id=vm.id,
            target_path=vm.path,
            user=user,
            request_id=request_id,
            inserted=now,
        )
        if user != SYSTEM or vm.repair.system_operations:
            self.operations.append(operation)
        return operation

    def finish(self, vm: Vm, operation: Operation, error: str | None = None) -> None:
        if error:
            operation.failure = in_operation(error, vm.repair.bare_error)
        operation.ended, operation.status = self.clock.stamp(), "DONE"

    def record(self, vm: Vm, type: str, user: str = SYSTEM) -> None:
        """Leave an operation for something that took no time."""
        self.finish(vm, self.begin(vm, type, user))
