"""The names by which clients and workers find each other in Temporal."""

from temporalio.common import SearchAttributeKey

TASK_QUEUE = "fleetmend"
GUARD = "fleetmend-guard"
"""The guard's workflow type and id, and a task queue of its own, so that it never waits behind runs."""

RUNBOOK = SearchAttributeKey.for_keyword("FleetmendRunbook")
TARGET = SearchAttributeKey.for_keyword("FleetmendTarget")
POOL = SearchAttributeKey.for_keyword("FleetmendPool")
PHASE = SearchAttributeKey.for_keyword("FleetmendPhase")
OUTCOME = SearchAttributeKey.for_keyword("FleetmendOutcome")
SEARCH_ATTRIBUTES = (RUNBOOK, TARGET, POOL, PHASE, OUTCOME)

# Memos can be read without a worker, and come with every row of a list.
STATUS_MEMO = "status"
TRAIL_MEMO = "trail"
HOST_MEMO = "host"
LEASES_MEMO = "leases"


QUIET = "unchanged"
"""What a look says when it has nothing worth showing as progress."""


def site_queue(workflow_queue: str, site: str) -> str:
    return f"{workflow_queue}.{site}"


def quoted(text: str) -> str:
    """`text` as a string in a visibility query."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
