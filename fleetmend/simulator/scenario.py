"""A fleet described in YAML, for `fleetmend simulate`."""

import difflib
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from fleetmend.documents import BoundedLoader
from fleetmend.simulator.gce.api import ZONE
from fleetmend.simulator.gce.contract import NAME, check_method_name
from fleetmend.simulator.gce.errors import check_injectable
from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.gce.repair import Repair, RepairPath
from fleetmend.simulator.gce.vm import (
    InstanceGroup,
    MaintenanceReason,
    ProvisioningModel,
    ReservationMode,
    Status,
    Vm,
)
from fleetmend.simulator.gce.world import Settings
from fleetmend.simulator.gpus import Cure, GpuTrouble
from fleetmend.simulator.guest import check_file_name
from fleetmend.simulator.layouts import LayoutName

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: object) -> object:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw]?)", str(value))
    if not match:
        raise ValueError(f"{value!r} is not a duration such as 30s, 11m, 2h or 14d")
    return timedelta(**{_UNITS[match[2] or "s"]: float(match[1])})


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Zone = Annotated[str, Field(pattern=f"^{ZONE}$")]
Count = Annotated[int, Field(ge=0)]
Seconds = Annotated[float, Field(ge=0, le=86400)]

SAMPLE_FILES = {
    "checkpoints/step-1000.ckpt": "weights after 1000 steps\n" * 4000,
    "checkpoints/step-2000.ckpt": "weights after 2000 steps\n" * 4000,
    "logs/train.log": "step 2000 loss 1.92\nNVRM: Xid (PCI:0000:05:00): 79, GPU has fallen off the bus.\n",
}
SECOND_DISK = {"dataset/shard-0001.bin": "tokens\n" * 8000}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key}; {hint}")
        return data


class RepairSpec(_Strict):
    path: RepairPath | None = None
    recreate_zone: Zone | None = None
    report_takes: Duration = Repair().report_takes
    repair_takes: Duration | None = None
    scheduled_in: Duration | None = None
    can_start_early: bool = True
    stop_before_done: bool = False
    system_operations: bool = True
    operation_error: str | None = None
    bare_error: bool = False
    stuck: bool = False
    stuck_for_good: bool = False
    paused: bool = False
    depleted: bool = False
    ends_terminated: bool = False
    stockouts: Count = 0
    start_error: str | None = None
    hide_host_after: bool = False


class GpuTroubleSpec(_Strict):
    kind: GpuTrouble
    gpu: Count = 0
    cured_by: Cure = "repair"
    xid: Count | None = None


class VmSpec(_Strict):
    name: str = Field(pattern=f"^{NAME}$")
    machine_type: str = "a3-megagpu-8g"
    status: Status = "RUNNING"
    local_ssds: Count = 16
    files: dict[Annotated[str, AfterValidator(check_file_name)], str] = {}
    layout: LayoutName = "single"
    second_disk: dict[Annotated[str, AfterValidator(check_file_name)], str] = {}
    zone: Zone | None = None
    reservation: ReservationMode | None = "HIGHLY_AVAILABLE_CAPACITY"
    provisioning_model: ProvisioningModel = "RESERVATION_BOUND"
    automatic_restart: bool | None = True
    labels: dict[str, str] = {}
    metadata: dict[str, str] = {}
    instance_group: InstanceGroup | None = None
    show_host: bool = True
    pending_repair: MaintenanceReason | None = None
    can_reschedule: bool = True
    repair: RepairSpec = RepairSpec()
    sub_block: str | None = None
    ssh_up: bool = True
    xid: Count = 0
    reported: bool = False
    """Someone else reports its host as the simulator starts."""
    gpus: Annotated[int, Field(ge=0, le=16)] = 0
    gpu_faults: list[GpuTroubleSpec] = []

    @model_validator(mode="after")
    def _faults_are_of_its_gpus(self) -> Self:
        if any(fault.gpu >= self.gpus for fault in self.gpu_faults):
            raise ValueError(f"gpu_faults names a GPU that it does not have, with gpus: {self.gpus}")
        return self

    def add_to(self, fleet: Fleet) -> Vm:
        vm = fleet.add_vm(
            **self.model_dump(exclude={"repair", "ssh_up", "xid", "reported", "gpu_faults"}),
            repair=Repair(**self.repair.model_dump()),
        )
        vm.ssh_up, vm.xid = self.ssh_up, self.xid
        for fault in self.gpu_faults:
            vm.gpus.fail(**fault.model_dump())
        if self.reported:
            fleet.report(vm)
        return vm


