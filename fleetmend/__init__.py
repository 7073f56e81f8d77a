"""Durable Temporal runbooks that repair accelerator fleets."""

import importlib
from typing import TYPE_CHECKING

from fleetmend.contracts.errors import (
    ConfigError,
    FleetmendError,
    NotAccepted,
    RunNotFound,
    TemporalUnavailable,
)
from fleetmend.contracts.history import AuditEntry, History, MachineEvent
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nico_requests import NicoDiagnosis, NicoRelease, NicoRepair, NvlinkCheck
from fleetmend.contracts.pingmesh_runs import PingmeshFault
from fleetmend.contracts.requests import (
    Behavior,
    FaultReason,
    FaultReport,
    GpuFault,
    ReleaseRequest,
    Request,
    RestoreBackup,
)
from fleetmend.contracts.results import Answer, Gate, NodeState, Outcome, Phase, Result, RunStatus
from fleetmend.contracts.rolls import RollRequest
from fleetmend.contracts.routine_requests import (
    GpuTestRequest,
    HoldRequest,
    InspectRequest,
    MaintenanceRequest,
    RebootRequest,
)
from fleetmend.contracts.sub_blocks import SubBlockReport
from fleetmend.contracts.workload_requests import SlowWorkload

if TYPE_CHECKING:
    from fleetmend.client.asynchronous import Client
    from fleetmend.client.blocking import BlockingClient
else:

    def __getattr__(name: str) -> object:
        # On first use: a program that only builds requests or reads results need not load Temporal's SDK.
        if name in ("Client", "BlockingClient"):
            return getattr(importlib.import_module("fleetmend.client.blocking"), name)
        raise AttributeError(f"module 'fleetmend' has no attribute {name!r}")


__all__ = [
    "Answer",
    "AuditEntry",
    "Behavior",
    "BlockingClient",
    "Client",
    "ConfigError",
    "FaultReason",
    "FaultReport",
    "FleetmendError",
    "Gate",
    "GpuFault",
    "GpuTestRequest",
    "History",
    "HoldRequest",
    "InspectRequest",
    "MachineEvent",
    "MaintenanceRequest",
    "Mode",
    "NicoDiagnosis",
    "NicoRelease",
    "NicoRepair",
    "NodeState",
    "NotAccepted",
    "NvlinkCheck",
    "Outcome",
    "Phase",
    "PingmeshFault",
    "RebootRequest",
    "ReleaseRequest",
    "Request",
    "RestoreBackup",
    "Result",
    "RollRequest",
    "RunNotFound",
    "RunStatus",
    "SlowWorkload",
    "SubBlockReport",
    "TemporalUnavailable",
]
