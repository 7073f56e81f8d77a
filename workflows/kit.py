"""What a site's own runbook is written with. Unlike the modules that they come from, these names are kept."""

from fleetmend.activities.errors import NotYet, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease, Purpose
from fleetmend.contracts.requests import Request, VmRequest
from fleetmend.contracts.results import Outcome, Phase, Result
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call, poll
from fleetmend.workflows.engine.ends import NeedsHuman, NothingToDo, Overdue, Refused, Stopped
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.disrupt import disrupt
from fleetmend.workflows.maintenance.inspection import inspect_vm
from fleetmend.workflows.maintenance.out_of_service import out_of_service
from fleetmend.workflows.maintenance.place import Place, locate

__all__ = [
    "Lease",
    "NeedsHuman",
    "NotYet",
    "NothingToDo",
    "Outcome",
    "OutcomeUnknown",
    "Overdue",
    "Permanent",
    "Phase",
    "Place",
    "Plan",
    "Purpose",
    "Record",
    "Refused",
    "Request",
    "Result",
    "Runbook",
    "Stopped",
    "Transient",
    "VmRequest",
    "call",
    "confirm",
    "disrupt",
    "inspect_vm",
    "locate",
    "once",
    "out_of_service",
    "poll",
    "read",
    "write",
]
