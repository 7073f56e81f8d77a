"""The one place where a gRPC call to NICo is made, and the list of calls that may be."""

import asyncio
import contextlib
import importlib
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fleetmend.activities.errors import Denied, Permanent, require_in_time
from fleetmend.activities.providers.nico import errors
from fleetmend.activities.providers.nico.credentials import NicoCredentials, load_credentials
from fleetmend.activities.providers.nico.endpoint import Endpoint, find_endpoint
from fleetmend.config.gateway import is_loopback
from fleetmend.config.nico import NicoSettings
from fleetmend.nico_schema import FORMER_NAMES, METHODS, SERVICE, message

# NICo lets the certificate that reads a machine also force-delete it, so the limit has to be ours.
READS = frozenset(
    {
        *("Version", "FindMachineIds", "FindMachinesByIds"),
        *("FindInstanceIds", "FindInstancesByIds", "FindInstanceByMachineID"),
        *("ListMachineHealthReports", "ListRackHealthReports", "ListNVLinkDomainHealthReports"),
        *("FindComputeAllocationIds", "FindComputeAllocationsByIds", "FindInstanceTypeIds", "FindInstanceTypesByIds"),
        *("GetMachineValidationResults", "GetMachineValidationRuns"),
        *("FindIBPartitionIds", "FindIBPartitionsByIds", "FindIBFabricIds", "UfmBrowse"),
        *("FindNVLinkPartitionIds", "FindNVLinkPartitionsByIds"),
        *("FindNVLinkLogicalPartitionIds", "FindNVLinkLogicalPartitionsByIds"),
        *("ListNvlinkNmxcEndpoints", "NmxcBrowse", "NmxmBrowse"),
    }
)
WRITES = frozenset(
    {
        *("InsertMachineHealthReport", "RemoveMachineHealthReport"),
        *("ReleaseInstance", "OnDemandMachineValidation", "AdminPowerControl"),
    }
)
_ONLY_ON_NEWER_SITES = frozenset({"ListNVLinkDomainHealthReports"})
_ADMIN_PROBE = "FindMachineIds"
# The release that brought a method, and a read that came with it, by which to tell a build that names no release.
_ARRIVALS = {
    **dict.fromkeys(FORMER_NAMES, ((0, 9), "ListMachineHealthReports")),
    **dict.fromkeys(("NmxcBrowse", "ListNvlinkNmxcEndpoints"), ((0, 10), "ListNvlinkNmxcEndpoints")),
}
# A build tagged -pr is from anywhere between two releases.
_RELEASE = re.compile(r"v?(\d{1,3})\.(\d{1,3})\.\d+\b(?!-pr)")


def not_allowed(method: str) -> Permanent:
    return Permanent("method_not_allowed", f"fleetmend does not send {method} this way.", fix="Use nico-admin-cli.")


@dataclass
class _GrpcConnection:
    endpoint: Endpoint
    credentials: NicoCredentials
    channel: Any
    calls: int = 0
    former: set[str] = field(default_factory=set)
    """The methods that this site knows only by their former names."""


