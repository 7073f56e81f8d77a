"""The names by which clients and workers find each other in Temporal."""

from temporalio.common import SearchAttributeKey

TASK_QUEUE = "fleetmend"
GUARD = "fleetmend-guard"
"""The guard's workflow type and id, and a task queue of its own, so that it never waits behind runs."""
INTAKE = "fleetmend-intake"
NOTICE = "fleetmend-notice"
SHADOW = "fleetmend-shadow"
RECORD = "fleetmend-record"
RECORD_QUEUE = "records-of-fleetmend"
"""Outside the prefix of our other queues, where an earlier release would list the records as runs."""
JOURNAL = "fleetmend-journal"
JOURNAL_QUEUE = "journal-of-fleetmend"
"""No worker polls it."""
NOT_RUNBOOKS = (GUARD, INTAKE, NOTICE, SHADOW, RECORD, JOURNAL)
ROLL = "roll"
"""A runbook with no node of its own."""

RUNBOOK = SearchAttributeKey.for_keyword("FleetmendRunbook")
TARGET = SearchAttributeKey.for_keyword("FleetmendTarget")
POOL = SearchAttributeKey.for_keyword("FleetmendPool")
PHASE = SearchAttributeKey.for_keyword("FleetmendPhase")
OUTCOME = SearchAttributeKey.for_keyword("FleetmendOutcome")
SEARCH_ATTRIBUTES = (RUNBOOK, TARGET, POOL, PHASE, OUTCOME)

# Memos can be read without a worker, and come with every row of a list.
STATUS_MEMO = "status"
CHECKPOINT_MEMO = "trail"
FIXES_MEMO = "fixes"
REPAIR_CALLS_MEMO = "repair_calls"
RELEASE_MEMO = "release"
HOLD_MEMO = "hold"
EPISODE_MEMO = "episode"
HOST_MEMO = "host"
LEASES_MEMO = "leases"
ALERTS_MEMO = "alerts"
ALERTED_MEMO = "alerted"
BACKLOG_MEMO = "backlog"
APPROVAL_MEMO = "approval"
SUMMONS_MEMO = "summons"
RETRY_MEMO = "retry"
MACHINE_MEMO = "machine"
PREDECESSOR_MEMO = "predecessor"

SIGNED_UPDATE = "gateway-"
"""Begins the id of an update whose `by` the gateway has authenticated. Its signature follows, and then a dash."""
UI_GUIDE = (
    "- **Request Cancellation** is safe at any step.\n"
    "- **Terminate** skips all that is left, such as starting the VM and restoring its files.\n"
    "- A step with many attempts is waiting, not failing: each attempt is one look."
)

QUIET = "unchanged"
"""What a look says when it has nothing worth showing as progress."""


def site_queue(workflow_queue: str, site: str) -> str:
    return f"{workflow_queue}.{site}"


def intake_id(workflow_queue: str, pool: str | None) -> str:
    return f"{workflow_queue}-intake" + (f".{pool}" if pool else "")


def shadow_id(workflow_queue: str) -> str:
    return f"{workflow_queue}-shadow"


def quoted(text: str) -> str:
    """`text` as a string in a visibility query."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
