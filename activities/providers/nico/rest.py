"""NICo's REST layer, which keeps a database of its own, and is all that a tenant has."""

import asyncio
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx

from fleetmend.activities.credentials import load_secret
from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient, require_in_time
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.web import NoReply, session
from fleetmend.config.nico import RestSettings
from fleetmend.contracts.nico_requests import is_machine_id

_CHECK = "Check NICo's REST service, nico.rest.url and ca_file, and the worker's route to it."
# REST waits 50 s for the site and answers within 60. If we hang up sooner, it rolls its own record back.
_SECONDS_FOR_A_WRITE = 65
_NO_SUCH_PATH = "requested path could not be found"


async def delete_instance(
    settings: RestSettings, instance_id: str, not_after: datetime, timeout: float, fault: str | None = None
) -> None:
    body = {"machineHealthIssue": _issue(fault)} if fault else None
    await _send(settings, "DELETE", f"instance/{quote(instance_id, safe='')}", timeout, not_after, body)


async def reboot_instance(settings: RestSettings, instance_id: str, not_after: datetime, timeout: float) -> None:
    await _send(
        settings, "PATCH", f"instance/{quote(instance_id, safe='')}", timeout, not_after, {"triggerReboot": True}
    )


async def ask_for_online_repair(
    settings: RestSettings, machine: str, not_after: datetime, timeout: float, fault: str
) -> None:
    # NICo takes no request without all three. The policy is what keeps the instance.
    accepted = dict.fromkeys(("acceptDataCorruptionRisk", "acceptRepairTeamAccess", "acceptInstanceDeletionRisk"), True)
    repair = {"enabled": True, "policy": {"allowAutoInstanceDeletionOnFailure": False}, "acknowledgments": accepted}
    body = {"onlineRepair": repair, "healthIssue": _issue(fault)}
    try:
        await _send(settings, "PATCH", f"machine/{machine}", timeout, not_after, body)
    except Denied as denied:
        fix = "Online repair takes a provider's token, or a privileged tenant's. Any tenant may --reboot or --release."
        raise Denied(denied.reason, denied.message, fix=fix) from None


async def find_instance(settings: RestSettings, target: str, timeout: float) -> dict[str, Any] | None:
    """One of the organisation's own, by its id or its machine's."""
    key = "machineId" if is_machine_id(target) else "id"
    try:
        reply = await _send(
            settings, "GET", f"instance?machineId={target}" if key != "id" else f"instance/{target}", timeout
        )
        found = reply.json() if key != "id" else [reply.json()]
        return next((each for each in found if each[key] == target and each["status"] != "Terminated"), None)
    except Permanent as error:
        if error.reason != "unknown_to_rest":
            raise
        return None
    except (ValueError, LookupError, TypeError):
        raise Transient("nico_error", "NICo's REST API gave an instance that cannot be read.", fix=_CHECK) from None


def _issue(fault: str) -> dict[str, str]:
    return {"category": "Hardware", "summary": bounded(fault, 120), "details": bounded(fault, 250)}


async def probe(settings: RestSettings, timeout: float) -> None:
    """Raises unless the API is there under its name, and takes the token."""
    await _send(settings, "GET", "metadata", timeout)


async def _send(
    settings: RestSettings, method: str, path: str, timeout: float, not_after: datetime | None = None, body: Any = None
) -> httpx.Response:
    timeout = timeout if method == "GET" else max(timeout, _SECONDS_FOR_A_WRITE)
    token = await asyncio.to_thread(load_secret, settings.token_file, "the token for NICo's REST API")
    url = f"{settings.url}/v2/org/{settings.org}/{settings.api_name}/{path}"
    try:
        async with session(url, settings.ca_file, timeout) as client:
            if not_after is not None:
                require_in_time(not_after)
            reply = await client.request(method, url, headers={b"Authorization": f"Bearer {token}".encode()}, json=body)
    except NoReply as error:
        message = f"No reply from NICo's REST API at {settings.url}: {error}."
        raise (OutcomeUnknown if error.sent and method != "GET" else Transient)(
            "nico_unreachable", message, fix=_CHECK
        ) from None
    if reply.status_code != (202 if method == "DELETE" else 200):
        raise _refusal(reply, token, settings)
    return reply


def _refusal(reply: httpx.Response, token: str, settings: RestSettings) -> AdapterError:
    try:
        said = f": {bounded(reply.json()['message'].replace(token, '…')).rstrip('.')}"
    except (ValueError, LookupError, TypeError, AttributeError):
        said = ""
    status, org, is_read = reply.status_code, settings.org, reply.request.method == "GET"
    what = {"GET": "a read", "DELETE": "the release"}.get(reply.request.method, "the request")
    message = f"NICo's REST API answered {what} with {status}{said}."
    if status == 404 and (reply.url.path.endswith("/metadata") or _NO_SUCH_PATH in said or (is_read and not said)):
        message += f" It has nothing under /v2/org/{org}/{settings.api_name}/, so nico.rest.api_name or url is wrong."
        fix = "Set nico.rest.api_name to `api.name` from nicocli's config, and url to its `api.base`."
        return Permanent("wrong_api_name", message, fix=fix)
    if status in (401, 403):
        fix = f"Put a fresh token of a tenant admin of {org} in nico.rest.token_file; the instance must be theirs."
        return Denied("permission_denied", message, fix=fix)
    if status == 404:
        # Not `not_found`: the instance may well be there, under another id or none.
        fix = "Check nico.rest.url. If the REST layer has the instance under another id, release it there."
        return Permanent("unknown_to_rest", message, fix=fix)
    if status == 429:
        return Transient("nico_error", message, fix=_CHECK)
    if 300 <= status < 500 and status != 408:
        return Permanent("nico_refused", message, fix=_CHECK)
    return (Transient if is_read else OutcomeUnknown)("nico_error", message, fix=_CHECK)
