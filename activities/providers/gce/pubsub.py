"""Pulling from a Pub/Sub subscription, over its REST API."""

from typing import Any
from urllib.parse import quote

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.activities.web import NoReply, session
from fleetmend.config.alerts import Subscription

CONSUME = "pubsub.subscriptions.consume"
_MOST_MESSAGES = 100
# Google holds a pull open for as long as it chooses while there is nothing to give.
_SECONDS_FOR_A_PULL = 120
_CHECK = "Check the worker's route to Pub/Sub."


class Subscriber:
    def __init__(self, settings: Subscription, timeout: float) -> None:
        self.name, self._timeout = settings.name, timeout
        self._url = f"{settings.endpoint}/v1/{quote(settings.name, safe='/:')}"
        self._login = GoogleLogin(settings.credentials, timeout)

    async def pull(self) -> dict[str, Any]:
        """Messages by their ack ids. Each comes again unless it is acknowledged."""
        reply = await self._call("pull", {"maxMessages": _MOST_MESSAGES}, _SECONDS_FOR_A_PULL)
        return {each["ackId"]: each.get("message") or {} for each in reply.get("receivedMessages") or ()}

    async def acknowledge(self, ack_ids: list[str]) -> None:
        await self._call("acknowledge", {"ackIds": ack_ids}, self._timeout)

    async def may_pull(self) -> bool:
        reply = await self._call("testIamPermissions", {"permissions": [CONSUME]}, self._timeout)
        return CONSUME in reply.get("permissions", ())

    async def _call(self, method: str, body: dict[str, Any], seconds: float) -> dict[str, Any]:
        headers = await self._login.headers(url := f"{self._url}:{method}")
        try:
            async with session(url, None, seconds) as client:
                reply = await client.post(url, json=body, headers=headers)
            if reply.status_code == 200:
                return dict(reply.json())
        except (NoReply, ValueError, TypeError) as error:
            why = error if isinstance(error, NoReply) else "not JSON"
            raise Transient("google_unreachable", f"No usable reply from Pub/Sub ({why}).", fix=_CHECK) from None
        status = reply.status_code
        message = f"Pub/Sub answered {method} on {self.name} with {status}."
        if status in (401, 403):
            self._login.forget()
            raise Denied("permission_denied", message, fix="Give the worker roles/pubsub.subscriber on it.")
        if status in (408, 429, 499) or status >= 500:
            raise Transient("google_unavailable", message, fix=_CHECK)
        raise Permanent("google_error", message, fix="Check that it exists, and is a pull subscription.")
