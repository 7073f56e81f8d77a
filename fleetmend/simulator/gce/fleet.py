"""The simulator's Python API: one object that owns the servers, the VMs and every switch."""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, get_args

from fleetmend.simulator.gce import maintenance, power, wire
from fleetmend.simulator.gce.api import ZONE
from fleetmend.simulator.gce.cloud_logging import CloudLogging
from fleetmend.simulator.gce.contract import NAME
from fleetmend.simulator.gce.errors import ApiError, Json
from fleetmend.simulator.gce.job import Job
from fleetmend.simulator.gce.prometheus import Prometheus
from fleetmend.simulator.gce.repair import Repair
from fleetmend.simulator.gce.rest import RestServer
from fleetmend.simulator.gce.service import Service
from fleetmend.simulator.gce.ssh import SessionHook, SshServer
from fleetmend.simulator.gce.traffic import Traffic
from fleetmend.simulator.gce.vm import (
    DELETED,
    InstanceGroup,
    MaintenanceReason,
    ProvisioningModel,
    ReservationMode,
    Status,
    Vm,
)
from fleetmend.simulator.gce.world import SOMEONE_ELSE, Settings, World
from fleetmend.simulator.guest import Guest, install_python
from fleetmend.simulator.layouts import LAYOUTS, LayoutName


