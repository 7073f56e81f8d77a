"""A machine on bare metal, as its BMC shows it. None always means unknown, never "no"."""

from collections.abc import Mapping
from typing import ClassVar

from fleetmend.contracts.machines import Action, ActionRule, Machine
from fleetmend.contracts.targets import server_path


class Server(Machine):
    provider_name: ClassVar[str] = "The BMC"
    actions: ClassVar[Mapping[Action, ActionRule]] = {
        Action.RESET: ActionRule("Restart", proved_by_new_boot=True, deadline="boot"),
        Action.POWER_CYCLE: ActionRule("Power-cycle", proved_by_new_boot=True, deadline="boot"),
    }

    pool: str
    url: str
    """Of its system at the BMC."""
    gpus: int | None = None
    rack: str | None = None

    @property
    def path(self) -> str:
        return server_path(self.pool, self.name)

    @property
    def running(self) -> bool:
        return self.status == "On"

    @property
    def stopped(self) -> bool:
        return self.status == "Off"

    @property
    def domain(self) -> str | None:
        return self.rack and f"{self.pool}/{self.rack}"

    @property
    def accelerators(self) -> int | None:
        return self.gpus

    @property
    def node_name(self) -> str:
        return self.name

    @property
    def identity(self) -> str:
        known_by = f"serial {self.host}" if self.host else f"id {self.id}"
        return f"{self.path}, {self.machine_type}, {known_by}, at {self.url}"

    @property
    def where_to_look(self) -> str:
        return f"See its console and its event log at the BMC ({self.url})."

    def is_same_boot_as(self, earlier: Machine) -> bool:
        """A BMC cannot tell one boot from the next, and no restart erases a disk."""
        return self.id == earlier.id and self.running
