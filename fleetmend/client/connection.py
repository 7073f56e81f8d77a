"""Finding the Temporal server that a config means, and failing quickly and clearly when it is not there."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import temporalio.client
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.credentials import credentials, follow_api_key
from fleetmend.config.state import running_server, why_unwritable
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.errors import ConfigError, RunNotFound, TemporalUnavailable
from fleetmend.contracts.names import GUARD

if TYPE_CHECKING:
    from fleetmend.config.gateway import GatewaySettings
    from fleetmend.config.settings import Config

TIMEOUT = timedelta(seconds=8)
# An idle worker polls once a minute, and Temporal goes on listing a dead one for five.
LONGEST_SILENCE = timedelta(seconds=75)

_ADDRESS = "Check that it is up, and temporal.address or TEMPORAL_ADDRESS."
_CREDENTIALS = "Check temporal.api_key_file or the client certificate, and that it is for this temporal.namespace."
# The SDK gives only the text of an error. The first sign that it holds decides.
_CAUSES = {
    "connection refused": f"connection refused. {_ADDRESS}",
    "notvalidforname": "its certificate is for another name. Set temporal.tls.server_name.",
    "invalidcertificate": "bad certificate. Check temporal.tls.ca_file, and that the server's has not expired.",
    "dns": f"unknown host. {_ADDRESS}",
    "invalidcontenttype": "it does not speak TLS, which temporal.tls or an API key asks for.",
    "unauthenticated": f"it refused the credentials. {_CREDENTIALS}",
    "valid authentication": f"it refused the credentials. {_CREDENTIALS}",
    "permission": f"it refused the credentials. {_CREDENTIALS}",
    "": f"no usable answer. {_ADDRESS} If it wants TLS or a client certificate, set temporal.tls.",
}


class StateUnwritable(TemporalUnavailable):
    """The embedded server cannot write to its state_dir."""


@dataclass(frozen=True)
class Connection:
    temporal: temporalio.client.Client
    description: str
    ui_url: str | None = None
    state_dir: Path | None = None
    """Of an embedded server."""
    gateway: GatewaySettings | None = None
    """Its secrets tell which names are verified."""

    def link(self, run_id: str) -> str | None:
        if self.ui_url is None:
            return None
        return f"{self.ui_url.rstrip('/')}/namespaces/{self.temporal.namespace}/workflows/{quote(run_id, safe='')}"

    async def ping(self) -> None:
        if problem := await asyncio.to_thread(self.storage_problem):
            raise StateUnwritable(problem)
        with self.explaining_errors():
            request = DescribeNamespaceRequest(namespace=self.temporal.namespace)
            await self.temporal.workflow_service.describe_namespace(request, timeout=TIMEOUT)
        # A server that has lost its database still describes a namespace.
        with contextlib.suppress(RunNotFound), self.explaining_errors(GUARD):
            await self.temporal.get_workflow_handle(GUARD).describe(rpc_timeout=TIMEOUT)

    def storage_problem(self) -> str | None:
        return why_unwritable(self.state_dir) if self.state_dir else None

    async def silences(self, queue: str, kind: TaskQueueType.ValueType) -> dict[str, timedelta]:
        """How long ago each worker last polled the queue."""
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
        )
        with self.explaining_errors():
            reply = await self.temporal.workflow_service.describe_task_queue(request, timeout=TIMEOUT)
        return {
            poller.identity: datetime.now(UTC) - poller.last_access_time.ToDatetime(UTC) for poller in reply.pollers
        }

    @contextlib.contextmanager
    def explaining_errors(self, run_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if run_id is not None and error.status is RPCStatusCode.NOT_FOUND:
                raise RunNotFound(f"There is no run {run_id} in {self.description}.") from None
            said = f"No answer from {self.description}: {error.message}"
            raise TemporalUnavailable(self.storage_problem() or said) from None


def external_server(config: Config) -> dict[str, Any] | None:
    """How to connect to the server that the config or the TEMPORAL_… variables name. None means embedded."""
    try:
        settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        raise ConfigError(f"Bad TEMPORAL_… settings: {error}") from None
    ours = {"target_host": config.temporal.address, "namespace": config.temporal.namespace}
    settings |= {key: value for key, value in ours.items() if value}
    if settings.get("target_host"):
        settings |= credentials(config.temporal)
        if config.temporal.api_key_file and not settings.get("tls"):
            settings["tls"] = True  # whatever TEMPORAL_TLS says
        return settings
    if config.temporal.has_credentials:
        # Whoever gives credentials does not mean runs to go to a database on this machine.
        raise ConfigError("temporal.tls or temporal.api_key_file is set, but no temporal.address.")
    return None


async def connect(config: Config, identity: str | None = None) -> Connection:
    if settings := external_server(config):
        description = f"Temporal at {settings['target_host']}"
        temporal = await _dial(settings | {"identity": identity}, description, None)
        if config.temporal.api_key_file:
            follow_api_key(temporal.service_client, config.temporal.api_key_file)
        return Connection(temporal, description, config.temporal.ui_url, gateway=config.gateway)
    server = running_server(config.state_dir)
    if server is None:
        raise TemporalUnavailable(
            f"No Temporal address is set, and no embedded server is running in {config.state_dir}. "
            "Start `fleetmend worker`, or set temporal.address."
        )
    description = f"the embedded Temporal server at {server.address} ({config.state_dir})"
    temporal = await _dial({"target_host": server.address, "identity": identity}, description, server.marker)
    ui_url = config.temporal.ui_url or server.ui_url
    return Connection(temporal, description, ui_url, config.state_dir.expanduser(), config.gateway)


async def _dial(settings: dict[str, Any], description: str, marker: str | None) -> temporalio.client.Client:
    """`marker` is a namespace that only the right server has."""
    namespace = marker or settings.get("namespace") or "default"
    try:
        async with asyncio.timeout(TIMEOUT.total_seconds()):
            client = await temporalio.client.Client.connect(**settings, data_converter=data_converter)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            raise ConfigError(f"There is no namespace {namespace} in {description}.") from None
        denied = error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
        raise TemporalUnavailable(
            f"Cannot use {description}: {error.message} {_CREDENTIALS * denied}".strip()
        ) from None
    except (RuntimeError, TimeoutError, ValueError) as error:
        cause = next(said for sign, said in _CAUSES.items() if sign in str(error).lower())
        raise TemporalUnavailable(f"Cannot reach {description}: {cause}") from None
    return client