class Fleet(Traffic, Settings):
    """A simulated project, served while the `with` block lasts. `speedup` divides simulated durations."""

    def __init__(
        self,
        root: Path,
        speedup: float = 1,
        project: str = "sim-project",
        zone: str = "us-central1-a",
        port: int = 0,
        ssh_port: int = 0,
    ) -> None:
        super().__init__()
        self.root = Path(root).resolve()
        self.speedup, self.project, self.zone, self.port = speedup, project, zone, port
        self.backups = self.root / "backups"
        self.bin = self.root / "bin"
        """First on every guest's PATH."""
        self._world = World(project, speedup, settings=self)
        self.logging = CloudLogging(self._world)
        self.jobs: dict[str, Job] = {}
        self._ssh = SshServer(self._world, self.root / "ssh", ssh_port)
        self.guest_environment = self._ssh.environment
        """Variables added to every guest's sessions."""

    def __enter__(self) -> Self:
        self.backups.mkdir(parents=True, exist_ok=True)
        install_python(self.bin)
        services: dict[str, Service] = {"entries": self.logging, "prometheus": Prometheus(self._world, self.jobs)}
        with ExitStack() as stack:
            self._rest = RestServer(self._world, self, self.port, services)
            stack.callback(self._rest.close)
            self._ssh.open()
            stack.callback(self._ssh.close)
            self._world.timeline.open()
            stack.callback(self._world.timeline.close)
            self._servers = stack.pop_all()
        self.port = self._rest.port
        return self

    def __exit__(self, *exception: object) -> None:
        self._servers.close()
        if self._rest.callback_errors:
            raise self._rest.callback_errors[0]

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def ssh_port(self) -> int:
        return self._ssh.port

    @property
    def vms(self) -> dict[str, Vm]:
        """By name, in the order they were added, including deleted ones."""
        return dict(self._world.vms)

    def pool_config(self) -> dict[str, Any]:
        """A pool for fleetmend's config, with every zone that a VM is in or is due to be recreated in."""
        zones = [self.zone]
        for vm in self.vms.values():
            zones += [vm.zone, vm.repair.recreate_zone or vm.zone]
        return {
            "gce": {
                "project": self.project,
                "zones": list(dict.fromkeys(zones)),
                "endpoint": self.endpoint,
                "credentials": "anonymous",
            },
            "backup": {
                "destination": str(self.backups),
                "require_mount": False,  # any folder of this machine may stand for a destination
                "ssh": {
                    "host": "127.0.0.1",
                    "port": self.ssh_port,
                    "user": "{name}",
                    "key_file": str(self._ssh.key_file),
                    "known_hosts": str(self._ssh.known_hosts),
                },
            },
        }

    def add_vm(
        self,
        name: str,
        *,
        machine_type: str = "a3-megagpu-8g",
        status: str = "RUNNING",
        local_ssds: int = 16,
        files: Mapping[str, bytes | str] | None = None,
        layout: LayoutName = "single",
        second_disk: Mapping[str, bytes | str] | None = None,
        zone: str | None = None,
        reservation: ReservationMode | None = "HIGHLY_AVAILABLE_CAPACITY",
        provisioning_model: ProvisioningModel = "RESERVATION_BOUND",
        automatic_restart: bool | None = True,
        labels: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        instance_group: InstanceGroup | None = None,
        show_host: bool = True,
        pending_repair: str | None = None,
        can_reschedule: bool = True,
        repair: Repair | None = None,
        gpus: int = 0,
        sub_block: str | None = None,
    ) -> Vm:
        """With no `gpus`, its guest has no nvidia-smi. VMs that give the same `sub_block` are in one."""
        zone = zone or self.zone
        _require("name", name, NAME)
        _require("zone", zone, ZONE)
        _require("status", status, "|".join(get_args(Status)))
        _require("layout", layout, "|".join(LAYOUTS))
        if (second_disk and layout != "two_disks") or (layout == "two_disks" and local_ssds < 2):
            raise ValueError("A second disk needs the layout two_disks, and that needs two or more local_ssds.")
        if pending_repair:
            _require("pending_repair", pending_repair, "|".join(get_args(MaintenanceReason)))
        yesterday = time.time() - timedelta(days=1).total_seconds()
        with self._world.lock:
            if name in self._world.vms:
                raise ValueError(f"There is already a VM named {name}; names are unique across zones.")
            guest = Guest(self.root / "vms" / name, self.bin, layout, local_ssds, self.backups, gpus)
            guest.write(files or {})
            guest.write(second_disk or {}, disk=1)
            subnet, address = divmod(len(self._world.vms), 250)
            vm = self._world.vms[name] = Vm(
                name=name,
                project=self.project,
                zone=zone,
                machine_type=machine_type,
                status=status,
                local_ssds=local_ssds,
                reservation=reservation,
                provisioning_model=provisioning_model,
                automatic_restart=automatic_restart,
                labels=dict(labels or {}),
                metadata=dict(metadata or {}),
                instance_group=instance_group,
                show_host=show_host,
                repair=repair or Repair(),
                guest=guest,
                # On loopback, so that a config that uses the address cannot reach a stranger.
                internal_ip=f"127.1.{subnet}.{address + 2}",
                created=yesterday - 60,
                last_start=yesterday,
                maintenance=maintenance.pending_repair(pending_repair, can_reschedule) if pending_repair else None,
            )
            if sub_block is not None:
                block, rack = (hashlib.sha256(name.encode()).hexdigest()[:32] for name in (zone, sub_block))
                vm.host = f"/{block}/{rack}/{vm.host.rpartition('/')[2]}"
            if vm.metadata.get("enable-guest-attributes", "").upper() == "TRUE":
                vm.host_keys = self._ssh.host_keys
        return vm

    def add_job(
        self,
        vms: Iterable[Vm],
        spares: Iterable[Vm] = (),
        name: str = "train",
        speed: float = 100.0,
        *,
        factor: float = 1.0,
        slow_for: timedelta = timedelta(minutes=30),
    ) -> Job:
        """`factor` and the VMs' present paces have held for `slow_for`, in real time. Before that it ran at `speed`."""
        with self._world.lock:
            if name in self.jobs:
                raise ValueError(f"There is already a job named {name}.")
            job = self.jobs[name] = Job(self._world, self.logging, name, vms, spares, speed, factor, slow_for)
        return job

    def withhold(self, *permissions: str) -> None:
        """From now on the caller lacks these permissions of Compute Engine's, and no others."""
        self._rest.withheld = set(permissions)

    def on_ssh_session(self, hook: SessionHook | None) -> None:
        """Calls back before and after each command, and may block. Input and output are then passed on whole."""
        self._ssh.hook = hook

    def operations(self, type: str | None = None) -> list[Json]:
        """Oldest first, as on the wire, including expired ones. "compute.instances." may be left out."""
        with self._world.lock:
            return [
                wire.operation(operation)
                for operation in self._world.operations
                if type in (None, operation.type, operation.type.removeprefix("compute.instances."))
            ]

    # What other people do. It leaves operations but no requests, and all but a report is over at once.

    def report(self, vm: Vm) -> Json:
        with self._acting_on(vm) as world:
            try:
                return wire.operation(maintenance.report(world, vm, SOMEONE_ELSE))
            except ApiError as error:
                raise ValueError(f"{vm.name} cannot be reported. {error}") from None

    def stop(self, vm: Vm) -> None:
        with self._acting_on(vm) as world:
            world.record(vm, "stop", SOMEONE_ELSE)
            power.power_off(world, vm, "TERMINATED")
            world.timeline.begin(vm, power.group_notices_stop(world, vm))

    def start(self, vm: Vm) -> None:
        """Always finds a host, whatever the VM's Repair says."""
        with self._acting_on(vm) as world:
            world.record(vm, "start", SOMEONE_ELSE)
            if vm.status != "RUNNING":
                power.power_on(world, vm)

    def delete(self, vm: Vm) -> None:
        with self._acting_on(vm) as world:
            power.delete(world, vm, SOMEONE_ELSE)

    def recreate(self, vm: Vm) -> None:
        """The same name, with a new id, a new host and blank disks."""
        with self._world.lock:
            if vm.status != DELETED:
                self.delete(vm)
            self._world.timeline.cancel(vm)
            power.insert(self._world, vm, SOMEONE_ELSE)

    def migrate(self, vm: Vm) -> None:
        with self._acting_on(vm) as world:
            maintenance.migrate(world, vm)

    @contextmanager
    def _acting_on(self, vm: Vm) -> Iterator[World]:
        with self._world.lock:
            if vm.status == DELETED:
                raise ValueError(f"{vm.name} has been deleted.")
            yield self._world


def _require(what: str, value: str, pattern: str) -> None:
    if not re.fullmatch(pattern, value):
        raise ValueError(f"A VM's {what} must match {pattern}, and {value!r} does not.")
