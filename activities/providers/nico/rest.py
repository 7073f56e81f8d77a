"""Starting a release through NICo's REST layer, which keeps a database of its own."""

import asyncio
from datetime import datetime
from urllib.parse import quote

import httpx

from fleetmend.activities.credentials import load_secret
from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient, require_in_time
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.web import NoReply, session
from fleetmend.config.nico import RestSettings

_CHECK = "Check NICo's REST service, nico.rest.url and ca_file, and the worker's route to it."
# REST waits 50 s for the site and answers within 60. If we hang up sooner, it rolls its own record back.
_SECONDS_FOR_A_WRITE = 65
_NO_SUCH_PATH = "requested path could not be found"


async def delete_instance(settings: RestSettings, instance_id: str, not_after: datetime, timeout: float) -> None:
    path = f"instance/{quote(instance_id, safe='')}"
    await _send(settings, "DELETE", path, max(timeout, _SECONDS_FOR_A_WRITE), not_after)


async def probe(settings: RestSettings, timeout: float) -> None:
    """Raises unless the API is there under its name, and takes the token."""
    await _send(settings, "GET", "metadata", timeout)


async def _send(
    settings: RestSettings, method: str, path: str, timeout: float, not_after: datetime | None = None
) -> None:
    token = await asyncio.to_thread(load_secret, settings.token_file, "the token for NICo's REST API")
    url = f"{settings.url}/v2/org/{settings.org}/{settings.api_name}/{path}"
    try:
        async with session(url, settings.ca_file, timeout) as client:
            if not_after is not None:
                require_in_time(not_after)
            reply = await client.request(method, url, headers={b"Authorization": f"Bearer {token}".encode()})
    except NoReply as error:
        message = f"No reply from NICo's REST API at {settings.url}: {error}."
        raise (OutcomeUnknown if error.sent else Transient)("nico_unreachable", message, fix=_CHECK) from None
    if reply.status_code != (200 if method == "GET" else 202):
        raise _refusal(reply, token, settings)


def _refusal(reply: httpx.Response, token: str, settings: RestSettings) -> AdapterError:
    try:
        said = f": {bounded(reply.json()['message'].replace(token, '…')).rstrip('.')}"
    except (ValueError, LookupError, TypeError, AttributeError):
        said = ""
    status, org, is_read = reply.status_code, settings.org, reply.request.method == "GET"
    message = f"NICo's REST API answered {'a read' if is_read else 'the release'} with {status}{said}."
    if status == 404 and (is_read or _NO_SUCH_PATH in said):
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
    return OutcomeUnknown("nico_error", message, fix=_CHECK)
