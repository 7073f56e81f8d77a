"""One request to one BMC. Nothing here is ever sent again: sushy's defaults would repeat a reset ten times.

Each request has a connection of its own, so that a stale one cannot put a reset in doubt. The login is HTTP Basic,
since a BMC has few sessions and a worker that dies would leak one.
"""

import asyncio
import base64
import contextlib
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from fleetmend.activities.credentials import load_secret
from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient, require_in_time
from fleetmend.activities.web import trusting
from fleetmend.config.redfish import BmcSettings, RedfishSettings
from fleetmend.contracts.text import inert

Json = dict[str, Any]

LOGIN_REFUSED = "bmc_login_refused"
_LARGEST_REPLY = 16 * 2**20
_MOST_REDIRECTS = 3
_FOR_ANY_LOGIN = re.compile(r"/redfish/v1(/Systems(/[^/]+)?)?/?$")
_BUSY = ("SYS518", "InvalidOperationForSystemState", "ServiceTemporarilyUnavailable")
_CHECK = "Check the BMC, its address in redfish.machines, and the worker's route to it."


class _BmcReply(NamedTuple):
    status: int
    location: str | None
    body: Any


class BmcTransport:
    def __init__(self, pool: RedfishSettings, bmc: BmcSettings, timeout: float) -> None:
        password_file = bmc.password_file or pool.password_file
        assert password_file is not None
        self._user, self._password_file = bmc.user or pool.user, password_file
        self.origin, self._fingerprint, self._ca_file = bmc.origin, bmc.fingerprint, pool.ca_file
        self._timeout = timeout
        self._turn = asyncio.Lock()
        """One at a time, or several requests would each spend a login before the first was refused."""
        self._refused: tuple[str, int] | None = None

    def url_of(self, link: str) -> str:
        """The password goes with every request, so no link may lead elsewhere."""
        parts, ours = urlsplit(urljoin(f"{self.origin}/", link)), urlsplit(self.origin)
        if (parts.scheme, parts.netloc.lower().removesuffix(":443")) != (ours.scheme, ours.netloc):
            message = f"The BMC at {self.origin} links to another address, {inert(parts.netloc, 80)}."
            raise Permanent("bmc_refused", message, fix="If that is its own name, use that in redfish.machines.")
        return f"{self.origin}{parts.path}{'?' * bool(parts.query)}{parts.query}"

    async def get(self, link: str) -> Json:
        for _ in range(_MOST_REDIRECTS):
            reply = await self._request("GET", url := self.url_of(link), None, None)
            if not (300 <= reply.status < 400 and reply.location):
                break
            link = urljoin(url, reply.location)
        if reply.status != 200:
            raise self._refusal(reply, f"a read of {inert(urlsplit(url).path, 100)}", acts=False)
        if not isinstance(reply.body, dict):
            raise Transient("bmc_unreachable", f"What answers at {self.origin} does not speak Redfish.", fix=_CHECK)
        return reply.body

    async def reset(self, link: str, reset_type: str, not_after: datetime | None = None) -> None:
        """Raises OutcomeUnknown unless it was accepted, or certainly had no effect."""
        reply = await self._request("POST", self.url_of(link), {"ResetType": reset_type}, not_after)
        if not 200 <= reply.status < 300:
            raise self._refusal(reply, reset_type, acts=True)

    async def _request(self, method: str, url: str, body: Json | None, not_after: datetime | None) -> _BmcReply:
        async with self._turn:
            login, trust = await asyncio.to_thread(self._prepare)
            if login != self._refused:
                if not_after is not None:
                    require_in_time(not_after)
                reply = await self._send(method, url, body, login[0], trust)
                # Some BMCs answer a wrong password with 403. A role may well be denied a log, or a reset.
                if reply.status != 401 and (reply.status != 403 or not _FOR_ANY_LOGIN.search(url)):
                    return reply
                self._refused = login
        message = f"The BMC at {self.origin} refused the login of {self._user}. More tries could lock that account."
        fix = f"Mend {self._password_file}, or touch it if it is right: it is tried once more after each change."
        raise Denied(LOGIN_REFUSED, message, fix=fix)

    def _prepare(self) -> tuple[tuple[str, int], Any]:
        import aiohttp

        login = load_secret(self._password_file, "the BMC's password"), _changed_at(self._password_file)
        if self._fingerprint:
            return login, aiohttp.Fingerprint(bytes.fromhex(self._fingerprint))
        return login, self.origin.startswith("http:") or trusting(self._ca_file)

    async def _send(self, method: str, url: str, body: Json | None, password: str, trust: Any) -> _BmcReply:
        import aiohttp

        secret = base64.b64encode(f"{self._user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {secret}", "Accept": "application/json", "OData-Version": "4.0"}
        limits = aiohttp.ClientTimeout(total=self._timeout, connect=self._timeout / 2)
        try:
            async with (
                aiohttp.ClientSession(timeout=limits, headers=headers) as session,
                session.request(method, url, json=body, ssl=trust, allow_redirects=False) as response,
            ):
                content = bytearray()
                while len(content) <= _LARGEST_REPLY and (chunk := await response.content.readany()):
                    content += chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._no_reply(error, acts=body is not None) from None
        parsed = None
        with contextlib.suppress(ValueError, RecursionError):
            # A BMC may quote the request in its complaint.
            parsed = json.loads(
                content if response.ok else content.replace(password.encode(), b"...").replace(secret.encode(), b"...")
            )
        return _BmcReply(response.status, response.headers.get("Location"), parsed)

    def _no_reply(self, error: Exception, *, acts: bool) -> AdapterError:
        import aiohttp

        if isinstance(error, aiohttp.ServerFingerprintMismatch):
            message = f"The BMC at {self.origin} has another certificate than the pinned one: {error.got.hex()}."
            return Denied("untrusted_server", message, fix="If it was renewed, check that, and set its fingerprint.")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "") or "it is not valid"
            message = f"The certificate of the BMC at {self.origin} is not trusted: {why.rstrip('.')}."
            return Denied("untrusted_server", message, fix="Set redfish.ca_file, or the machine's fingerprint.")
        unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        # Only the type, since the text can quote the request.
        message = f"No reply from the BMC at {self.origin} ({type(error).__name__})."
        return (OutcomeUnknown if acts and not unsent else Transient)("bmc_unreachable", message, fix=_CHECK)

    def _refusal(self, reply: _BmcReply, what: str, *, acts: bool) -> AdapterError:
        status, said = reply.status, _complaint(reply.body)
        message = f"The BMC at {self.origin} answered {what} with {status}{f': {inert(said, 200)}' * bool(said)}."
        if status == 403:
            return Denied("permission_denied", message, fix=f"Let {self._user} read and control power (Operator).")
        if status == 429 or any(sign in said for sign in _BUSY):
            return Transient("bmc_busy", message, fix=_CHECK)
        if status == 408 or (status >= 500 and status != 501):
            return (OutcomeUnknown if acts else Transient)("bmc_error", message, fix=_CHECK)
        return Permanent("not_found" if status == 404 and not acts else "bmc_refused", message, fix=_CHECK)


def _changed_at(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _complaint(body: Any) -> str:
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):
        return ""
    details = error.get("@Message.ExtendedInfo")
    first = details[0] if isinstance(details, list) and details and isinstance(details[0], dict) else {}
    said = (first.get("MessageId") or error.get("code"), first.get("Message") or error.get("message"))
    return " ".join(str(part) for part in said if part).rstrip(".")
