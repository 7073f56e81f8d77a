"""The names by which clients and workers find each other in Temporal."""

from temporalio.common import SearchAttributeKey

TASK_QUEUE = "fleetmend"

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


def site_queue(workflow_queue: str, site: str) -> str:
    return f"{workflow_queue}.{site}"


def quoted(text: str) -> str:
    """`text` as a string in a visibility query."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
