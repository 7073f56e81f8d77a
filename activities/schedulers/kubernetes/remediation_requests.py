"""Reading and answering NVSentinel's ExternalRemediationRequests."""

from datetime import UTC, datetime

from fleetmend.activities.errors import Transient
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.contracts.intake import Mandate
from fleetmend.diagnosis.remediation_requests import COMPLETE, Completion, RemediationRequest

GROUP, PLURAL = "nvsentinel.dgxc.nvidia.com", "externalremediationrequests"
REQUESTS = f"/apis/{GROUP}/v1/{PLURAL}"
_MOST_CONFLICTS = 5


async def read_request(api: KubeApi, name: str, uid: str) -> RemediationRequest | None:
    raw = await api.get(f"{REQUESTS}/{name}")
    return RemediationRequest.of(raw) if raw and raw["metadata"]["uid"] == uid else None


async def why_withdrawn(api: KubeApi, mandate: Mandate) -> str | None:
    request = await read_request(api, mandate.name, mandate.uid)
    if request is None or not request.is_released:
        return f"NVSentinel's request {mandate.name} was deleted, so the node is NVSentinel's again."
    return None if request.is_ours_to_answer else f"Someone else has answered NVSentinel's request {mandate.name}."


async def answer(api: KubeApi, request: RemediationRequest, completion: Completion) -> None:
    """Writes only to the version that it has read, so of several workers one does."""
    for _ in range(_MOST_CONFLICTS):
        raw = await api.get(f"{REQUESTS}/{request.name}")
        now = RemediationRequest.of(raw) if raw else None
        if raw is None or now is None or now.uid != request.uid or not now.is_ours_to_answer:
            return
        if not (now.is_unanswered or completion.is_done):
            return
        # A patch replaces the whole list.
        conditions = now.conditions | {COMPLETE: completion.as_a_condition(datetime.now(UTC))}
        patch = {
            "metadata": {"resourceVersion": raw["metadata"]["resourceVersion"]},
            "status": {"conditions": [*conditions.values()]},
        }
        if await api.patch(f"{REQUESTS}/{request.name}/status", patch):
            return
    raise Transient("scheduler_conflict", f"The request {request.name} kept changing while it was being answered.")