class GrpcChannel:
    def __init__(self, settings: NicoSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._current: _GrpcConnection | None = None
        self._grpc: Any = None

    async def call(self, method: str, request: Mapping[str, Any], *, not_after: datetime | None = None) -> Any:
        """`not_after` marks a call that is not safe to repeat: it raises OutcomeUnknown unless it had no effect."""
        async with self._connection() as connection:
            if not_after is not None:
                # Connects, so that a site that is down is told from a reply that is lost.
                await self._send(connection, "Version", {})
                require_in_time(not_after)
            try:
                return await self._send(connection, method, request, once=not_after is not None)
            except Denied as refusal:
                if refusal.reason != "not_an_admin" or method == _ADMIN_PROBE:
                    raise
            # NICo refuses a method that it does not know just as it refuses a stranger.
            connection.former.discard(method)
            await self._send(connection, _ADMIN_PROBE, {})
            # Newer sites answer to the former names too, which must not be a way round their access policy.
            if method not in _ONLY_ON_NEWER_SITES and not await self._predates(connection, method):
                raise errors.forbidden(method)
            if method not in FORMER_NAMES:
                raise errors.older_site(method)
            connection.former.add(method)
            try:
                return await self._send(connection, method, request)
            except Denied as refusal:
                raise errors.forbidden(FORMER_NAMES[method]) if refusal.reason == "not_an_admin" else refusal from None

    async def predates(self, method: str) -> bool:
        """Whether the site is from before this method. Only for a caller that NICo has taken for an admin."""
        async with self._connection() as connection:
            return await self._predates(connection, method)

    async def _predates(self, connection: _GrpcConnection, method: str) -> bool:
        if method not in _ARRIVALS:
            return False
        since, witness = _ARRIVALS[method]
        release = _RELEASE.match((await self._send(connection, "Version", {})).build_version)
        if release and (number := (int(release[1]), int(release[2]))) != (0, 0):
            return number < since
        try:
            await self._send(connection, witness, {}, as_named=True)
        except (Denied, Permanent) as refusal:
            return refusal.reason == "not_an_admin"
        return False

    async def _send(
        self,
        connection: _GrpcConnection,
        method: str,
        request: Mapping[str, Any],
        *,
        once: bool = False,
        as_named: bool = False,
    ) -> Any:
        from google.protobuf.json_format import ParseDict

        if method not in READS and method not in WRITES:
            raise not_allowed(method)
        asked, answered = map(message, METHODS[method])
        if method in connection.former and not as_named:
            method = FORMER_NAMES[method]
        send = connection.channel.unary_unary(f"/{SERVICE}/{method}", asked.SerializeToString, answered.FromString)
        try:
            reply = await send(ParseDict(dict(request), asked()), timeout=self._timeout)
        except self._grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
        else:
            if reply is not None:
                return reply
            code, details = "INTERNAL", "a reply that cannot be decoded"  # which grpcio only logs
        if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED") and self._current is connection:
            # A channel would wait up to two minutes before it dials again, and never notices a silent peer.
            self._current = None
        raise errors.translate(code, details, method, connection.endpoint, once=once)

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[_GrpcConnection]:
        endpoint, credentials = await asyncio.to_thread(self._prepare)
        connection = previous = self._current
        if connection is None or (connection.endpoint, connection.credentials) != (endpoint, credentials):
            connection = self._current = _GrpcConnection(endpoint, credentials, self._dial(endpoint, credentials))
        connection.calls += 1
        try:
            await self._close_if_spent(previous)
            yield connection
        finally:
            connection.calls -= 1
            await self._close_if_spent(connection)

    def _prepare(self) -> tuple[Endpoint, NicoCredentials]:
        endpoint = find_endpoint(self._settings)
        credentials = load_credentials(endpoint)
        self._grpc = importlib.import_module("grpc")
        return endpoint, credentials

    def _dial(self, endpoint: Endpoint, credentials: NicoCredentials) -> Any:
        options: dict[str, int | str] = {
            "grpc.enable_retries": 0,
            "grpc.service_config_disable_resolution": 1,
            "grpc.use_local_subchannel_pool": 1,  # or a new channel would inherit the old one's back-off
            "grpc.max_receive_message_length": 64 * 2**20,
            "grpc.enable_http_proxy": int(not is_loopback(endpoint.host.strip("[]"))),
            "grpc.primary_user_agent": "fleetmend",
        }
        target = f"dns:///{endpoint}"
        if endpoint.plaintext:
            return self._grpc.aio.insecure_channel(target, list(options.items()))
        if endpoint.server_name:
            options["grpc.ssl_target_name_override"] = endpoint.server_name
        tls = self._grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.cert)
        return self._grpc.aio.secure_channel(target, tls, list(options.items()))

    async def _close_if_spent(self, connection: _GrpcConnection | None) -> None:
        # Not sooner, since closing cancels the calls in flight.
        if connection is not None and connection is not self._current and not connection.calls:
            await connection.channel.close()

    async def close(self) -> None:
        connection, self._current = self._current, None
        await self._close_if_spent(connection)
