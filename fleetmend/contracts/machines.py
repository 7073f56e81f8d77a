"""A machine of any provider, and what can be done to it. None always means unknown, never "no"."""

import pkgutil
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, SerializeAsAny

from fleetmend.contracts.base import Record

OPT_OUT_LABEL = "fleetmend-opt-out"
MOST_IN_A_POOL = 500
"""For a run that looks at each, whose history grows by a probe for every one."""

KINDS = {"gce": "fleetmend.contracts.gce:Vm", "redfish": "fleetmend.contracts.redfish:Server"}
"""Each provider's subclass of Machine."""


class Action(StrEnum):
    """A call that cannot be undone. The values are stored. Where Google has the operation, they are its names."""

    REPORT = "reportHostAsFaulty"
    START_REPAIR = "performMaintenance"
    RESET = "reset"
    STOP = "stop"
    POWER_CYCLE = "powerCycle"


RESTARTS = (Action.RESET, Action.POWER_CYCLE)


@dataclass(frozen=True)
class ActionRule:
    """What an action means on one provider. The question, the backup, a resend and the proof all follow from it."""

    verb: str
    """Stands before the machine's name."""
    erases_local_ssd: bool = False
    has_request_id: bool = False
    """Without one, it is never sent again, and only a new boot shows that it took effect."""
    proved_by_new_boot: bool = False
    """Beside the provider's word, the node must show one."""
    deadline: str = "repair"
    """The key under `deadlines` that limits the wait for it."""


class Machine(Record):
    provider_name: ClassVar[str]
    noun: ClassVar[str] = "machine"
    actions: ClassVar[Mapping[Action, ActionRule]]

    provider: str = "gce"
    name: str
    id: str
    """Changes if another machine takes the name."""
    status: str
    """In the provider's words."""
    machine_type: str
    host: str | None = None
    last_start: datetime | None = None
    local_ssds: int = 0
    scheduler: str | None = None
    """`GKE` or `Slurm`, where its labels or metadata say so."""
    opted_out: bool = False
    internal_ip: str | None = None
    external_ip: str | None = None

    @classmethod
    def of(cls, machine: "Machine") -> Self:
        """For code that only one provider's machines reach."""
        assert isinstance(machine, cls)
        return machine

    @property
    @abstractmethod
    def path(self) -> str:
        """The one name that every way of naming it comes to."""

    @property
    @abstractmethod
    def running(self) -> bool: ...

    @property
    @abstractmethod
    def stopped(self) -> bool: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """For whoever approves an action on it."""

    @property
    @abstractmethod
    def where_to_look(self) -> str:
        """A sentence that tells a person how to see which calls it has had."""

    @property
    def domain(self) -> str | None:
        """What fails together with it."""
        return None

    @property
    def accelerators(self) -> int | None:
        return None

    @property
    def can_reset_gpus(self) -> bool:
        return True

    @property
    def may_be_recreated(self) -> bool:
        return False

    @property
    def can_be_handed_over(self) -> bool:
        """Whether its provider takes a faulty one back for repair."""
        return Action.REPORT in self.actions

    @property
    def node_name(self) -> str | None:
        """Set if the provider knows what the scheduler calls it."""
        return None

    def is_on_another_host_than(self, other: "Machine") -> bool:
        """False if either host is unknown. A provider may show more of a host's path at one time than at another."""
        ours, theirs = (reversed([part for part in (vm.host or "").split("/") if part]) for vm in (self, other))
        return any(a != b for a, b in zip(ours, theirs, strict=False))

    def is_same_boot_as(self, earlier: "Machine") -> bool:
        """Whether this is the same machine, in the same state and the same boot, on whichever host."""
        return (self.id, self.status, self.last_start) == (earlier.id, earlier.status, earlier.last_start)


def _of_its_kind(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return pkgutil.resolve_name(KINDS[value.get("provider", "gce")]).model_validate(value)


AnyMachine = Annotated[SerializeAsAny[Machine], BeforeValidator(_of_its_kind)]
"""The type of a stored field, which keeps what is particular to the provider."""


class Boot(Record):
    """Which boot a machine was in, by all that could say."""

    at: datetime
    of_guest: str | None = None
    uptime: float | None = None
    of_node: str | None = None
    power: str | None = None
    last_reset: str | None = None
    """These two are the provider's words. They prove nothing, since a host can be on and never boot."""


class Operation(Record):
    name: str
    type: str
    """Without the prefix `compute.instances.`, which Google gives to some."""
    status: str
    """PENDING, RUNNING or DONE; or EXPIRED, if the provider dropped the record before we saw how it ended."""
    inserted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    request_id: str | None = None
    user: str | None = None
    error_code: str | None = None
    error_message: str | None = None
    boot_before: Boot | None = None
    """Set if the provider keeps no operations, so that this one is ours. It is PENDING while a part may be unsent."""

    @property
    def unfinished(self) -> bool:
        return self.status not in ("DONE", "EXPIRED")

    @property
    def failed(self) -> bool:
        return self.error_code is not None

    @property
    def error(self) -> str:
        return f"{self.error_code}: {self.error_message}"

    def since(self, time: datetime | None) -> bool:
        """Whether it was under way at `time` or later. An operation without times may have been."""
        last = self.ended_at or self.inserted_at
        return self.unfinished or time is None or last is None or last >= time


class MachineQuery(Record):
    pool: str
    vm: AnyMachine


class OperationQuery(MachineQuery):
    operation: Operation


class LogEntry(Record):
    """Of the log that a provider keeps of a machine's hardware."""

    log: str
    at: str
    """As the provider wrote it. Its clock may be years off."""
    severity: str
    message: str

    def __str__(self) -> str:
        return f"{self.at} {self.log} {self.severity}: {self.message}"


class VmQuery(Record):
    pool: str
    target: str


class PoolMachines(Record):
    machines: tuple[AnyMachine, ...]
