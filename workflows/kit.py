"""What runbooks are written with, ours and a site's. Unlike the modules that they come from, these names are kept."""

from fleetmend.activities.errors import NotYet, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease, Purpose
from fleetmend.contracts.requests import Request, VmRequest
from fleetmend.contracts.results import Outcome, Phase, Question, Result
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call, poll
from fleetmend.workflows.engine.ends import (
    CallFailed,
    Diagnosed,
    End,
    NeedsHuman,
    NothingToDo,
    Overdue,
    Refused,
    Stopped,
)
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.disrupt import Disruption, disrupt
from fleetmend.workflows.maintenance.guest import run_in_guest
from fleetmend.workflows.maintenance.inspection import inspect_vm
from fleetmend.workflows.maintenance.local_ssd import LocalSsd, backup_blockers
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode, out_of_service
from fleetmend.workflows.maintenance.place import Place, locate
from fleetmend.workflows.maintenance.restart import restart

__all__ = [
    "CallFailed",
    "Diagnosed",
    "Disruption",
    "End",
    "Lease",
    "LocalSsd",
    "NeedsHuman",
    "NotYet",
    "NothingToDo",
    "OutOfServiceNode",
    "Outcome",
    "OutcomeUnknown",
    "Overdue",
    "Permanent",
    "Phase",
    "Place",
    "Plan",
    "Purpose",
    "Question",
    "Record",
    "Refused",
    "Request",
    "Result",
    "Runbook",
    "Stopped",
    "Transient",
    "VmRequest",
    "backup_blockers",
    "call",
    "confirm",
    "disrupt",
    "inspect_vm",
    "locate",
    "once",
    "out_of_service",
    "poll",
    "read",
    "restart",
    "run_in_guest",
    "write",
]