class FaultSpec(_Strict):
    method: Annotated[str, AfterValidator(check_method_name)]
    times: Count | None = 1
    drop_reply: bool = False
    drop_request: bool = False
    delay_reply: Seconds | None = None
    fail: Annotated[int | str, AfterValidator(check_injectable)] | None = None
    after_effect: bool = False
    status: int | None = Field(None, ge=400, le=599)

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.drop_reply + self.drop_request + (self.delay_reply is not None) + (self.fail is not None) != 1:
            raise ValueError("give exactly one of drop_reply, drop_request, delay_reply and fail")
        return self

    def add_to(self, fleet: Fleet) -> None:
        if self.fail is not None:
            fleet.fail(self.method, self.fail, self.times, self.after_effect, status=self.status)
        elif self.delay_reply is not None:
            fleet.delay_reply_to(self.method, self.delay_reply, self.times)
        elif self.drop_reply:
            fleet.drop_reply_to(self.method, self.times)
        else:
            fleet.drop_request_to(self.method, self.times)


class JobSpec(_Strict):
    name: str = "train"
    vms: list[str] = Field(min_length=1)
    stragglers: dict[str, Annotated[float, Field(ge=0, lt=1)]] = {}
    """The pace of each slow VM."""
    speed: float = Field(100, gt=0)
    factor: float = Field(1, ge=0)
    noise: float = Field(0, ge=0, le=1)
    detect: bool = True

    @model_validator(mode="after")
    def _stragglers_are_its_own(self) -> Self:
        if strangers := sorted(self.stragglers.keys() - self.vms):
            raise ValueError(f"stragglers must be among the job's vms: {', '.join(strangers)}")
        return self

    def add_to(self, fleet: Fleet) -> None:
        vms = fleet.vms
        for name, pace in self.stragglers.items():
            vms[name].pace = pace
        members = [vms[name] for name in dict.fromkeys(self.vms)]
        job = fleet.add_job(members, name=self.name, speed=self.speed, factor=self.factor)
        job.noise, job.detect = self.noise, self.detect


def _default_vms() -> list[VmSpec]:
    branches: dict[str, dict[str, Any]] = {
        "gpu-1": {},
        "two-disks": {"layout": "two_disks", "local_ssds": 2, "second_disk": SECOND_DISK},
        "toolkit": {"layout": "toolkit"},
        "gke-layout": {"layout": "gke"},
        "manual-restart": {"automatic_restart": False},
        "stockout": {"automatic_restart": False, "repair": {"stockouts": 2}},
        "in-place": {"machine_type": "a4x-highgpu-4g", "local_ssds": 4, "reservation": "ALL_CAPACITY"},
        "live-migration": {"machine_type": "a3-ultragpu-8g", "local_ssds": 32, "repair": {"path": "migrate"}},
        "recreated": {"instance_group": "zonal"},
        "pending-repair": {"pending_repair": "FAILURE_GPU_XID"},
        "stuck": {"repair": {"stuck": True}},
        "no-reservation": {"reservation": None, "provisioning_model": "STANDARD"},
        "healthy-gpus": {"gpus": 8},
        "bad-gpu": {"gpus": 8, "gpu_faults": [{"kind": "ecc", "gpu": 3, "cured_by": "gpu_reset", "xid": 48}]},
    }
    return [VmSpec(name=name, files=SAMPLE_FILES, **keys) for name, keys in branches.items()]


class Scenario(_Strict):
    vms: list[VmSpec] = Field(default_factory=_default_vms)
    faults: list[FaultSpec] = []
    job: JobSpec | None = None
    ignore_request_id: bool = False
    operation_list_lag: Seconds = 0
    operation_retention: Duration = Settings.operation_retention
    page_size: int | None = Field(None, ge=1)
    other_projects_vms: int = Field(0, ge=0)

    @field_validator("vms")
    @classmethod
    def _names_are_unique(cls, vms: list[VmSpec]) -> list[VmSpec]:
        names = [vm.name for vm in vms]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one VM has the name {', '.join(repeated)}")
        return vms

    @model_validator(mode="after")
    def _the_job_has_its_vms(self) -> Self:
        if self.job and (unknown := sorted(set(self.job.vms) - {vm.name for vm in self.vms})):
            raise ValueError(f"job.vms: there is no VM named {', '.join(unknown)}")
        return self

    def apply(self, fleet: Fleet) -> list[Vm]:
        fleet.ignore_request_id = self.ignore_request_id
        fleet.operation_list_lag = self.operation_list_lag
        fleet.operation_retention = self.operation_retention
        fleet.page_size = self.page_size
        fleet.other_projects_vms = self.other_projects_vms
        for fault in self.faults:
            fault.add_to(fleet)
        vms = [vm.add_to(fleet) for vm in self.vms]
        if self.job:
            self.job.add_to(fleet)
        return vms


def load_scenario(path: Path | str | None) -> Scenario:
    """Read a scenario, or give the default one. Whatever is wrong is a ValueError that says where."""
    if path is None:
        return Scenario()
    try:
        data = yaml.load(Path(path).read_bytes(), BoundedLoader)
        return Scenario.model_validate({} if data is None else data)
    except OSError as error:
        raise ValueError(f"Cannot read the scenario {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"])) or "top level"
            lines.append(f"{path}: {key}: {problem['msg'].removeprefix('Value error, ')}")
        raise ValueError("\n".join(lines)) from None
