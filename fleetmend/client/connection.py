"""Finding the Temporal server that a config means, and failing quickly and clearly when it is not there."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import temporalio.client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.config.state import running_server
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.errors import ConfigError, RunNotFound, TemporalUnavailable

if TYPE_CHECKING:
    from fleetmend.config.settings import Config

TIMEOUT = timedelta(seconds=8)


@dataclass(frozen=True)
class Connection:
    temporal: temporalio.client.Client
    description: str
    ui_url: str | None = None

    def link(self, run_id: str) -> str | None:
        if self.ui_url is None:
            return None
        return f"{self.ui_url.rstrip('/')}/namespaces/{self.temporal.namespace}/workflows/{quote(run_id, safe='')}"

    @contextlib.contextmanager
    def explaining_errors(self, run_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if run_id is not None and error.status is RPCStatusCode.NOT_FOUND:
                raise RunNotFound(f"There is no run {run_id} in {self.description}.") from None
            raise TemporalUnavailable(f"No answer from {self.description}: {error.message}") from None


def external_server(config: Config) -> dict[str, Any] | None:
    """How to connect to the server that the config or the TEMPORAL_… variables name. None means embedded."""
    try:
        settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        raise ConfigError(f"Bad TEMPORAL_… settings: {error}") from None
    ours = {"target_host": config.temporal.address, "namespace": config.temporal.namespace}
    settings |= {key: value for key, value in ours.items() if value}
    return settings if settings.get("target_host") else None


async def connect(config: Config) -> Connection:
    if settings := external_server(config):
        description = f"Temporal at {settings['target_host']}"
        return Connection(await _dial(settings, description, None), description, config.temporal.ui_url)
    server = running_server(config.state_dir)
    if server is None:
        raise TemporalUnavailable(
            f"No Temporal address is set, and no embedded server is running in {config.state_dir}. "
            "Start `fleetmend worker`, or set temporal.address."
        )
    description = f"the embedded Temporal server at {server.address} ({config.state_dir})"
    temporal = await _dial({"target_host": server.address}, description, server.marker)
    return Connection(temporal, description, config.temporal.ui_url or server.ui_url)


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
        raise TemporalUnavailable(f"Cannot use {description}: {error.message}") from None
    except (RuntimeError, TimeoutError, ValueError) as error:
        causes = {"refused": "connection refused", "dns": "unknown host", "certificate": "bad certificate"}
        cause = next((said for sign, said in causes.items() if sign in str(error).lower()), "no usable answer")
        raise TemporalUnavailable(
            f"Cannot reach {description}: {cause}. Check that it is up, and temporal.address or TEMPORAL_ADDRESS."
        ) from None
    return client
